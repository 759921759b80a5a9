"""What a MyApp's children should be: our fields, merged into whatever others have set.

Server-side apply can't do this. It never removes what another field manager wrote, and the fields
of an adopted child belong to the original controller.
"""

from dataclasses import dataclass

import msgspec

from myapp_operator.policy.diffs import FieldDiff, diffs_between
from myapp_operator.policy.drain_safety import shape_drain_safety
from myapp_operator.policy.own_fields import OwnFields, entry
from myapp_operator.policy.pod import PORT_NAME, shape_pod
from myapp_operator.resources.apps import MyApp, pod_labels
from myapp_operator.resources.children import OWN_FIELDS_ANNOTATION, Kind
from myapp_operator.resources.spec import Ingress, Spec
from nodekeeper_common.api.objects import Json
from nodekeeper_common.api.resources import MY_APPS

_SERVICE_PORT = 80


@dataclass(frozen=True)
class DesiredChild:
    """Everything that determines the desired state of one child."""

    kind: Kind
    app: MyApp
    spec: Spec
    most_unavailable: int
    kubernetes: int
    port_is_changing: bool = False
    """Whether old and new pods listen on different ports, so that only the name fits both."""

    def new(self) -> Json:
        return self.merged_into({"metadata": {"name": self.kind.name_for(self.app)}})

    def diffs(self, stored: Json) -> tuple[FieldDiff, ...]:
        wanted = self.merged_into(stored)
        return () if wanted == stored else diffs_between(self.kind, stored, wanted)

    def merged_into(self, stored: Json) -> Json:
        manifest: Json = msgspec.json.decode(msgspec.json.encode(stored))
        metadata, body = manifest.setdefault("metadata", {}), manifest.setdefault("spec", {})
        metadata.setdefault("labels", {}).update(pod_labels(self.app.name))
        owner = entry(metadata.setdefault("ownerReferences", []), "uid", self.app.uid)
        owner.update(apiVersion=MY_APPS.api_version, kind=MY_APPS.kind, name=self.app.name)
        owner.update(controller=True, blockOwnerDeletion=True)
        annotations = metadata.setdefault("annotations", {})
        own = OwnFields(annotations.get(OWN_FIELDS_ANNOTATION))
        match self.kind:
            case Kind.DEPLOYMENT:
                self._shape_deployment(body, own)
            case Kind.SERVICE:
                self._shape_service(body)
            case Kind.BUDGET:
                self._shape_budget(body)
            case Kind.INGRESS if self.spec.ingress:
                self._shape_ingress(body, self.spec.ingress, own)
        annotations[OWN_FIELDS_ANNOTATION] = str(own)
        return manifest

    def _shape_deployment(self, deployment: Json, own: OwnFields) -> None:
        labels, safe = pod_labels(self.app.name), bool(self.spec.drain_safe)
        deployment["replicas"] = self.spec.replicas
        deployment.setdefault("selector", {"matchLabels": labels})
        template = deployment.setdefault("template", {})
        template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
        pod = template.setdefault("spec", {})
        shape_pod(pod, self.spec, own)
        shape_drain_safety(pod, labels, own, wanted=safe, kubernetes=self.kubernetes)

    def _shape_service(self, service: Json) -> None:
        service.update(type="ClusterIP", selector=pod_labels(self.app.name))
        # Only other types of Service may have these fields, and the API server doesn't drop them by
        # itself.
        for field in ("externalName", "loadBalancerSourceRanges"):
            service.pop(field, None)
        ours = {"port": _SERVICE_PORT, "protocol": "TCP"}
        ports = service["ports"] = [
            {key: value for key, value in port.items() if key != "nodePort"}
            for port in service.get("ports", ())
            # Drop a port that has our name, or no name, but another number: it is ours, and someone
            # edited it. All other ports belong to someone else.
            if ours.items() <= port.items() or port.get("name", PORT_NAME) != PORT_NAME
        ]
        if not (http := next((port for port in ports if ours.items() <= port.items()), None)):
            ports.insert(0, http := {"name": PORT_NAME, **ours})
        http["targetPort"] = PORT_NAME if self.port_is_changing else self.spec.container_port

    def _shape_budget(self, budget: Json) -> None:
        budget.pop("minAvailable", None)
        budget["maxUnavailable"] = self.most_unavailable
        budget["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
        budget["selector"] = {"matchLabels": pod_labels(self.app.name)}

    def _shape_ingress(self, body: Json, ingress: Ingress, own: OwnFields) -> None:
        service = {"name": Kind.SERVICE.name_for(self.app), "port": {"number": _SERVICE_PORT}}
        path = {"path": "/", "pathType": "Prefix", "backend": {"service": service}}
        body["rules"] = [{"host": ingress.host, "http": {"paths": [path]}}]
        own.put(body, "ingressClassName", ingress.class_name or None)
        tls = [{"hosts": [ingress.host], "secretName": ingress.tls_secret}]
        own.put(body, "tls", tls if ingress.tls_secret else None)
