# Runs node-refresh on nodes outside the pool that it refreshes.
node-refresh:
  nodeSelector: {llm-plan: reserved}
