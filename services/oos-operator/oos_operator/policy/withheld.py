"""The nodes that each guard blocks. Metrics count them, and they are woken when it lifts."""

from oos_operator.policy.verdicts import Guard


class Withheld:
    def __init__(self) -> None:
        self._names: dict[Guard, dict[str, None]] = {guard: {} for guard in Guard}

    def __getitem__(self, guard: Guard) -> list[str]:
        """The nodes that this guard blocks, with those that have waited longest first."""
        return list(self._names[guard])

    def note(self, name: str, guard: Guard | None) -> None:
        for each, names in self._names.items():
            if each is guard:
                names[name] = None
            else:
                names.pop(name, None)
