"""Which change in the cluster has which work looked at again."""

import asyncio

from node_refresh.leader import Leader
from node_refresh.resources.maintenance import Maintenance
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import claimant_of
from node_refresh.resources.refresh import Refresh
from node_refresh.triggers.needs import only_unnamed_conditions_differ
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.controller import Controller
from nodekeeper_common.runtime.term import Term

# A change in a pool has its running cycle survey it, so a burst of them gets one look.
_COALESCE_SECONDS = 0.25


def wake_bystanders(term: Term, leader: Leader, silences: Controller, stalls: Controller) -> None:
    """What goes on beside the work, with workers of its own."""

    def on_node(old: Node | None, new: Node | None) -> None:
        for node in filter(None, (old, new)):
            if claimant_of(node) is not None:
                silences.enqueue(node.name)

    def on_maker(old: Refresh | None, new: Refresh | None) -> None:
        if maker := new or old:
            stalls.enqueue(maker.by)
            for name in _nodes_of(maker, leader.pools):
                silences.enqueue(name)

    term.follow(leader.nodes, on_node)
    term.follow(leader.refreshes, on_maker)
    term.follow(leader.maintenances, on_maker)


def _nodes_of(maker: Refresh, pools: Pools) -> list[str]:
    if isinstance(maker, Maintenance):
        return [maker.node_name]
    return [node.name for node in pools.marked(maker.by)]


def wake_work(term: Term, leader: Leader, cycles: Controller, turns: Controller) -> None:
    pools_changed = asyncio.Event()

    def on_node(old: Node | None, new: Node | None) -> None:
        if old and new and only_unnamed_conditions_differ(old, new, leader.refreshes):
            return
        for node in filter(None, (old, new)):
            _wake_holders(leader, node)
            if leader.pools.concerns(node):
                pools_changed.set()

    def on_refresh(old: Refresh | None, new: Refresh | None) -> None:
        if refresh := new or old:
            cycles.enqueue(refresh.by)
            if _for_turns(old) != _for_turns(new):
                for name in _nodes_of(refresh, leader.pools):
                    leader.wake_node(name)
            pools_changed.set()  # Its claims and its budget bear on the others.

    async def coalesce() -> None:
        while True:
            await pools_changed.wait()
            await asyncio.sleep(_COALESCE_SECONDS)
            pools_changed.clear()
            cycles.enqueue_all()

    term.follow(leader.nodes, on_node)
    term.follow(leader.refreshes, on_refresh)
    term.follow(leader.runs, lambda *_: pools_changed.set())
    term.follow(leader.maintenances, on_refresh)
    term.follow(leader.pauses, lambda *_: turns.enqueue_all())
    term.follow(leader.pauses, lambda *_: cycles.enqueue_all())
    term.keep_running(coalesce())


def _wake_holders(leader: Leader, node: Node) -> None:
    if (claimant := claimant_of(node)) is not None:
        leader.wake_node(node.name)
        leader.wake_refresh(claimant)
        if leader.pools.failures(claimant):
            leader.wake_nodes_of(claimant)
    # At once, since a held node's new Node takes pods until it is cordoned.
    for each in leader.pools.maintenances_of(node.name):
        leader.wake_refresh(each.by)


def _for_turns(refresh: Refresh | None) -> object:
    """The part of a NodeRefresh that the nodes in their turn depend on."""
    return refresh and (
        refresh.generation,
        refresh.deleting,
        refresh.status.due,
        [it.id for it in refresh.status.nodes],
    )
