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

if "blind" in bugs:
    from nodekeeper_common.nodes import action_deadline

    action_deadline.is_parked = lambda _: False

if "looping" in bugs:
    from node_refresh.resources import runs

    runs.Run.within = lambda *_: None

if "meddling" in bugs:
    from node_refresh.checks import repair

    repair._VETO = "example.test/nobody-sets-this"

if "impatient" in bugs:  # A hold ends with the first of its requests.
    from node_refresh.turn import parking

    from node_refresh.maintenance import keeping

    keeping.is_orphaned = lambda *_: False
    parking.stays = lambda *arguments: not parking.is_orphaned(*arguments)
