"""Bugs put in on purpose. Python loads this at start-up when its folder is on PYTHONPATH."""

import os

bugs = os.environ["PLANTED_BUG"].split()

if "forgetful" in bugs:
    from nodekeeper_common.nodes import taints

    really_temporary = taints.is_temporary
    taints.is_temporary = lambda key, *lists: key == "team-a" or really_temporary(key, *lists)

if "deaf" in bugs:
    from nodekeeper_common.on_call import pause

    pause.pause_among = lambda *_: None

if "blind" in bugs:  # A cordon and a maintenance mean nothing to oos-operator.
    from msgspec.structs import replace

    from oos_operator.policy import decision

    decide_fence = decision._decide_fence
    decision.protect_maintenance = lambda *_: None
    decision._decide_fence = lambda node, *rest: decide_fence(replace(node, cordoned=False), *rest)

if "trusting" in bugs:  # Any answer from the fence endpoint counts as "off".
    from oos_operator.fencing.endpoint import FenceEndpoint
    from oos_operator.fencing.progress import Progress

    power_off = FenceEndpoint.power_off

    async def ask_once(endpoint, node):
        await power_off(endpoint, node)
        return Progress.OFF

    FenceEndpoint.power_off = ask_once

if "looping" in bugs:
    from node_refresh.pools import loop_guard

    loop_guard.barred = lambda *_: {}

if "meddling" in bugs:
    from node_refresh.checks import repair

    repair._VETO = "example.test/nobody-sets-this"

if "impatient" in bugs:  # A node is uncordoned although a hold waits for it.
    from node_refresh.api import mark
    from node_refresh.maintenance import ending

    ending.release = lambda node, view, *_, **__: mark.unmark(node, view.now, uncordon=True)

if "credulous" in bugs:  # A Job that has failed passes for one that a reboot has cut off.
    from msgspec.structs import replace

    from node_refresh.cluster import pods

    job_progress = pods._job_progress
    pods._job_progress = lambda status: (
        replace(real, exit_code=137, fault="") if (real := job_progress(status)).fault else real
    )

if "boastful" in bugs:
    from node_refresh.refresh import status

    status.is_up_to_date = lambda *_: True

if "careless" in bugs:  # Someone's uncordon ends the work, whatever its Job is doing.
    from node_refresh.api.maintenance_status import Reason
    from node_refresh.maintenance import acting, transitions

    acting.if_job_is_exposed = lambda f: (
        transitions.end(f, Reason.ABANDONED, "uncordoned") if f.node and not f.is_cordoned else None
    )

if "hasty" in bugs:  # Volumes need not detach.
    from node_refresh.maintenance import draining

    draining._attached = lambda _: []

if "complacent" in bugs:  # `Drained` turns false only once a new pod has been evicted.
    from node_refresh.maintenance import report

    is_drained = report._is_drained
    report._is_drained = lambda f: (
        is_drained(f)
        or (f.status.hold_time is not None and not any(pod.terminating for pod in f.pods))
    )

if "privileged" in bugs:  # An action that is asked for by hand passes the budget and failures.
    import dataclasses

    from node_refresh.checks.view import Request

    for_maintenance = Request.for_maintenance
    Request.for_maintenance = lambda it, *rest: dataclasses.replace(
        for_maintenance(it, *rest), urgent=it.by_hand and not it.is_hold
    )
