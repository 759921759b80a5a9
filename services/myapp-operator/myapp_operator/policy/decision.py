"""What to do about a MyApp and its children."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from myapp_operator.policy.desired import DesiredChild
from myapp_operator.policy.diffs import FieldDiff, merge_patch
from myapp_operator.policy.pod import PORT_NAME, named_port
from myapp_operator.resources.apps import FINALIZER, Adjustment, MyApp, pod_labels
from myapp_operator.resources.children import Child, Kind
from myapp_operator.resources.spec import Spec
from nodekeeper_common.api.objects import Json
from nodekeeper_common.text import listing

Children = Mapping[Kind, Child | None]
"""The object that has each child's name now, whether or not the MyApp owns it."""


@dataclass(frozen=True)
class Context:
    """The other facts that a decision needs, besides the MyApp and its children."""

    accepted: Collection[Adjustment] = ()
    autoscalers: Collection[str] = ()
    """The names of the HorizontalPodAutoscalers that target its Deployment."""
    budgets: Collection[Child] = ()
    """The PodDisruptionBudgets in its namespace that no MyApp owns."""
    most_unavailable: int = 1
    kubernetes: int = 0
    """The API server's minor version, which only `drainSafe` needs."""


@dataclass(frozen=True)
class Cause:
    """The reason and message of a condition."""

    reason: str
    message: str


@dataclass(frozen=True)
class Create:
    kind: Kind
    desired: DesiredChild
    manifest: Json


@dataclass(frozen=True)
class Update:
    kind: Kind
    desired: DesiredChild
    child: Child
    diffs: tuple[FieldDiff, ...]
    """The differences that this write should remove."""
    patch: Json


@dataclass(frozen=True)
class Run:
    """Add the finalizer, make these writes, and report the rollout or what blocks it."""

    writes: tuple[Create | Update, ...]
    removals: tuple[Child, ...] = ()
    obstacle: Cause | None = None


@dataclass(frozen=True)
class Halt:
    """Change nothing, and say why."""

    obstacle: Cause


@dataclass(frozen=True)
class Delete:
    children: tuple[Child, ...]


@dataclass(frozen=True)
class RemoveFinalizer:
    """Remove the finalizer."""

    reason: str


@dataclass(frozen=True)
class Ignore:
    reason: str


Verdict = Run | Halt | Delete | RemoveFinalizer | Ignore


def decide(app: MyApp, children: Children, context: Context) -> Verdict:
    if app.terminating:
        return _decide_deletion(app, children)
    if (spec := app.spec) is None:
        return Halt(Cause("InvalidSpec", app.invalid))
    budget_clash = _budget_clash(app, children, context) if spec.drain_safe else None
    wanted = [kind for kind in _kinds_for(spec) if not (kind is Kind.BUDGET and budget_clash)]
    changing = _port_is_changing(app, spec, children)
    steps = [
        _decide_child(
            DesiredChild(kind, app, spec, context.most_unavailable, context.kubernetes, changing),
            children,
            context.accepted,
        )
        for kind in wanted
    ]
    unwanted = (owned(app, children[kind]) for kind in Kind if kind not in wanted)
    causes = (*steps, budget_clash, _autoscaler_clash(app, context))
    return Run(
        writes=tuple(step for step in steps if isinstance(step, Create | Update)),
        removals=tuple(child for child in unwanted if child and not child.terminating),
        obstacle=next((cause for cause in causes if isinstance(cause, Cause)), None),
    )


def owned(app: MyApp, child: Child | None) -> Child | None:
    return child if child and child.owner_uid == app.uid else None


def _port_is_changing(app: MyApp, spec: Spec, children: Children) -> bool:
    """Whether pods may still be serving on the port of an earlier spec.

    A Service that named the new number would cut those pods off before any new pod is ready.
    """
    deployment, service = (owned(app, children[kind]) for kind in (Kind.DEPLOYMENT, Kind.SERVICE))
    if not (deployment and service and deployment.rollout.ready_replicas):
        return False
    pod = deployment.manifest()["spec"]["template"]["spec"]
    if (current := named_port(pod, spec.container_port)) is None:
        return False
    if current != spec.container_port:
        return True
    rollout, ports = deployment.rollout, service.manifest()["spec"].get("ports", ())
    unseen = rollout.observed_generation < deployment.generation
    unfinished = unseen or rollout.updated_replicas < rollout.replicas
    return unfinished and any(port.get("targetPort") == PORT_NAME for port in ports)


