"""The client's metric, under client-go's name so that existing dashboards work."""

from prometheus_client import Counter, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

REQUESTS = Counter(
    "rest_client_requests_total", "Requests to the API server.", ["code", "method", "host"]
)
