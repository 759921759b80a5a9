"""Which guard holds back which nodes: for the metric, and to wake just those when it lifts."""

from oos_operator.verdicts import Hold


class Withheld:
    def __init__(self) -> None:
        self._names: dict[Hold, dict[str, None]] = {hold: {} for hold in Hold}

    def __getitem__(self, hold: Hold) -> list[str]:
        """Those that have waited longest come first."""
        return list(self._names[hold])

    def note(self, name: str, hold: Hold | None) -> None:
        for each, names in self._names.items():
            if each is hold:
                names[name] = None
            else:
                names.pop(name, None)

    def clear(self) -> None:
        for names in self._names.values():
            names.clear()
