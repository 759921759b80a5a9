"""A step's results as the rows of a Markdown table, each a ratio beside its target."""

from collections.abc import Iterator

from benchmarks.memory import GO_BASELINES
from nodekeeper_common.api.objects import Json

HEADER = "| Measure | Ours | Baseline | Ratio | Target |\n|-|-|-|-|-|"


def _row(measure: str, ours: float, baseline: float, most: float) -> str:
    ratio = round(ours / baseline, 2)
    verdict = f"{most:g}" if ratio <= most else f"{most:g}, **missed**"
    return f"| {measure} | {ours:,.1f} | {baseline:,.1f} | {ratio:.2f} | {verdict} |"


def _requests(side: Json) -> float:
    return float(sum(side["requests"].values()))


def cycle(found: Json) -> Iterator[str]:
    ours, theirs, size = found["node-refresh"], found["kubectl"], f"{found['nodes']} nodes"
    yield _row(f"{size}, seconds", ours["seconds"], theirs["seconds"], 0.9)
    yield _row(f"{size}, requests", _requests(ours), _requests(theirs), 1.5)
    yield _row(f"{size}, evictions", ours["evictions"], theirs["evictions"], 1)


def one_node(found: Json) -> Iterator[str]:
    large, small = found["large"], found["small"]
    name = "One node's work, at 5,000 nodes against 500"
    yield _row(f"{name}, requests", _requests(large), _requests(small), 1.25)
    yield _row(f"{name}, ms of CPU", large["cpu"] * 1000, small["cpu"] * 1000, 1.25)


def memory(found: Json) -> Iterator[str]:
    for service, baseline in GO_BASELINES.items():
        yield _row(f"{service}, peak MiB", found["usual"][service], found["go"][baseline], 0.5)
    proof = found["no room"]
    yield _row("No room among 150,000 pods, seconds", proof["seconds"], proof["bare"], 2)


def room(found: Json) -> Iterator[str]:
    total = found["clusters"]
    agreed = total - len(found["wrongly_fits"]) - len(found["wrongly_no_room"])
    verdict = "99%" if agreed >= 0.99 * total else "99%, **missed**"
    name = f"Verdicts on room for {found['node']} that the scheduler confirms"
    yield f"| {name} | {agreed} | {total} | {agreed / total:.1%} | {verdict} |"
