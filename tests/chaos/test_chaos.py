import pytest

from tests.chaos.run import missed, run_seed

pytestmark = pytest.mark.slow


async def test_nothing_is_lost_under_a_short_run_of_faults(sandbox):
    outcome = await run_seed(sandbox, seed=1, seconds=5)
    assert outcome.violations == []
    judged = ["restores", "releases", "cordons", "evictions", "reboot Jobs", "holds", "pauses"]
    judged += [f"{kind} requests" for kind in ("cordon", "eviction", "action")]
    judged += ["successes", "failures", "Jobs begun", "drains", "pods on held nodes", "handovers"]
    judged += ["routine cordons", "cordons by hand", "reports of failures", "fence requests"]
    assert [each for each in judged if not outcome.counts.get(each)] == []


async def test_the_checker_catches_bugs_put_in_on_purpose(sandbox):
    outcome = await run_seed(sandbox, seed=1, seconds=0, bugs=True)
    assert missed(outcome.violations) == []
