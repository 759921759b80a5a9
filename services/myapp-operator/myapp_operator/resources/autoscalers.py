"""HorizontalPodAutoscalers that target a Deployment with the name of a MyApp's child."""

from myapp_operator.resources.children import Kind
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Owner, Wire, key_of


class Autoscaler(ApiObject, frozen=True, kw_only=True):
    app_key: str


class _Spec(Wire):
    scale_target_ref: Owner = Owner()


class _Autoscaler(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()


def _from_wire(autoscaler: _Autoscaler) -> Autoscaler | None:
    metadata, target = autoscaler.metadata, autoscaler.spec.scale_target_ref
    app = target.name.removesuffix(f"-{Kind.DEPLOYMENT}")
    if target.kind != Kind.DEPLOYMENT.label or app == target.name:
        return None
    return Autoscaler(**metadata.identity(), app_key=key_of(metadata.namespace, app))


AUTOSCALERS = resources.AUTOSCALERS.decoded(_Autoscaler, _from_wire)
