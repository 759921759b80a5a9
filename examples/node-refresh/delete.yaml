# Replace a tenth of a Karpenter pool at a time. Install the chart with values-delete.yaml.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: replace
spec:
  targetNodeLabels: {karpenter.sh/nodepool: default}
  refreshScheduleDays: 14
  maxUnavailable: 10%
  action: {type: Delete}
