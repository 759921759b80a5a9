"""What is looked up before a cordon: the node's pods and budgets, and our own permissions."""

from collections.abc import Sequence
from dataclasses import dataclass

from node_refresh.node_decision import why_unfit
from node_refresh.pods import (
    DISRUPTION_BUDGETS,
    PODS,
    DisruptionBudget,
    Pod,
    blockers,
    closed_budgets,
    leaving,
    on_node,
)
from node_refresh.settings import Settings
from node_refresh.spec import Spec
from node_refresh.workloads import read_each
from nodekeeper_common import resources
from nodekeeper_common.client import Client
from nodekeeper_common.nodes import Node

_OWN_REVIEWS = resources.resource(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", namespaced=False
)
_REVIEWS = resources.resource("authorization.k8s.io/v1", "SubjectAccessReview", namespaced=False)


@dataclass(frozen=True)
class Inspection:
    leaving: Sequence[Pod]
    blockers: Sequence[str]
    warnings: Sequence[str]


class Inspector:
    """Looks at some nodes at one moment, and reads each namespace's budgets once."""

    def __init__(self, client: Client, spec: Spec, settings: Settings) -> None:
        self._client, self._spec, self._settings = client, spec, settings
        self._budgets: dict[str, list[DisruptionBudget]] = {}

    async def inspect(self, node: Node, pods: Sequence[Pod] | None = None) -> Inspection:
        if pods is None:
            # Pods can arrive until the cordon anyway, so the drain looks for blockers again.
            pods = await self._client.list(PODS, fields=on_node(node.name), cached=True)
        moving = leaving(pods, self._settings)
        namespaces = sorted({pod.namespace for pod in moving})
        unread = [each for each in namespaces if each not in self._budgets]
        self._budgets |= await read_each(unread, self._list_budgets)
        budgets = [budget for each in namespaces for budget in self._budgets[each]]
        blocking = blockers(pods, self._spec, self._settings, budgets=budgets)
        if unfit := why_unfit(node, self._spec.action):
            blocking.insert(0, unfit)
        return Inspection(moving, blocking, closed_budgets(moving, budgets))

    async def _list_budgets(self, namespace: str) -> list[DisruptionBudget]:
        return await self._client.list(DISRUPTION_BUDGETS, namespace=namespace)


async def why_unequipped(
    client: Client, spec: Spec, settings: Settings, *, account: str | None = None
) -> str | None:
    """What the chart has yet to provide. `account` is the controller's, when someone else asks."""

    async def may(verb: str, group: str, resource: str, namespace: str = "") -> bool:
        asked = {"verb": verb, "group": group, "resource": resource, "namespace": namespace}
        review = {"spec": {"resourceAttributes": asked, **({"user": account} if account else {})}}
        answer = await client.create(_REVIEWS if account else _OWN_REVIEWS, review)
        return bool(answer["status"]["allowed"])

    def missing(what: str, switch: str) -> str:
        return f"no permission to {what}: set node-refresh.{switch}.enabled=true in the chart"

    action, namespace = spec.action, settings.job_namespace
    if action.type == "Delete" and not await may("delete", "", "nodes"):
        return missing("delete Nodes", "actions.delete")
    if spec.drain.surge and not await may("patch", "apps", "deployments"):
        return missing("restart Deployments", "surge")
    if action.type == "Job":
        if not await may("create", "batch", "jobs", namespace):
            return missing(f"create Jobs in {namespace}", "actions.job")
        if not await client.find(resources.POD_TEMPLATES, action.template, namespace=namespace):
            return (
                f"there is no PodTemplate {namespace}/{action.template}: "
                "add it to node-refresh.actions.job.templates in the chart"
            )
    return None
