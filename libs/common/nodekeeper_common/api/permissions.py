"""The permissions that an account needs, and a check of whether it has them."""

from typing import Any, NamedTuple

from nodekeeper_common.api.client import Client
from nodekeeper_common.api.resources import Resource, resource

_OWN_REVIEWS = resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", namespaced=False)
ACCESS_REVIEWS = resource("authorization.k8s.io/v1", "SubjectAccessReview", namespaced=False)


class Permission(NamedTuple):
    resource: Resource[Any]
    verbs: str
    """The verbs, separated by spaces."""
    namespace: str = ""
    name: str = ""
    subresource: str = ""


class Account(NamedTuple):
    namespace: str
    name: str


async def refused_verbs(client: Client, needed: Permission, account: Account | None) -> list[str]:
    """The verbs that the account may not use. Without `account`, this checks the client's own."""
    who: dict[str, object] = {}
    if account:
        accounts = "system:serviceaccounts"
        who["user"] = f"system:serviceaccount:{account.namespace}:{account.name}"
        who["groups"] = [accounts, f"{accounts}:{account.namespace}", "system:authenticated"]
    what = {
        "group": needed.resource.api_version.rpartition("/")[0],
        "resource": needed.resource.plural,
        "subresource": needed.subresource,
        "namespace": needed.namespace,
        "name": needed.name,
    }

    async def may(verb: str) -> bool:
        review = {"spec": {**who, "resourceAttributes": {**what, "verb": verb}}}
        answer = await client.create(ACCESS_REVIEWS if account else _OWN_REVIEWS, review)
        return bool(answer["status"]["allowed"])

    return [verb for verb in needed.verbs.split() if not await may(verb)]
