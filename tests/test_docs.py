"""What can be checked of the manual without a cluster."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from msgspec.structs import fields

from node_refresh.api.manifest import as_applied
from node_refresh.api.spec import Spec
from nodekeeper_cli.main import _parser
from nodekeeper_common import SERVICES
from nodekeeper_common.runtime.store import Store

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
PERFORMANCE = ROOT / "docs/performance.md"

# A MyApp repeats these from its Deployment and its pods.
FROM_KUBERNETES = {"CreateContainerConfigError", "DeploymentPaused", "ProgressDeadlineExceeded"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text())
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_the_command_takes_the_flags_that_are_shown(page):
    text = re.sub(r"(?s)```text\n.*?```", "", page.read_text())
    for line in re.findall(r"(?m)(?:^|`)nodekeeper (\w+ [^`\n#>]+)", text):
        _parser().parse_args(shlex.split(line))


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\((docs/[^)#]+)", PAGES[0].read_text())
    assert set(PAGES[2:]) <= {ROOT / each for each in linked}


def test_there_is_one_way_to_fail_a_node_over_by_hand():
    found = [re.findall(r"out-of-service=\S+", page.read_text()) for page in PAGES]
    assert [each for each in found if each] == [["out-of-service=shutdown:NoExecute"]]


@each_page
def test_no_output_is_left_blank(page):
    assert "```text\n```" not in page.read_text()


def test_the_schemas_and_the_reference_follow_the_code():
    command = [sys.executable, "-m", "tools.generate", "--check"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def source_of(folder):
    return "".join(path.read_text() for path in (ROOT / folder).rglob("*.py"))


@pytest.mark.parametrize("service", SERVICES)
def test_the_reference_has_the_reasons_that_a_service_gives(service):
    sections = (ROOT / "docs/reference/events.md").read_text().split("\n## ")
    rows = "".join(it for it in sections if it.startswith((service, "Every service")))
    listed = set(re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| [^|]*", rows))))
    code = source_of(f"services/{service}/{service.replace('-', '_')}")
    calls = r"(?:Blocker|Notice|Risk|_idle|_waiting|\.emit|\.announce)\(\s*(?:[\w.]+,\s*)*"
    assert set(re.findall(calls + r'"([A-Z]\w+)"', code)) <= listed
    code += source_of("libs/common/nodekeeper_common")
    assert {it for it in listed if f'"{it}"' not in code} <= FROM_KUBERNETES


def test_the_reference_has_every_command():
    (commands,) = (it.choices for it in _parser()._actions if isinstance(it.choices, dict))
    page = (ROOT / "docs/reference/cli.md").read_text()
    assert {it for it in commands if not re.search(rf"`{it}\b", page)} == set()


@each_page
def test_the_fields_that_are_shown_make_a_valid_noderefresh(page):
    whole = {"apiVersion": "stable.example.com/v1alpha1", "kind": "NodeRefresh"}
    known = {it.encode_name for it in fields(Spec)}
    for block in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text()):
        shown = yaml.safe_load(block)
        spec = shown["spec"] if whole.items() <= shown.items() else shown
        if known & spec.keys():
            spec = {"targetNodeLabels": {"pool": "a"}, **spec}
            as_applied({**whole, "metadata": {"name": "shown"}, "spec": spec}, Store([]))


def resources(service, *path):
    """The request and the limit in MiB."""
    values = yaml.safe_load((ROOT / f"helm/nodekeeper/charts/{service}/values.yaml").read_text())
    for key in (*path, "resources"):
        values = values[key]
    return [int(values[each]["memory"].removesuffix("Mi")) for each in ("requests", "limits")]


@pytest.mark.parametrize("service", SERVICES)
def test_the_chart_requests_as_much_memory_as_was_measured(service):
    row = re.search(rf"(?m)^\| {service}(?:,[^|]*)? \|(.*)$", PERFORMANCE.read_text())[1]
    *peaks, request, limit = map(int, re.findall(r"\d+", row))
    assert resources(service) == [request, limit]
    assert max(peaks) <= request < limit


def test_the_chart_requests_as_much_memory_as_the_reporter_needs():
    sentence = r"peaks at (\d+) MiB .* a request of (\d+) and a limit of (\d+)"
    peak, request, limit = map(int, re.search(sentence, PERFORMANCE.read_text()).groups())
    assert resources("node-refresh", "reporter") == [request, limit]
    assert peak <= request < limit
