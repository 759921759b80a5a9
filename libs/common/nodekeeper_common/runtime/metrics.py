"""The runtime's metrics, under controller-runtime's names so that existing dashboards work."""

from prometheus_client import Counter, Gauge, Histogram

RECONCILES = Counter(
    "controller_runtime_reconcile_total", "Reconciles by result.", ["controller", "result"]
)
RECONCILE_ERRORS = Counter(
    "controller_runtime_reconcile_errors_total", "Reconciles that failed.", ["controller"]
)
RECONCILE_TIME = Histogram(
    "controller_runtime_reconcile_time_seconds", "Time per reconcile.", ["controller"]
)
QUEUE_DEPTH = Gauge("workqueue_depth", "Keys waiting for a worker.", ["name", "controller"])
QUEUE_RETRIES = Counter("workqueue_retries_total", "Retries scheduled.", ["name", "controller"])
LEADER = Gauge("leader_election_master_status", "1 while this replica does the work.", ["name"])
WATCH_CONTACT = Gauge(
    "nodekeeper_watch_last_contact_timestamp_seconds",
    "When a watch last heard from the API server.",
    ["resource"],
)
