import pytest

from tests.chaos.run import missed, run_seed

pytestmark = pytest.mark.slow


async def test_nothing_is_lost_under_a_short_run_of_faults(sandbox):
    outcome = await run_seed(sandbox, seed=1, seconds=5)
    assert outcome.violations == []
    assert all(
        outcome.counts.get(each) for each in ("restores", "releases", "cordons", "evictions")
    )


async def test_the_checker_catches_bugs_put_in_on_purpose(sandbox):
    outcome = await run_seed(sandbox, seed=1, seconds=0, bugs=True)
    assert missed(outcome.violations) == []
