"""Reads the facts that Kubernetes gives only in the text of a message.

Wording can change, so all code that depends on it is in this one module.
"""

import re

_RBAC_REFUSAL = re.compile(r'User ".*" cannot \w+ resource ".*', re.DOTALL)
_NEW_REPLICA_SET = re.compile(r'(?:ReplicaSet|replica set) "([^"]+)"')


def rbac_refusal(forbidden: str) -> str | None:
    """The part of a 403 that names the missing permission, or None if RBAC did not refuse.

    Quotas and admission answer with the same status code.
    """
    return found[0] if (found := _RBAC_REFUSAL.search(forbidden)) else None


def is_from_a_webhook(error: str) -> bool:
    """The status code can't tell us, because a webhook may refuse with any code."""
    return "failed calling webhook" in error or 'admission webhook "' in error


def is_from_a_quota(error: str) -> bool:
    return "exceeded quota" in error or "failed quota" in error


def is_from_pod_security(error: str) -> bool:
    return "violates PodSecurity" in error


def needs_a_user_id(waiting: str) -> bool:
    """Whether the kubelet refuses a container because its image names root, or no numeric user."""
    return "container has runAsNonRoot and image" in waiting


def new_replica_set(progressing: str) -> str | None:
    """The name of the ReplicaSet in the message of a Deployment's Progressing condition."""
    return found[1] if (found := _NEW_REPLICA_SET.search(progressing)) else None
