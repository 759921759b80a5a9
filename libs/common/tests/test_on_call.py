"""The history's pages, and what is posted."""

import asyncio
import base64
import json
import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper_common.api import resources
from nodekeeper_common.api.client import connect
from nodekeeper_common.errors import ApiError, ConflictError
from nodekeeper_common.on_call import history, journal, messages
from nodekeeper_common.on_call.history import Entry, History, read_history
from nodekeeper_common.on_call.pause import PAUSES, pause_among
from nodekeeper_sandbox import chart
from nodekeeper_sandbox.proxy import Drop
from nodekeeper_sandbox.waiting import eventually

NOW = datetime(2026, 3, 4, 12, tzinfo=UTC)
EVER = NOW - timedelta(days=365)
TEXTS = st.sampled_from(["", "a\n```b", "<@" * 900, "\x1b" * 2000])


def entry(number, reason="NodeCordoned", message="cordoned", node=None):
    time = NOW + timedelta(milliseconds=number)
    return Entry(time, "node-refresh", node or f"worker-{number}", reason, message)


async def store(writer, entries):
    while entries:
        entries = entries[await writer.append(entries) :]


async def stored(sandbox, **more):
    found = await read_history(sandbox.client, chart.NAMESPACE, **{"since": EVER, **more})
    return found.entries, found.problems


async def complete_since(sandbox):
    return (await read_history(sandbox.client, chart.NAMESPACE, since=EVER)).complete_since


async def test_the_pages_survive_faults_and_the_oldest_makes_way(sandbox, monkeypatch):
    monkeypatch.setattr(history, "PAGE_BYTES", 400)
    proxy = await sandbox.proxy()
    async with connect("test", str(await sandbox.kubeconfig("node-refresh", proxy))) as client:
        writer = History(client, chart.NAMESPACE, "node-refresh")
        old = Entry(NOW - timedelta(days=31), "node-refresh", None, "Old", "")
        await store(writer, [old])
        proxy.inject(Drop(applied=True), method="PATCH", times=1)
        with pytest.raises(ApiError):
            await writer.append([entry(0)])
        await store(writer, [entry(0)])
        assert await writer.latest() == [entry(0)]

        async def rival(number):
            try:
                await writer.append([entry(number)])
            except ConflictError:
                await rival(number)

        await asyncio.gather(*map(rival, range(1, 6)))
        assert await stored(sandbox) == ([entry(number) for number in range(6)], [])
        assert await complete_since(sandbox) is None

        await store(writer, [entry(number) for number in range(6, 150)])
        found, _ = await stored(sandbox)
        assert len(found) > 2 * history.FULL_PAGES
        assert found == [entry(number) for number in range(150 - len(found), 150)]
        assert await complete_since(sandbox) == found[0].time
        pages = await sandbox.client.list(resources.CONFIG_MAPS, labels=history.LABEL)
        assert len(pages) == history.FULL_PAGES + 1
        assert await stored(sandbox, node="worker-140") == ([entry(140)], [])
        assert await stored(sandbox, since=entry(149).time) == ([entry(149)], [])

        name, junk = history.open_page("node-refresh"), base64.b64encode(b"junk").decode()
        damage = {"binaryData": {"entries.jsonl.gz": junk}}
        await sandbox.client.patch(resources.CONFIG_MAPS, name, damage, namespace=chart.NAMESPACE)
        rest, (problem,) = await stored(sandbox)
        assert name in problem
        await store(writer, [entry(150)])
        assert await stored(sandbox) == ([*rest, entry(150)], [])


