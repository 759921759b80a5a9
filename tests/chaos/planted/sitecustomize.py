"""Bugs put in on purpose. Python loads this at start-up when its folder is on PYTHONPATH."""

import os

if os.environ["PLANTED_BUG"] == "forgetful":
    from nodekeeper_common.nodes import taints

    really_temporary = taints.is_temporary
    taints.is_temporary = lambda key, *lists: key == "team-a" or really_temporary(key, *lists)
