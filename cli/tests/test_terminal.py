import pytest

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
