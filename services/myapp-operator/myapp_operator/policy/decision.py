"""What to do about a MyApp and its children."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from myapp_operator.policy.desired import Blueprint
from myapp_operator.policy.gaps import Gap, difference
from myapp_operator.resources.apps import FINALIZER, Adjustment, MyApp
from myapp_operator.resources.children import Child, Kind
from nodekeeper_common.api.objects import Json
from nodekeeper_common.text import listing

Children = Mapping[Kind, Child | None]
"""Whatever holds each child's name now, ours or not."""


@dataclass(frozen=True)
class Cause:
    """The reason and message of a condition."""

    reason: str
    message: str


@dataclass(frozen=True)
class Create:
    kind: Kind
    blueprint: Blueprint
    manifest: Json


@dataclass(frozen=True)
class Update:
    kind: Kind
    blueprint: Blueprint
    child: Child
    gaps: tuple[Gap, ...]
    """What the write is for."""
    patch: Json


@dataclass(frozen=True)
class Run:
    """Hold the finalizer, make these writes, and report the rollout or what is in its way."""

    writes: tuple[Create | Update, ...]
    obstacle: Cause | None = None


@dataclass(frozen=True)
class Halt:
    """Change nothing, and say why."""

    obstacle: Cause


@dataclass(frozen=True)
class Delete:
    children: tuple[Child, ...]


@dataclass(frozen=True)
class LetGo:
    """Take the finalizer off."""

    reason: str


@dataclass(frozen=True)
class Ignore:
    reason: str


Verdict = Run | Halt | Delete | LetGo | Ignore


def decide(app: MyApp, children: Children, accepted: Collection[Adjustment] = ()) -> Verdict:
    if app.terminating:
        return _decide_deletion(app, children)
    if app.spec is None:
        return Halt(Cause("InvalidSpec", app.invalid))
    steps = [
        _decide_child(Blueprint(kind, app, app.spec), children[kind], accepted) for kind in Kind
    ]
    return Run(
        writes=tuple(step for step in steps if isinstance(step, Create | Update)),
        obstacle=next((step for step in steps if isinstance(step, Cause)), None),
    )


def owned(app: MyApp, child: Child | None) -> Child | None:
    return child if child and child.owner_uid == app.uid else None


def _decide_child(
    blueprint: Blueprint, child: Child | None, accepted: Collection[Adjustment]
) -> Create | Update | Cause | None:
    kind, app = blueprint.kind, blueprint.app
    if child is None:
        return Create(kind, blueprint, blueprint.new())
    if not owned(app, child):
        return Cause(
            "NameClash",
            f"{kind.label} {child.name} exists and is not owned by this MyApp: "
            "delete it, or give the MyApp another name",
        )
    if child.terminating:
        return Cause("ChildTerminating", _held(child))
    stored = child.manifest()
    if not (gaps := tuple(gap for gap in blueprint.gaps(stored) if gap.accepted() not in accepted)):
        return None
    patch = difference(stored, blueprint.laid_over(stored))
    if not any(gap.field.startswith("spec.template.") for gap in gaps):
        # Admission might adjust the pods another way this time, and scaling must roll none.
        patch.get("spec", {}).pop("template", None)
    return Update(kind, blueprint, child, gaps, patch)


def _decide_deletion(app: MyApp, children: Children) -> Verdict:
    if FINALIZER not in app.finalizers:
        return Ignore("already released")
    if "orphan" in app.finalizers:
        return LetGo("its children are to be left behind")
    ours = [child for each in children.values() if (child := owned(app, each))]
    if not ours:
        return LetGo("no child is left")
    if living := tuple(child for child in ours if not child.terminating):
        return Delete(living)
    return Halt(Cause("Terminating", "; ".join(map(_held, ours))))


def _held(child: Child) -> str:
    return f"{child.kind.label} {child.name} is being deleted, held by {listing(child.finalizers)}"
