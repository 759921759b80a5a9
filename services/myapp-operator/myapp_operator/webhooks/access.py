"""Checks who may make a MyApp refer to a Secret or a service account.

The operator creates the Deployment with its own rights. So it asks whether the user may create
Deployments too, because such a user could read that Secret anyway.
"""

import asyncio

from myapp_operator.webhooks.admission import Answer, Request
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.permissions import ACCESS_REVIEWS
from nodekeeper_common.errors import ApiError
from nodekeeper_common.text import listing

_TIMEOUT_SECONDS = 5


async def authorized(client: Client, request: Request, answer: Answer) -> Answer:
    """Turn the answer into a refusal, unless the API server confirms the user's right."""
    if answer.refusal or not answer.new_credentials:
        return answer
    user, references = request.user_info, listing(answer.new_credentials)
    attributes = {"verb": "create", "group": "apps", "version": "v1", "resource": "deployments"}
    who = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
    review = {"spec": {**who, "resourceAttributes": {**attributes, "namespace": request.namespace}}}
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            reply = await client.create(ACCESS_REVIEWS, review)
    except (ApiError, TimeoutError) as cause:
        return Answer(f"cannot check who may set {references}: {str(cause) or 'no answer in time'}")
    if reply["status"]["allowed"]:
        return answer
    return Answer(
        f"{references}: only a user who may create Deployments in the namespace "
        f"{request.namespace!r} can add a Secret or a service account, "
        f"and {user.username!r} may not"
    )
