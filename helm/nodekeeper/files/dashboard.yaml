# The dashboard's panels. SERVICES stands for the enabled services.
- title: Leaders
  expr: sum by (job) (leader_election_master_status{job=~"SERVICES"})
  legend: "{{job}}"
- title: Time since a watch was last heard
  expr: time() - min by (job) (nodekeeper_watch_last_contact_timestamp_seconds)
  legend: "{{job}}"
  unit: s
- title: Nodes behind the startup taint
  expr: max by (daemonset) (node_taint_manager_nodes_waiting)
  legend: "{{daemonset}}"
- title: Longest wait behind the startup taint
  expr: max(node_taint_manager_longest_wait_seconds)
  legend: wait
  unit: s
- title: Nodes out of service
  expr: sum(max by (node) (nodehealth_node_tainted))
  legend: tainted
- title: Out-of-service taints withheld
  expr: max by (reason) (nodehealth_nodes_withheld)
  legend: "{{reason}}"
- title: Taints restored, for nodes that exist
  expr: sum by (key) (taints_restored_total)
  legend: "{{key}}"
- title: Refresh phases
  expr: max by (name, phase) (node_refresh_phase) > 0
  legend: "{{name}} {{phase}}"
- title: Nodes by state
  expr: max by (name, state) (node_refresh_pool_nodes)
  legend: "{{name}} {{state}}"
- title: Time left to the deadline
  expr: min by (name) (node_refresh_deadline_timestamp_seconds) - time()
  legend: "{{name}}"
  unit: s
- title: Nodes refreshed in an hour
  expr: sum by (name, result) (increase(node_refresh_nodes_total[1h]))
  legend: "{{name}} {{result}}"
- title: Admission reviews
  expr: sum by (webhook_type, result) (rate(myapp_webhook_requests_total[5m]))
  legend: "{{webhook_type}} {{result}}"
  unit: reqps
- title: Nodes that are due
  expr: max by (name, cause) (node_refresh_nodes_due)
  legend: "{{name}} {{cause}}"
- title: Longest that a node has been due
  expr: max by (name, cause) (node_refresh_longest_due_seconds)
  legend: "{{name}} {{cause}}"
  unit: s
- title: Reconciles
  expr: sum by (job, result) (rate(controller_runtime_reconcile_total{job=~"SERVICES"}[5m]))
  legend: "{{job}} {{result}}"
  unit: ops
- title: Reconcile time, 99th percentile
  expr: histogram_quantile(0.99, sum by (job, le) (rate(controller_runtime_reconcile_time_seconds_bucket{job=~"SERVICES"}[5m])))
  legend: "{{job}}"
  unit: s
- title: Queue depth
  expr: max by (job) (workqueue_depth{job=~"SERVICES"})
  legend: "{{job}}"
- title: API requests
  expr: sum by (job, code) (rate(rest_client_requests_total{job=~"SERVICES"}[5m]))
  legend: "{{job}} {{code}}"
  unit: reqps
- title: Memory
  expr: max by (job) (process_resident_memory_bytes{job=~"SERVICES"})
  legend: "{{job}}"
  unit: bytes
- title: Time left on the webhook certificate
  expr: min(myapp_webhook_certificate_expiry_timestamp_seconds) - time()
  legend: left
  unit: s
