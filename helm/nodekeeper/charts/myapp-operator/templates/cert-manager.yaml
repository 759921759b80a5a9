{{- $webhook := include "myapp-operator.webhook" . | fromYaml }}
{{- if and $webhook.enabled .Values.webhook.certManager.enabled }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- $metadata := dict "namespace" .Release.Namespace "labels" (include "nodekeeper.labels" . | fromYaml) }}
{{- if not $issuer }}
{{- $root := printf "%s-root" $webhook.service }}
{{- $ca := printf "%s-ca" $webhook.service }}
{{- $issuer = dict "kind" "Issuer" "name" $ca }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- merge (dict "name" $root) $metadata | toYaml | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- merge (dict "name" $ca) $metadata | toYaml | nindent 2 }}
spec:
  isCA: true
  commonName: myapp-operator CA
  secretName: {{ $ca | quote }}
  duration: 87600h
  {{- /* With the same key, certificates in use stay trusted when the CA is renewed. */}}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $root | quote }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- merge (dict "name" $ca) $metadata | toYaml | nindent 2 }}
spec:
  ca: {secretName: {{ $ca | quote }}}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- merge (dict "name" $webhook.service) $metadata | toYaml | nindent 2 }}
spec:
  secretName: {{ $webhook.secret | quote }}
  dnsNames: [{{ $webhook.host | quote }}, {{ printf "%s.cluster.local" $webhook.host | quote }}]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{- toYaml $issuer | nindent 4 }}
{{- end }}
