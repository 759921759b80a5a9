import pytest

from tests.chaos.soak import is_flat


@pytest.mark.parametrize(
    ("mebibytes", "flat"),
    [
        ([50, 50.2, 50.1, 50.4, 50.4], True),
        ([50, 50, 54.5, 54.6, 54.6], True),
        ([50, 50, 50, 50, 54], False),
        ([50, 54, 54, 58, 58], False),
        ([50, 50, 60, 60, 60], False),
        ([50 + sample / 2 for sample in range(9)], False),
    ],
    ids=["level", "one step", "a step at the end", "two steps", "a huge step", "a slow leak"],
)
def test_memory_may_step_up_once_and_must_then_stay_flat(mebibytes, flat):
    assert is_flat(mebibytes) is flat
