import pytest
from rich.console import Console

from nodekeeper_cli import terminal


@pytest.mark.parametrize("count", [3, 300])
def test_a_table_of_any_length_lines_up_and_shows_text_as_text(count):
    rows = [(f"node-{number}", "[red]\x1b[2J:smile:") for number in range(count)]
    with terminal.console.capture() as captured:
        terminal.console.print(terminal.table(["NODE", "WHY"], rows))
    header, *lines = captured.get().splitlines()
    assert [line[header.index("WHY") :].rstrip() for line in lines] == [
        r"[red]\x1b[2J:smile:"
    ] * count


@pytest.mark.parametrize("count", [1, 300])
def test_a_narrow_terminal_loses_nothing_and_squeezes_no_sentence(count, monkeypatch):
    monkeypatch.setattr(terminal, "console", Console(width=80))
    node, why = "ip-10-0-143-217.eu-central-1.compute.internal", "waiting for a long time " * 5
    rows = [(node, node, "Held", why), ("b", "b", "Held", "節点" * 50)] * count
    with terminal.console.capture() as captured:
        terminal.console.print(terminal.table(["NAME", "NODE", "PHASE", "WHY"], rows))
    shown = captured.get()
    assert "".join(shown.split()) == "NAMENODEPHASEWHY" + "".join(map("".join, rows)).replace(
        " ", ""
    )
    assert f"\n  {why[:71]}" in shown
