"""The node runs another kernel, image, kubelet or runtime than `nodeInfoDiffers` names."""

from collections.abc import Iterator

from msgspec import to_builtins

from node_refresh.triggers.trigger import Need, Subject

CAUSE = "nodeInfoDiffers"


def needs(subject: Subject) -> Iterator[Need]:
    when, node = subject.when, subject.node
    for field, wanted in (when.node_info_differs or {}).items():
        # A kubelet that has yet to report is not due.
        if (found := to_builtins(node.versions)[field]) and found != wanted:
            yield Need(CAUSE, f"its {field} is {found}, not {wanted}", detail=field)