def _kinds_for(spec: Spec) -> list[Kind]:
    # The Service comes first. One without our annotation is adopted only while its Deployment is
    # still an orphan.
    optional = {Kind.BUDGET: spec.drain_safe, Kind.INGRESS: spec.ingress}
    return [Kind.SERVICE, Kind.DEPLOYMENT, *(kind for kind, asked in optional.items() if asked)]


def _was_ours(child: Child, children: Children) -> bool:
    """Whether it is a child that has lost its owner reference, as a restored backup's do."""
    if child.kind is Kind.SERVICE and child.orphan and not child.marked:
        # Services that the first release created have no annotation, so we go by their Deployment.
        deployment = children[Kind.DEPLOYMENT]
        return deployment is not None and _was_ours(deployment, children)
    return child.orphan and child.marked


def _budget_clash(app: MyApp, children: Children, context: Context) -> Cause | None:
    """Find another budget that covers the pods.

    A pod under two budgets can't be evicted at all, so we then remove ours.
    """
    others = [each for each in context.budgets if each.name != Kind.BUDGET.name_for(app)]
    if not others:
        return None
    deployment = owned(app, children[Kind.DEPLOYMENT])
    template = deployment.manifest()["spec"]["template"] if deployment else {"metadata": {}}
    labels = template["metadata"].get("labels", {}) | pod_labels(app.name)
    names = sorted(each.name for each in others if each.selector and each.selector.matches(labels))
    if not names:
        return None
    return Cause(
        "BudgetClash",
        f"PodDisruptionBudget {listing(names)} already covers the pods, and a second one would "
        "block every drain: delete it, or turn spec.drainSafe off",
    )


def _autoscaler_clash(app: MyApp, context: Context) -> Cause | None:
    if not context.autoscalers:
        return None
    return Cause(
        "AutoscalerClash",
        f"HorizontalPodAutoscaler {listing(sorted(context.autoscalers))} is aimed at the "
        "Deployment, where spec.replicas overrules it. Aim it at the MyApp's scale subresource, "
        f"with scaleTargetRef: {{apiVersion: example.com/v1, kind: MyApp, name: {app.name}}}",
    )


def _decide_child(
    desired: DesiredChild, children: Children, accepted: Collection[Adjustment]
) -> Create | Update | Cause | None:
    kind, app = desired.kind, desired.app
    if (child := children[kind]) is None:
        return Create(kind, desired, desired.new())
    if not (owned(app, child) or _was_ours(child, children)):
        return Cause(
            "NameClash",
            f"{kind.label} {child.name} exists and is not owned by this MyApp: "
            "delete it, or give the MyApp another name",
        )
    if child.terminating:
        return Cause("ChildTerminating", _held(child))
    stored = child.manifest()
    # An orphan is not ours until our owner reference is stored, so no adjustment counts for it.
    accepted = () if child.orphan else accepted
    if not (
        diffs := tuple(diff for diff in desired.diffs(stored) if diff.accepted() not in accepted)
    ):
        return None
    patch = merge_patch(stored, desired.merged_into(stored))
    if not any(diff.field.startswith("spec.template.") for diff in diffs):
        # Leave the pod template out. Admission might change it differently this time, and scaling
        # must not restart the pods.
        patch.get("spec", {}).pop("template", None)
    return Update(kind, desired, child, diffs, patch)


def _decide_deletion(app: MyApp, children: Children) -> Verdict:
    if FINALIZER not in app.finalizers:
        return Ignore("already released")
    if "orphan" in app.finalizers:
        return RemoveFinalizer("its children are to be left behind")
    ours = [child for each in children.values() if (child := owned(app, each))]
    if not ours:
        return RemoveFinalizer("no child is left")
    if living := tuple(child for child in ours if not child.terminating):
        return Delete(living)
    return Halt(Cause("Terminating", "; ".join(map(_held, ours))))


def _held(child: Child) -> str:
    return f"{child.kind.label} {child.name} is being deleted, held by {listing(child.finalizers)}"
