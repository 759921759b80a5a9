# Every three days, move the pods off each node of the pool, one node at a time.
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: workers
spec:
  targetNodeLabels: {llm-plan: free}
  refreshScheduleDays: 3
  nodeCooldownSeconds: 60
