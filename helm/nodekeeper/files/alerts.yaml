# Alerts for `each` enabled service, then for single services. SERVICE stands for its name.
each:
  - alert: NodekeeperNoLeader
    expr: absent(leader_election_master_status{job="SERVICE"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations: {summary: No replica of SERVICE is doing its work.}
  - alert: NodekeeperWatchStale
    expr: time() - min by (resource) (nodekeeper_watch_last_contact_timestamp_seconds{job="SERVICE"}) > 120
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "SERVICE hears nothing from its watch on {{ $labels.resource }}."}
  - alert: NodekeeperReconcileErrors
    expr: sum(rate(controller_runtime_reconcile_errors_total{job="SERVICE"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: SERVICE has been failing and retrying for 15 minutes.}
ds-taint-manager:
  - alert: NodekeeperNodeGatedTooLong
    expr: max(node_taint_manager_longest_wait_seconds{job="SERVICE"}) > 600
    for: 1m
    labels: {severity: warning}
    annotations: {summary: A node has been behind the startup taint for over 10 minutes.}
oos-operator:
  - alert: NodekeeperOutOfServiceWithheld
    # A node with a live Lease is running. The other three have alerts of their own.
    expr: max by (reason) (nodehealth_nodes_withheld{job="SERVICE", reason!~"live-lease|no-proof|maintenance|old-boot"}) > 0
    for: 5m
    labels: {severity: critical}
    annotations: {summary: "Nodes are down, and their stateful pods can't fail over ({{ $labels.reason }})."}
  - alert: NodekeeperFailoverNeedsProof
    expr: max by (node) (nodehealth_node_blocked{job="SERVICE", reason="no-proof"}) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: >-
        {{ $labels.node }} is down, and its pods can't fail over. Once you know that the machine is off:
        kubectl taint node {{ $labels.node }} node.kubernetes.io/out-of-service=shutdown:NoExecute
  - alert: NodekeeperNodeDownInMaintenance
    expr: max by (node) (nodehealth_node_blocked{job="SERVICE", reason="maintenance"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "{{ $labels.node }} is down in maintenance with pods still on it, and is left alone."}
  - alert: NodekeeperNodeNeedsReboot
    expr: max by (node) (nodehealth_node_blocked{job="SERVICE", reason="old-boot"}) > 0
    for: 1m
    labels: {severity: warning}
    annotations: {summary: "{{ $labels.node }} came back without a reboot, and stays out of service until it has one."}
  - alert: NodekeeperBmcCheckFailing
    # Longer than two checks, so that a BMC that restarts doesn't set it off.
    expr: max(nodehealth_bmc_problems{job="SERVICE"}) > 0
    for: 25m
    labels: {severity: warning}
    annotations: {summary: "Some nodes could not be fenced if they died now."}
  - alert: NodekeeperPauseForgotten
    expr: max(nodekeeper_paused{job="SERVICE"}) > 0
    for: 4h
    labels: {severity: warning}
    annotations: {summary: SERVICE has been paused for over four hours.}
node-refresh:
  - alert: NodekeeperRefreshFailed
    # A failed cycle is retried, so its phase comes and goes.
    expr: max by (name) (max_over_time(node_refresh_phase{job="SERVICE", phase="Failed"}[20m])) > 0
    for: 30m
    labels: {severity: warning}
    annotations: {summary: "The NodeRefresh {{ $labels.name }} keeps failing."}
  - alert: NodekeeperNodeFailed
    # The cycle may go on without such a node: under maxFailures, or once someone has uncordoned it.
    expr: max by (name) (node_refresh_nodes_failed{job="SERVICE"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The action of {{ $labels.name }} failed on a node, and has not succeeded there since."}
  - alert: NodekeeperDeadlineNear
    expr: >-
      (min by (name) (node_refresh_deadline_timestamp_seconds{job="SERVICE"}) - time() >= 0)
      < max by (name) (node_refresh_deadline_seconds{job="SERVICE"}) / 4
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "A node of {{ $labels.name }} is not done, and its deadline is in {{ $value | humanizeDuration }}."}
  - alert: NodekeeperRefreshOverdue
    # Without a deadline we allow a week and a day, so that a weekly window doesn't set it off.
    expr: >-
      time() - min by (name) (node_refresh_deadline_timestamp_seconds{job="SERVICE"}) > 0
      or (time() - min by (name) (node_refresh_due_since_timestamp_seconds{job="SERVICE"}) > 8 * 86400
      unless on (name) node_refresh_deadline_seconds{job="SERVICE"})
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "A node of {{ $labels.name }} is past its deadline, or without one has been due for over eight days."}
  - alert: NodekeeperNodesDueTooLong
    expr: >-
      max by (name, cause) (node_refresh_longest_due_seconds{job="SERVICE", cause!="conditions"}) > 8 * 86400
      unless on (name) node_refresh_deadline_seconds{job="SERVICE"}
    for: 1h
    labels: {severity: warning}
    annotations: {summary: "A node of {{ $labels.name }} has been due for over eight days ({{ $labels.cause }})."}
  - alert: NodekeeperNodeStaysSick
    expr: max by (name) (node_refresh_longest_due_seconds{job="SERVICE", cause="conditions"}) > 2 * 3600
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "A node of {{ $labels.name }} has been sick for over two hours."}
  - alert: NodekeeperPauseForgotten
    expr: max(nodekeeper_paused{job="SERVICE"}) > 0
    for: 4h
    labels: {severity: warning}
    annotations: {summary: SERVICE has been paused for over four hours.}
  - alert: NodekeeperMaintenanceOverdue
    expr: max(nodekeeper_maintenances_overdue{job="SERVICE"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: A NodeMaintenance is taking longer than it was expected to.}
myapp-operator:
  - alert: NodekeeperCertificateExpiring
    expr: min(myapp_webhook_certificate_expiry_timestamp_seconds{job="SERVICE"}) - time() < 7 * 86400
    for: 1h
    labels: {severity: warning}
    annotations: {summary: The webhook certificate ends within seven days.}
