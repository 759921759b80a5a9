import json

import pytest

from nodekeeper_common import log
from nodekeeper_common.clock import utc_now
from nodekeeper_common.errors import ApiError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.events import Events
from nodekeeper_sandbox.proxy import Drop


@pytest.fixture
async def recorder(proxied, background):
    client, proxy = await proxied()
    events = Events(client, "test", "pod", utc_now)
    background(events.run())
    return events, proxy


async def test_repeats_fold_into_one_event_that_kubectl_describes(sandbox, recorder):
    events, proxy = recorder
    node = await (await sandbox.kubelets.add("worker")).get()
    for _ in range(50):
        events.emit(NODES, node, "Tried", "It {braces} again")
        events.emit(NODES, node, "Tried", "It {braces} again")
    events.emit(NODES, node, "Rested", "For now")
    events.emit(NODES, node, "Tried", "It {braces} again")
    await events.flush(60)

    assert [event["count"] for event in await sandbox.events("worker", "Tried")] == [101]
    assert len(proxy.writes()) <= 4
    assert "It {braces} again" in (await sandbox.kubectl("describe", "node", "worker")).stdout


async def test_a_state_is_recorded_once_even_if_the_answer_is_lost(sandbox, recorder):
    events, proxy = recorder
    node = await (await sandbox.kubelets.add("worker")).get()
    proxy.inject(Drop(applied=True), times=1)
    for _ in range(3):
        events.emit(NODES, node, "Waiting", "For logs", warning=True, once=True)
    await events.flush(60)
    recorded = await sandbox.events("worker", "Waiting")
    assert [(event["type"], event["count"]) for event in recorded] == [("Warning", 1)]


@pytest.mark.parametrize("style", ["json", "text"])
def test_text_from_the_cluster_stays_one_line_of_text(capsys, style):
    log.configure("info", style)
    log.debug("hidden")
    log.info("a {message}", node="evil\n\x1b[31m{x}", level="forged", count=2)
    (line,) = capsys.readouterr().out.splitlines()
    assert "\x1b" not in line
    if style == "json":
        entry = json.loads(line)
        assert entry.pop("time").endswith("Z")
        assert entry == {
            "level": "info",
            "msg": "a {message}",
            "node": "evil\n\x1b[31m{x}",
            "count": 2,
        }


def test_a_problem_is_logged_once_until_it_has_cleared(capsys):
    log.configure("info", "json")
    problems = log.Problems()
    for key in "aab":
        problems.report(key, "failed", ApiError("no permission"))
    problems.resolve("a")
    assert problems.first() == "no permission"
    problems.resolve("b")
    assert problems.first() is None
    problems.report("a", "failed", ApiError("no permission"))
    assert len(capsys.readouterr().out.splitlines()) == 2