def test_a_page_that_is_cut_short_keeps_its_whole_lines():
    entries = [entry(number) for number in range(3000)]
    packed, _ = history._pack((), entries)
    cut = history.Page("cut", "1", 0, packed[: len(packed) // 2])

    packed, _ = history._pack(history._salvage(cut), [entry(3000)])

    *kept, last = history.Page("mended", "2", 0, packed).entries()
    assert len(kept) > 1000
    assert (kept, last) == (entries[: len(kept)], entry(3000))


async def test_a_cycle_of_5000_nodes_fits(sandbox):
    dice, entries = random.Random(1), []
    for number in range(5000):
        node = f"ip-10-{number}-17-204.eu-central-1.compute.internal"
        pods = (f"team-{n}/checkout-service-{dice.randbytes(8).hex()}" for n in range(30))
        for reason, message in (
            ("NodeCordoned", "workers: cordoned; draining"),
            ("PodsMoved", f"workers: moved {', '.join(pods)}"),
            ("ActionStarted", f"workers: drained; running the Job nodekeeper-jobs/{node}-8c1d2e"),
            ("NodeRefreshed", "workers: rebooted; uncordoned"),
        ):
            entries.append(entry(len(entries), reason, message, node))
    await store(History(sandbox.client, chart.NAMESPACE, "node-refresh"), entries)
    assert await stored(sandbox) == (entries, [])
    pages = await sandbox.client.list(history.PAGES, labels=history.LABEL)
    assert len(pages) < history.FULL_PAGES


async def test_an_outbox_keeps_what_it_cannot_deliver_up_to_its_limit(monkeypatch):
    monkeypatch.setattr(journal, "_GATHER_SECONDS", 0.001)
    monkeypatch.setattr(journal, "_CAPACITY", 5)
    delivered, tries = [], []

    async def deliver(entries):
        tries.append(len(entries))
        if len(tries) < 3:
            raise ApiError("no")
        delivered.extend(entries[:2])
        return len(entries[:2])

    outbox = journal.Outbox("test", deliver, longest_rest=0.01)
    for number in range(8):
        outbox.add(entry(number))
    running = asyncio.create_task(outbox.run())
    await eventually(lambda: delivered == [entry(number) for number in range(5)])
    running.cancel()
    assert tries == [5, 5, 5, 3, 1]


def test_a_storm_is_folded_and_its_one_failure_is_not_lost():
    storm = [entry(number, "OutOfServiceWithheld") for number in range(1000)]
    storm.insert(500, failure := entry(1000, "ActionFailed"))
    first, second = messages.fold(storm)
    assert first == failure
    assert second.message.startswith("1000 times, on worker-0, worker-1,")


@given(st.lists(st.tuples(st.sampled_from("ABCDEFGH"), TEXTS), min_size=1, max_size=12))
def test_any_batch_is_a_few_requests_of_a_size_that_slack_takes(said):
    entries = [entry(number, *each) for number, each in enumerate(said)]
    assert len(messages.bodies(entries, "json")) <= messages.MOST_AT_ONCE
    (body,) = messages.bodies(entries, "slack")
    assert len(body["blocks"][0]["text"]["text"]) <= 3000
    assert body["text"].count("`") == 6
    assert body["text"].count("\n") <= messages.MOST_AT_ONCE + 1


def test_a_taint_command_can_be_pasted_from_a_chat():
    command = "kubectl taint node a.b node.kubernetes.io/out-of-service=shutdown:NoExecute"
    entries = [entry(1, message=command)]
    assert command in messages.bodies(entries, "slack")[0]["text"]
    assert command in messages.plain_text(entries, 2000)


def test_text_from_the_cluster_is_no_mention_and_no_link():
    text = "<!channel> @here <@U1> #ops ~town [a](b) https://a.example www.b mailto:c\n```"
    (body,) = messages.bodies([entry(1, message=text)], "slack")
    for shown in (body["text"], body["blocks"][0]["text"]["text"]):
        assert not re.search(r"[<>]|[@#~]\w|://|\]\(|www\.|mailto:c", shown)
        assert "@here" in shown.replace("\u200b", "")
    assert messages.bodies([entry(1, message=text)], "json")[0]["message"] == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "paused"),
        ({"until": "tomorrow", "reason": "fire"}, "paused: fire"),
        (
            {"until": "2026-03-04T14:00:00+01:00", "by": "a"},
            "paused by a until 2026-03-04T13:00:00Z",
        ),
        ({"until": "2026-03-04T12:00:00Z"}, None),
    ],
)
def test_a_pause_holds_until_a_time_that_can_be_read(data, message):
    hold = pause_among([PAUSES.decode(json.dumps({"metadata": {}, "data": data}))], NOW)
    assert (hold and hold.message) == message
