"""Which verdicts a dry run only reports."""

from ds_taint_manager.policy.decision import Open, Verdict
from ds_taint_manager.resources.gate_mark import GateMark
from ds_taint_manager.settings import Settings
from nodekeeper_common.nodes.node import Node


def is_only_reported(node: Node, verdict: Verdict, settings: Settings) -> bool:
    # Even a dry run removes a taint that an earlier real run added, or the node would stay closed.
    return settings.dry_run and not (isinstance(verdict, Open) and GateMark.of(node).rearmed)
