{{- /* Helm renders templates in reverse order of their names, so this message comes before any error. */}}
{{- if not (and .Values.access .Values.admissionPolicies .Values.disruptionBudgets .Values.reboots) }}
  {{- fail "--reuse-values drops this chart's defaults: use --reset-then-reuse-values (Helm 3.14), or pass your values file" }}
{{- end }}
