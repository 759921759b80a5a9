# Run a Job on each drained node. Install the chart with values-job.yaml.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: prune-images
spec:
  targetNodeLabels: {llm-plan: free}
  refreshScheduleDays: 7
  action: {type: Job, template: prune-images, timeoutSeconds: 600}
