"""Admission policies in the sandbox. The API server compiles them only once a second."""

import secrets

from nodekeeper_common.api import resources
from nodekeeper_common.errors import ApiError
from nodekeeper_sandbox import objects
from nodekeeper_sandbox.admin import Admin
from nodekeeper_sandbox.waiting import eventually

API = "admissionregistration.k8s.io/v1"
KINDS = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
SETTINGS = {
    "TAINT_KEY": "taintKey",
    "CUSTOM_LABELS": "customLabels",
    "PRESERVE_LABEL_PREFIXES": "preserveLabelPrefixes",
    "PRESERVE_TAINT_PREFIXES": "preserveTaintPrefixes",
}
"""Those that the chart's policies follow, with their chart values."""

_PROBE = "sandbox-probe"


async def are_served(admin: Admin) -> bool:
    return KINDS[0].encode() in await admin.client.request("GET", f"/apis/{API}")


async def until_in_force(admin: Admin) -> None:
    """Store one more policy and binding. Once those work, so do all that were stored before."""
    word = secrets.token_hex(4)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["limitranges"]}]},
        "validations": [{"expression": f"object.metadata.name != '{word}'"}],
    }
    selector = {"objectSelector": {"matchLabels": {_PROBE: word}}}
    binding = {"policyName": _PROBE, "validationActions": ["Deny"], "matchResources": selector}
    for kind, spec in zip(KINDS, (policy, binding), strict=True):
        await admin.apply(objects.manifest(API, kind, _PROBE, spec=spec))

    async def refused() -> bool:
        path = resources.resource("v1", "LimitRange").path("default")
        body = {"metadata": {"name": word, "labels": {_PROBE: word}}}
        try:
            await admin.client.request("POST", path, query={"dryRun": "All"}, body=body)
        except ApiError as cause:
            return cause.refused
        return False

    await eventually(refused, "the admission policies to be in force")
