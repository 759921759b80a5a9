"""What the reporter's token may do. Checked in the sandbox, and with a real kubelet's token."""

import pytest

from nodekeeper_common.api import resources
from nodekeeper_common.errors import ApiError

NAMESPACE, ACCOUNT = "nodekeeper-reporter", "node-refresh-reporter"


def _condition(kind, **fields):
    return {"status": {"conditions": [{"type": kind, "status": "True", **fields}]}}


_REFUSED = [
    _condition("KernelDeadlock"),
    _condition("Ready", status="False"),
    {"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}},
    {"status": {"nodeInfo": {"bootID": "another"}}},
    {"status": {"capacity": {"cpu": "1000"}}},
    {"metadata": {"labels": {"pool": "another"}}},
    {"metadata": {"annotations": {"karpenter.sh/do-not-repair": "true"}}},
    {"metadata": {"finalizers": ["example.com/keep"]}},
]


async def check_token(client, *, own, other):
    async def patch(node, body, sub="status"):
        await client.request(
            "PATCH",
            resources.NODES.path(name=node, sub=sub),
            query={"dryRun": "All"},
            body=body,
            content_type="application/strategic-merge-patch+json",
        )

    await patch(own, _condition("RebootRequired"))
    with pytest.raises(ApiError, match="only the Node that its pod runs on"):
        await patch(other, _condition("RebootRequired"))
    for body in _REFUSED:
        with pytest.raises(ApiError, match="only the condition RebootRequired"):
            await patch(own, body)
    with pytest.raises(ApiError) as caught:
        await patch(own, {"spec": {"unschedulable": True}}, sub="")
    assert caught.value.status == 403
