"""What can be checked of the manual without a cluster."""

import re
import shlex
from pathlib import Path

import pytest

from nodekeeper_cli.main import _parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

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
    text = page.read_text()
    for line in re.findall(r"(?m)(?:^|`)nodekeeper (\w+ [^`\n#>]+)", text):
        _parser().parse_args(shlex.split(line))


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\((docs/[^)#]+)", PAGES[0].read_text())
    assert set(PAGES[1:]) <= {ROOT / each for each in linked}


def test_there_is_one_way_to_fail_a_node_over_by_hand():
    found = [re.findall(r"out-of-service=\S+", page.read_text()) for page in PAGES]
    assert [each for each in found if each] == [["out-of-service=shutdown:NoExecute"]]
