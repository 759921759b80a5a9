"""kured's settings, read from its arguments and `KURED_*` variables as kured reads them."""

import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from nodekeeper_cli.environment import Environment
from nodekeeper_cli.migrate.daemon_set import Container
from nodekeeper_cli.migrate.notes import Kind, NotCarriedError, Note
from nodekeeper_common.clock import parse_duration
from nodekeeper_common.errors import NodekeeperError

# These take a value only after an equals sign.
_SWITCHES = {"alert-filter-match-only", "alert-firing-only", "annotate-nodes", "force-reboot"}
# These add up when they are repeated. Of any other flag, the last one counts.
_LISTS = {
    "blocking-pod-selector",
    "post-reboot-node-labels",
    "pre-reboot-node-labels",
    "reboot-days",
}
_RENAMED = {"annotation-ttl": "lock-ttl"}


class Flags:
    """Remembers which flags were asked for, so that none is passed over in silence."""

    def __init__(self, container: Container, env: Environment) -> None:
        self.env, self.notes = env, list[Note]()
        self._given: dict[str, list[str | None]] = {}
        self._asked = set[str]()
        for name, text in _arguments(container):
            self._given.setdefault(_RENAMED.get(name, name), []).append(self._expanded(text))
        for variable in (*env.values, *env.unread):
            if re.fullmatch(r"KURED_[A-Z0-9_]+", variable):
                self._add_variable(variable)

    def _expanded(self, text: str) -> str | None:
        """None if it depends on something that we can't see, such as a Secret."""
        scratch = Environment(dict(self.env.values), dict(self.env.unread))
        scratch.set_expanded("", text)
        value = scratch.values.get("")
        return None if self.env.doubts and re.search(r"\$\(\w+\)", value or "") else value

    def _add_variable(self, variable: str) -> None:
        name = variable.removeprefix("KURED_").lower().replace("_", "-")
        value, given = self.env.values.get(variable), self._given.setdefault(name, [])
        if given and given[-1] != value:
            how = "adds the variable to" if name in _LISTS else "prefers the variable to"
            message = (
                f"{variable} is set too. Today's kured {how} the flag, and so do these values. "
                "Older releases ignore the variable, so check the result."
            )
            self.notes.append(Note(Kind.TO_DO, f"--{name}", message))
        given.append(value)

    def expect(self, *names: str) -> None:
        """Count these as asked for, although another flag may make them moot."""
        self._asked.update(names)

    def is_set(self, name: str) -> bool:
        """Whether it has a value that is not empty, even one that we can't see."""
        self._asked.add(name)
        return self._given.get(name, [""])[-1] != ""

    def peek(self, name: str) -> str | None:
        self._asked.add(name)
        return self._given.get(name, [None])[-1]

    def all(self, name: str) -> list[str]:
        self._asked.add(name)
        given = self._given.get(name, [])[0 if name in _LISTS else -1 :]
        if None in given:
            raise NotCarriedError(
                f"--{name}",
                "Its value comes from a Secret, or from something else that was not read. Write "
                "the value into a copy of the DaemonSet, and run this command on that file.",
            )
        return [each for each in given if each is not None]

    def text(self, name: str, default: str = "") -> str:
        return next(iter(self.all(name)), default)

    def items(self, name: str) -> list[str] | None:
        """The entries of a list with commas, or None if it is not given."""
        if not (lists := self.all(name)):
            return None
        return [item for each in lists for part in each.split(",") if (item := part.strip(' "'))]

    def switch(self, name: str) -> bool:
        if (text := self.text(name, "false").lower()) not in {"1", "t", "true", "0", "f", "false"}:
            raise invalid(name, "true or false")
        return text in {"1", "t", "true"}

    def number(self, name: str, default: int) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,9}", text := self.text(name, str(default))):
            raise invalid(name, "a whole number")
        return int(text)

    def seconds(self, name: str) -> int:
        """0 if it is not given. As in kured, a negative duration switches the setting off."""
        text = self.text(name, "0")
        try:
            span = parse_duration(text.lstrip("+-"))
        except ValueError:
            raise invalid(name, "a duration, such as 90s or 1h30m") from None
        return 0 if text.startswith("-") else math.ceil(span.total_seconds())

    def unasked(self) -> list[str]:
        return [name for name in self._given if name not in self._asked]


def invalid(name: str, expected: str) -> NodekeeperError:
    # The value is left out: after a flag that lacks its own, it is the next flag, maybe a URL.
    return NodekeeperError(f"kured's --{name} is not valid: it must be {expected}")


def _arguments(container: Container) -> Iterator[tuple[str, str]]:
    if container.command and "kured" not in PurePosixPath(container.command[0]).name:
        raise NodekeeperError(
            "kured is started through a script, so its flags can't be read. Write them into "
            "the `command` of a copy of the DaemonSet, and give that file with -f"
        )
    words = [*container.command[1:], *container.args]
    while words and (word := words.pop(0)) != "--":
        # kured passes over a word that is no flag, such as the `false` in `--force-reboot false`.
        if not word.startswith("-"):
            continue
        if not (flag := re.fullmatch(r"--([A-Za-z][-A-Za-z0-9]*)(=(.*))?", word, re.DOTALL)):
            raise NodekeeperError(
                "one of kured's arguments is not valid: write each as --flag=value, or the flag "
                "and its value as two arguments"
            )
        if flag[2]:
            yield flag[1], flag[3]
        elif flag[1] in _SWITCHES:
            yield flag[1], "true"
        else:
            yield flag[1], words.pop(0) if words and not words[0].startswith("--") else "true"
