"""Which guard holds back which nodes: for the metric, and to wake just those when it lifts."""

from oos_operator.policy.verdicts import Guard


class Withheld:
    def __init__(self) -> None:
        self._names: dict[Guard, dict[str, None]] = {guard: {} for guard in Guard}

    def __getitem__(self, guard: Guard) -> list[str]:
        """Those that have waited longest come first."""
        return list(self._names[guard])

    def note(self, name: str, guard: Guard | None) -> None:
        for each, names in self._names.items():
            if each is guard:
                names[name] = None
            else:
                names.pop(name, None)
