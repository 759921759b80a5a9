"""`plan -f` accepts and refuses the same files as kubectl does."""

import re

import pytest

from node_refresh.api.manifest import ManifestError, as_applied
from nodekeeper_cli.manifests import read_manifests
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.runtime.store import Store

MANIFEST = """\
apiVersion: stable.example.com/v1alpha1
kind: NodeRefresh
metadata:
  name: NAME
  labels:
    team: a
  annotations:
    note: text
spec:
  window:
    days: [Sat]
    start: "22:00"
    end: "04:00"
  targetNodeLabels:
    pool: a
  canary:
    approval: true
  suspend: false
  drain:
    timeoutSeconds: 900
  when:
    conditions:
      - type: KernelDeadlock
        forSeconds: 60
  healthChecks:
    - name: errors
      promql: up == 0
  maxUnavailable: 2
"""
LINES = MANIFEST.splitlines(keepends=True)


def indentation(line):
    return len(line) - len(line.lstrip(" -"))


def slips():
    """The manifest with one line or one block moved sideways, misspelt or given another value."""
    for start, line in enumerate(LINES[4:], start=4):
        ends = (
            n for n in range(start + 1, len(LINES)) if indentation(LINES[n]) <= indentation(line)
        )
        for end in {start + 1, next(ends, len(LINES))}:
            before, block, after = LINES[:start], LINES[start:end], LINES[end:]
            yield [*before, *(each.removeprefix("  ") for each in block), *after]
            yield [*before, *("  " + each for each in block), *after]
            yield [*before, *after, *(each.removeprefix("  ") for each in block)]
            yield [*LINES[:4], *block, *before[4:], *after]
        key, _, value = line.partition(":")
        values = ("", "y", "1e3", "60.0", '"1"', "a b") if value.strip() else ()
        for changed in (f"{key}x:{value}", *(f"{key}: {each}\n" for each in values)):
            yield [*LINES[:start], changed, *LINES[start + 1 :]]
    yield [*LINES, "status:\n", "  phase: Idle\n"]
    yield [*LINES, "status:\n", "  phase: Idle\n", "  zoneByZone: true\n"]


async def test_a_slip_is_refused_exactly_when_kubectl_refuses_it(sandbox, tmp_path):
    accepted, texts = set(), {}
    for number, text in enumerate(dict.fromkeys(map("".join, slips()))):
        name = f"slip-{number}"
        texts[name] = text.replace("NAME", name)
        (tmp_path / f"{name}.yaml").write_text(texts[name])
        try:
            accepted.add(
                as_applied(read_manifests(texts[name].encode(), "-")[0].body, Store()).name
            )
        except NodekeeperError:
            continue
    done = await sandbox.kubectl("create", "--dry-run=server", "-o=name", "-f", str(tmp_path))
    by_kubectl = set(re.findall(r"slip-\d+", done.stdout))
    assert 10 < len(by_kubectl) < len(texts) - 100, done.stderr
    assert {name: texts[name] for name in accepted ^ by_kubectl} == {}


@pytest.mark.parametrize(
    ("old", "new", "path", "line"),
    [
        ("  maxUnavailable", "maxUnavailable", ("maxUnavailable",), 28),
        ("  labels", "  window", ("metadata", "window"), 5),
        ("forSeconds: 60", "for:", ("spec", "when", "conditions", 0, "for"), 24),
    ],
)
def test_an_unknown_field_is_reported_at_its_own_line(old, new, path, line):
    (manifest,) = read_manifests(MANIFEST.replace(old, new).encode(), "-")
    with pytest.raises(ManifestError) as caught:
        as_applied(manifest.body, Store())
    assert (caught.value.path, manifest.line_of(*path)) == (path, line)
