"""Jobs: our own, which run an action, and the applications', whose retries a drain can use up."""

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Condition, Metadata, Wire

STARTED_ANNOTATION = "nodekeeper.io/started"
# An evicted container ends with SIGKILL or SIGTERM, unless it handles the signal.
_EVICTED_EXIT_CODES = {137, 143}


class Job(ApiObject, frozen=True, kw_only=True):
    started: bool = False
    """Our annotation says so, because resuming a Job that a person suspended would run it again."""
    suspended: bool = False
    node: str = ""
    deleting: bool = False
    complete: bool = False
    failure: str | None = None
    retries_left: int | None = None
    """How many evictions the Job survives. None if its policy ignores them."""
    retries_per_index: int | None = None


class _ExitCodes(Wire):
    operator: str = "In"
    values: frozenset[int] = frozenset()


class _Rule(Wire):
    action: str = ""
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[Condition, ...] = ()


class _FailurePolicy(Wire):
    rules: tuple[_Rule, ...] = ()


class _PodSpec(Wire):
    node_name: str = ""


class _Template(Wire):
    spec: _PodSpec = _PodSpec()


class _Spec(Wire):
    suspend: bool = False
    template: _Template = _Template()
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()


class _Uncounted(Wire):
    failed: tuple[str, ...] = ()


class _Status(Wire):
    conditions: tuple[Condition, ...] = ()
    failed: int = 0
    uncounted_terminated_pods: _Uncounted = _Uncounted()


class _Job(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _on_eviction(policy: _FailurePolicy) -> str:
    """The action of the first rule that an evicted pod can match."""
    for rule in policy.rules:
        if codes := rule.on_exit_codes:
            listed = _EVICTED_EXIT_CODES & codes.values
            matched = listed if codes.operator == "In" else _EVICTED_EXIT_CODES - listed
            # We can't know how the container ends, so only a certain match excuses the eviction.
            if matched == _EVICTED_EXIT_CODES or (matched and rule.action != "Ignore"):
                return rule.action
        elif any(
            (it.type, it.status) == ("DisruptionTarget", "True") for it in rule.on_pod_conditions
        ):
            return rule.action
    return "Count"


def _from_wire(job: _Job) -> Job:
    spec, status, on_eviction = job.spec, job.status, _on_eviction(job.spec.pod_failure_policy)
    met = {each.type: each.reason for each in status.conditions if each.status == "True"}
    left = spec.backoff_limit - status.failed - len(status.uncounted_terminated_pods.failed)
    return Job(
        **job.metadata.identity(),
        started=STARTED_ANNOTATION in job.metadata.annotations or not spec.suspend,
        suspended=spec.suspend,
        node=spec.template.spec.node_name,
        deleting=job.metadata.deletion_timestamp is not None,
        complete="Complete" in met,
        failure=(met["Failed"] or "no reason given") if "Failed" in met else None,
        retries_left={"Count": left, "Ignore": None}.get(on_eviction, 0),
        retries_per_index=spec.backoff_limit_per_index if on_eviction == "Count" else None,
    )


JOBS = resources.JOBS.decoded(_Job, _from_wire)
