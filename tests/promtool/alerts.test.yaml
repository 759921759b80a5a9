# For `promtool test rules`. test_alerts.py renders the chart's rules into rules.json.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: one service loses its leader
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="taint-preserver"}', values: 1+0x30}
      - {series: 'leader_election_master_status{job="ds-taint-manager"}', values: 1+0x30}
      - {series: 'leader_election_master_status{job="node-refresh"}', values: 1+0x30}
      - {series: 'leader_election_master_status{job="myapp-operator"}', values: 1+0x30}
      - {series: 'leader_election_master_status{job="oos-operator",pod="a"}', values: 1+0x10 0+0x20}
      - {series: 'leader_election_master_status{job="oos-operator",pod="b"}', values: 0+0x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: NodekeeperNoLeader}
      - eval_time: 17m
        alertname: NodekeeperNoLeader
        exp_alerts:
          - exp_labels: {job: oos-operator, namespace: nodekeeper, severity: critical}
            exp_annotations:
              summary: No replica of oos-operator is doing its work.
              runbook_url: docs/runbooks.md#nodekeepernoleader

  - name: each of the other alerts is quiet at first, and fires once its trouble lasts
    interval: 1m
    input_series:
      - series: nodekeeper_watch_last_contact_timestamp_seconds{job="oos-operator",resource="nodes"}
        values: 0+60x100 6000+0x200
      - series: controller_runtime_reconcile_errors_total{job="node-refresh"}
        values: 0+0x50 5+0x50 5+1x200
      - series: node_taint_manager_longest_wait_seconds{job="ds-taint-manager"}
        values: 30+0x100 0+60x200
      - series: nodehealth_nodes_withheld{job="oos-operator",reason="mass-outage"}
        values: 0+0x100 4+0x200
      - series: nodehealth_bmc_problems{job="oos-operator"}
        values: 0+0x50 1+0x10 0+0x40 2+0x200
      - series: node_refresh_phase{job="node-refresh",name="workers",phase="Failed"}
        values: 0+0x100 1+0x200
      - series: node_refresh_due_since_timestamp_seconds{job="node-refresh",name="workers"}
        values: -685000+0x300
      - series: node_refresh_longest_due_seconds{job="node-refresh",name="workers",cause="labels"}
        values: 685000+60x300
      - series: node_refresh_longest_due_seconds{job="node-refresh",name="workers",cause="conditions"}
        values: 0+60x300
      - series: myapp_webhook_certificate_expiry_timestamp_seconds{job="myapp-operator"}
        values: 611000+0x300
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname!="NodekeeperNoLeader"}) or vector(0)
        eval_time: 99m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count by (alertname, job) (ALERTS{alertstate="firing", alertname!="NodekeeperNoLeader"})
        eval_time: 200m
        exp_samples:
          - {value: 1, labels: '{alertname="NodekeeperWatchStale",job="oos-operator"}'}
          - {value: 1, labels: '{alertname="NodekeeperReconcileErrors",job="node-refresh"}'}
          - {value: 1, labels: '{alertname="NodekeeperNodeGatedTooLong",job="ds-taint-manager"}'}
          - {value: 1, labels: '{alertname="NodekeeperOutOfServiceWithheld",job="oos-operator"}'}
          - {value: 1, labels: '{alertname="NodekeeperBmcCheckFailing",job="oos-operator"}'}
          - {value: 1, labels: '{alertname="NodekeeperRefreshFailed",job="node-refresh"}'}
          - {value: 1, labels: '{alertname="NodekeeperRefreshOverdue",job="node-refresh"}'}
          - {value: 1, labels: '{alertname="NodekeeperNodesDueTooLong",job="node-refresh"}'}
          - {value: 1, labels: '{alertname="NodekeeperNodeStaysSick",job="node-refresh"}'}
          - {value: 1, labels: '{alertname="NodekeeperCertificateExpiring",job="myapp-operator"}'}

  - name: a node that waits for a person is named, and fires one alert
    interval: 1m
    input_series:
      - {series: 'nodehealth_nodes_withheld{job="oos-operator",reason="no-proof"}', values: 1+0x10}
      - {series: 'nodehealth_node_blocked{job="oos-operator",node="a",reason="no-proof"}', values: 1+0x10}
      - {series: 'nodehealth_node_blocked{job="oos-operator",node="b",reason="maintenance"}', values: 1+0x10}
      - {series: 'nodehealth_node_blocked{job="oos-operator",node="c",reason="old-boot"}', values: 1+0x10}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing", alertname!="NodekeeperNoLeader"})
        eval_time: 8m
        exp_samples:
          - {value: 1, labels: '{alertname="NodekeeperFailoverNeedsProof",node="a"}'}
          - {value: 1, labels: '{alertname="NodekeeperNodeDownInMaintenance",node="b"}'}
          - {value: 1, labels: '{alertname="NodekeeperNodeNeedsReboot",node="c"}'}
    alert_rule_test:
      - eval_time: 2m
        alertname: NodekeeperFailoverNeedsProof
        exp_alerts:
          - exp_labels: {job: oos-operator, namespace: nodekeeper, severity: critical, node: a}
            exp_annotations:
              summary: >-
                a is down, and its pods can't fail over. Once you know that the machine is off:
                kubectl taint node a node.kubernetes.io/out-of-service=shutdown:NoExecute
              runbook_url: docs/runbooks.md#nodekeeperfailoverneedsproof

  - name: a pause is forgotten after four hours
    interval: 1m
    input_series:
      - {series: 'nodekeeper_paused{job="node-refresh"}', values: 1+0x300}
      - {series: 'nodekeeper_paused{job="oos-operator"}', values: 1+0x200 0+0x100}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname="NodekeeperPauseForgotten"}) or vector(0)
        eval_time: 235m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NodekeeperPauseForgotten"})
        eval_time: 245m
        exp_samples: [{labels: '{job="node-refresh"}', value: 1}]

  - name: a NodeMaintenance is overdue
    interval: 1m
    input_series:
      - {series: 'nodekeeper_maintenances_overdue{job="node-refresh"}', values: 0+0x10 1+0x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: NodekeeperMaintenanceOverdue}
      - eval_time: 17m
        alertname: NodekeeperMaintenanceOverdue
        exp_alerts:
          - exp_labels: {job: node-refresh, namespace: nodekeeper, severity: warning}
            exp_annotations:
              summary: A NodeMaintenance is taking longer than it was expected to.
              runbook_url: docs/runbooks.md#nodekeepermaintenanceoverdue

  - name: a deadline is announced in its last quarter, and missed only by a pool that isn't done
    interval: 1m
    input_series:
      - {series: 'node_refresh_deadline_seconds{job="node-refresh",name="late"}', values: 14400+0x300}
      - {series: 'node_refresh_deadline_timestamp_seconds{job="node-refresh",name="late"}', values: 14400+0x300}
      - {series: 'node_refresh_deadline_seconds{job="node-refresh",name="done"}', values: 14400+0x300}
      - {series: 'node_refresh_deadline_timestamp_seconds{job="node-refresh",name="done"}', values: 14400+0x170 stale}
    alert_rule_test:
      - {eval_time: 180m, alertname: NodekeeperDeadlineNear}
      - eval_time: 190m
        alertname: NodekeeperDeadlineNear
        exp_alerts:
          - exp_labels: {job: node-refresh, namespace: nodekeeper, severity: warning, name: late}
            exp_annotations:
              summary: A node of late is not done, and its deadline is in 50m 0s.
              runbook_url: docs/runbooks.md#nodekeeperdeadlinenear
      - {eval_time: 240m, alertname: NodekeeperRefreshOverdue}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing", alertname!="NodekeeperNoLeader"})
        eval_time: 247m
        exp_samples: [{value: 1, labels: '{alertname="NodekeeperRefreshOverdue",name="late"}'}]

  - name: a deadline of thirty days takes the place of the eight days
    interval: 1m
    input_series:
      - {series: 'node_refresh_deadline_seconds{job="node-refresh",name="monthly"}', values: 2592000+0x90}
      - {series: 'node_refresh_deadline_timestamp_seconds{job="node-refresh",name="monthly"}', values: 1728000+0x90}
      - {series: 'node_refresh_due_since_timestamp_seconds{job="node-refresh",name="monthly"}', values: -864000+0x90}
      - {series: 'node_refresh_longest_due_seconds{job="node-refresh",name="monthly",cause="labels"}', values: 864000+60x90}
      - {series: 'node_refresh_due_since_timestamp_seconds{job="node-refresh",name="other"}', values: -864000+0x90}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing", alertname!="NodekeeperNoLeader"})
        eval_time: 80m
        exp_samples: [{value: 1, labels: '{alertname="NodekeeperRefreshOverdue",name="other"}'}]

  - name: a failed node is reported while its cycle goes on, unless a retry soon succeeds
    interval: 1m
    input_series:
      - {series: 'node_refresh_phase{job="node-refresh",name="workers",phase="Failed"}', values: 0+0x30}
      - {series: 'node_refresh_nodes_failed{job="node-refresh",name="workers"}', values: 1+0x30}
      - {series: 'node_refresh_nodes_failed{job="node-refresh",name="retried"}', values: 1+0x10 0+0x20}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing", alertname!="NodekeeperNoLeader"})
        eval_time: 16m
        exp_samples: [{value: 1, labels: '{alertname="NodekeeperNodeFailed",name="workers"}'}]
