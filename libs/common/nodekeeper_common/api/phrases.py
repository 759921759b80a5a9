"""The facts that Kubernetes gives only in a message, and in no field.

No other module reads a message, and none at all reads one of ours.
"""

import re

_RBAC_REFUSAL = re.compile(r'User ".*" cannot \w+ resource ".*', re.DOTALL)
_NEW_REPLICA_SET = re.compile(r'(?:ReplicaSet|replica set) "([^"]+)"')


def rbac_refusal(forbidden: str) -> str | None:
    """Who may not do what, if this 403 is RBAC's. Quotas and admission give the same Status."""
    return found[0] if (found := _RBAC_REFUSAL.search(forbidden)) else None


def is_from_a_webhook(error: str) -> bool:
    """A webhook that is down makes a 500, and one that denies may choose any code."""
    return "failed calling webhook" in error or 'admission webhook "' in error


def is_from_a_quota(error: str) -> bool:
    return "exceeded quota" in error or "failed quota" in error


def is_from_pod_security(error: str) -> bool:
    return "violates PodSecurity" in error


def needs_a_user_id(waiting: str) -> bool:
    """Whether the kubelet refuses a container because its image names root, or no numeric user."""
    return "container has runAsNonRoot and image" in waiting


def new_replica_set(progressing: str) -> str | None:
    """The one that a Deployment's Progressing condition names."""
    return found[1] if (found := _NEW_REPLICA_SET.search(progressing)) else None
