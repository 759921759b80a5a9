"""`nodekeeper migrate kured`, from kured's DaemonSet to a NodeRefresh that the cluster takes."""

import io
import json
import re
import sys
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from node_refresh.api.window import Window
from nodekeeper_cli.environment import Environment
from nodekeeper_cli.main import _parser
from nodekeeper_cli.migrate import kured_notes
from nodekeeper_cli.migrate.command import run_kured
from nodekeeper_cli.migrate.daemon_set import decode
from nodekeeper_cli.migrate.kured_values import translate
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.on_call.chat import open_chat
from nodekeeper_sandbox import binaries, chart, objects

SECRET = "s3cretS3cretS3cret"
MOUNTED = {
    "mounts": [{"name": "sentinel", "mountPath": "/sentinel"}],
    "volumes": [{"name": "sentinel", "hostPath": {"path": "/var/run"}}],
}


def kured(*args, env=(), env_from=None, mounts=None, name="kured", **pod):
    container = {
        "name": "reboot",
        "image": "registry.example.com/kured:1.17.0",
        "command": ["/usr/bin/kured"],
        "args": list(args),
        "env": list(env),
        "envFrom": env_from,
        "volumeMounts": mounts,
    }
    daemon_set = objects.daemon_set(name)
    daemon_set["metadata"]["namespace"] = "default"
    daemon_set["spec"]["template"]["spec"] = {"containers": [container], **pod}
    return daemon_set


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def from_secret(name):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": "hidden", "key": "it"}}}


def affinity(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": list(term)} for term in terms]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def among(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


class Result:
    def __init__(self, text):
        self.text, output = text, json.loads(text.partition("\n}\n")[0] + "}")
        self.values = output["values"]
        self.spec = self.values["reboots"].get("spec", {})
        self.notes = {note["setting"]: note["kind"] for note in output["notes"]}


async def migrate(*manifests):
    """Runs the command on a file, in this process. The text has both of its outputs."""
    stdin, output = io.TextIOWrapper(io.BytesIO(json.dumps(manifests).encode())), io.StringIO()
    with patch.object(sys, "stdin", stdin), redirect_stdout(output), redirect_stderr(output):
        await run_kured(_parser().parse_args(["migrate", "kured", "-f", "-", "-o", "json"]))
    return Result(output.getvalue())


async def test_plain_kured_needs_only_node_refresh_and_its_defaults():
    result = await migrate(kured("--reboot-sentinel=/sentinel/reboot-required", **MOUNTED))
    assert result.values.pop("reboots") == {"enabled": True}
    reporter = {"sentinel": "/var/run/reboot-required", "tolerations": []}
    assert result.values.pop("node-refresh") == {"reporter": reporter}
    assert list(result.values.values()) == [{"enabled": False}] * 4
    for field in ("evictBarePods", "evictEmptyDir", "evictJobs"):
        assert field in result.text


@pytest.mark.parametrize(
    "daemon_set",
    [
        kured("--reboot-days=sa,su", "--start-time=2am", "--end-time=02:30pm"),
        kured("--reboot-days", "Saturday,0", "--start-time", "2", "--end-time", "14:30:00"),
        kured("--reboot-days=SUN", "--reboot-days=6,", "--start-time=2:00", "--end-time=14:30"),
        kured("--start-time=9", "--start-time=02am", "--end-time=14:30", "--reboot-days=sat,sun"),
        kured(
            env=variables(KURED_REBOOT_DAYS="sa,su", KURED_START_TIME="2", KURED_END_TIME="14:30")
        ),
        kured("--reboot-days=$(D)", "--start-time=2", "--end-time=14:30", env=variables(D="0,6")),
    ],
)
async def test_each_spelling_gives_the_same_window(daemon_set):
    window = {"days": ["Sat", "Sun"], "start": "02:00", "end": "14:30", "timeZone": "UTC"}
    assert (await migrate(daemon_set)).spec == {"window": window}


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--reboot-days=sa", (["Sat"], "00:00", "00:00")),
        ("--start-time=10pm", (None, "22:00", "00:00")),
        ("--start-time=12am --end-time=12pm", (None, "00:00", "12:00")),
        ("--start-time=22 --end-time=6", (None, "22:00", "06:00")),
        ("--start-time=22 --end-time=0 --reboot-days=fr,sa", (["Fri", "Sat"], "22:00", "00:00")),
        ("--start-time=22 --end-time=6 --reboot-days=sa", (["Sat"], "00:00", "06:00")),
        ("--start-time=21 --end-time=3 --reboot-days=1,2,3", (["Mon", "Tue"], "21:00", "03:00")),
    ],
)
async def test_days_without_times_and_windows_over_midnight(args, expected):
    window = (await migrate(kured(*args.split()))).spec["window"]
    assert (window.get("days"), window["start"], window["end"]) == expected


CLOCK = st.integers(0, 86399) | st.sampled_from([0, 1, 59, 60, 86340, 86341, 86399])


@given(st.sets(st.integers(0, 6), min_size=1), CLOCK, CLOCK, st.integers(0, 6), CLOCK)
def test_the_window_is_never_open_when_kured_s_is_closed(days, first, last, day, second):
    args = [f"--reboot-days={number}" for number in days]
    args += [f"--start-time={timedelta(seconds=first)}", f"--end-time={timedelta(seconds=last)}"]
    values, _ = translate(decode(kured(*args), "a test"), Environment())
    spec = values["reboots"].get("spec", {})
    assume(not spec.get("suspend"))
    moment = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=day, seconds=second)  # A Sunday.
    ours = (
        "window" not in spec or msgspec.convert(spec["window"], Window).next_open(moment) == moment
    )
    inside = first <= second <= last if first <= last else not last < second < first
    theirs = day in days and inside
    assert theirs or not ours
    if first < last and first + 60 <= second <= last - 60:
        assert ours == theirs


@pytest.mark.parametrize(
    ("daemon_set", "path"),
    [
        (kured(), "/var/run/reboot-required"),
        (kured("--reboot-sentinel=/sentinel//a/needed", **MOUNTED), "/var/run/a/needed"),
        (kured("--reboot-sentinel=/sentinels/needed", **MOUNTED), "/sentinels/needed"),
        (kured("--reboot-sentinel-command=test -f /sentinel/x", **MOUNTED), "/sentinel/x"),
        (
            kured(
                "--reboot-sentinel=/host/run/needed",
                mounts=[
                    {"name": "root", "mountPath": "/host/run/", "subPath": "var/lib"},
                    {"name": "root", "mountPath": "/host"},
                ],
                volumes=[{"name": "root", "hostPath": {"path": "/"}}],
            ),
            "/var/lib/needed",
        ),
    ],
)
async def test_the_sentinel_is_a_path_on_the_host(daemon_set, path):
    assert (await migrate(daemon_set)).values["node-refresh"]["reporter"]["sentinel"] == path


@pytest.mark.parametrize(
    ("daemon_set", "command"),
    [
        (kured("--reboot-command=/bin/systemctl reboot"), None),
        (kured("--reboot-method=signal", "--reboot-command=/unused"), None),
        (kured("--reboot-command", "sh -c 'sync; reboot'"), ["sh", "-c", "sync; reboot"]),
        (kured("--reboot-delay=1m30s"), ["/bin/sh", "-c", "sleep 90 && exec systemctl reboot"]),
        (
            kured("--reboot-command=reboot", env=variables(PATH="/opt/bin")),
            ["/usr/bin/env", "PATH=/opt/bin", "reboot"],
        ),
    ],
)
async def test_the_reboot_command_carries_over(daemon_set, command):
    assert (await migrate(daemon_set)).values["reboots"].get("command") == command


@pytest.mark.parametrize(
    ("args", "blocking"),
    [
        ([], {"Watchdog", "DiskFull", "Disk2"}),
        (["--alert-filter-regexp=^Watchdog$|Full"], {"Disk2"}),
        ([r"--alert-filter-regexp=k\d", "--alert-filter-match-only"], {"Disk2"}),
        (["--alert-filter-regexp=Disk", "--alert-filter-match-only=false"], {"Watchdog"}),
        (["--alert-firing-only", "false"], {"Watchdog", "Disk2"}),
    ],
)
async def test_the_same_alerts_hold_a_reboot_back(args, blocking):
    result = await migrate(kured("--prometheus-url=http://prom:9090/a", *args))
    assert result.values["node-refresh"]["config"]["prometheusUrl"] == (
        "http://prom.default.svc:9090/a"
    )
    (check,) = result.spec["healthChecks"]
    matchers = re.findall(r'(\w+)(=~|!~|=)("(?:\\.|[^"])*")', check["promql"])
    alerts = dict.fromkeys(["Watchdog", "Disk2", "NodekeeperRebootOverdue"], "firing")
    alerts["DiskFull"] = "pending"

    def matches(**labels):
        return all(
            bool(re.fullmatch(json.loads(text), labels[label])) != (operator == "!~")
            for label, operator, text in matchers
        )

    assert {name for name in alerts if matches(alertname=name, alertstate=alerts[name])} == blocking


@pytest.mark.parametrize(
    ("daemon_set", "setting"),
    [
        (kured("--start-time=3", "--end-time=3"), "--reboot-days, --start-time, --end-time"),
        (kured(env=[from_secret("KURED_START_TIME")]), "--start-time"),
        (kured("--end-time=$(END)", env=[from_secret("END")]), "--end-time"),
        (kured(env_from=[{"secretRef": {"name": "all"}}]), "the Secret all"),
        (kured(env_from=[{"configMapRef": {"name": "gone"}}]), "the ConfigMap gone"),
        (
            kured("--blocking-pod-selector=a=1", "--blocking-pod-selector=b"),
            "--blocking-pod-selector",
        ),
        (
            kured("--reboot-sentinel-command=sh -c '! needs-restarting -r'"),
            "--reboot-sentinel-command",
        ),
        (kured(affinity=affinity([among("a", "1")], [among("b", "2")])), "affinity"),
        (kured(f"--from-a-fork={SECRET}"), "--from-a-fork"),
        (kured(f"--prometheus-url=https://me:{SECRET}@prom.example.com"), "--prometheus-url"),
        (kured(f"--reboot-command=bmc reset --password {SECRET}"), "--reboot-command"),
    ],
)
async def test_what_cannot_be_carried_over_safely_suspends_the_reboots(daemon_set, setting):
    result = await migrate(daemon_set)
    assert [name for name, kind in result.notes.items() if kind == "Suspends"] == [setting]
    assert result.spec["suspend"] is True
    assert SECRET not in result.text


@pytest.mark.parametrize(
    "daemon_set",
    [
        kured(f"--notify-url=discord://{SECRET}@1"),
        kured("--notify-url", f"{SECRET}://{SECRET}"),
        kured(f"--slack-hook-url=https://chat.example.com/{SECRET}", f"--slack-channel={SECRET}"),
        kured(env=variables(KURED_NOTIFY_URL=f"'telegram://{SECRET}@telegram'")),
        kured("--notify-url=$(URL)", env=[from_secret("URL")]),
    ],
)
async def test_a_url_for_messages_is_left_to_its_owner_and_stops_nothing(daemon_set):
    result = await migrate(daemon_set)
    assert SECRET not in result.text
    assert list(result.notes.values()).count("ToDo") == 1
    assert not result.spec


@pytest.mark.filterwarnings("ignore:.imghdr. is deprecated:DeprecationWarning")
def test_each_rewritten_url_is_one_that_we_take():
    for _, ours in kured_notes.URL_FORMS.values():
        token = "123456789:abcdef" if ours.startswith("tgram") else "abcdef"
        url = ours.replace("TOKEN", token).replace("HOST", "chat.invalid")
        assert open_chat(url.replace("ID", "123").replace("CHAT", "1"), "slack")


@pytest.mark.parametrize(
    ("daemon_set", "named"),
    [
        (kured("--reboot-days=someday"), "--reboot-days"),
        (kured("--start-time", f"--notify-url=discord://{SECRET}@1"), "--start-time"),
        (kured("--end-time=4", "--time-zone=Mars/Olympus"), "--time-zone"),
        (kured("--drain-timeout=soon"), "--drain-timeout"),
        (kured(f"--notify-url {SECRET}"), "arguments"),
        (kured("--concurrency", 2), r"args\[1\]"),
        (objects.daemon_set("other"), "no DaemonSet of kured"),
    ],
)
async def test_bad_input_is_named_but_not_quoted(daemon_set, named):
    with pytest.raises(NodekeeperError, match=named) as failure:
        await migrate(daemon_set)
    assert SECRET not in str(failure.value)


async def test_the_cluster_and_a_file_give_the_same_values_and_the_chart_takes_them(
    sandbox, nodekeeper
):
    settings = objects.manifest("v1", "ConfigMap", "kured", data={"TIME_ZONE": "Asia/Tokyo"})
    tolerations = [{"key": "gpu", "operator": "Exists"}]
    daemon_set = kured(
        *("--reboot-sentinel=/sentinel/needed", "--reboot-command=/bin/echo y", "--force-reboot"),
        *("--reboot-days=sa", "--end-time=10pm", "--concurrency=2", "--lock-release-delay=1m"),
        *("--blocking-pod-selector=app=a", "--blocking-pod-selector=app=b", "--drain-timeout=5m"),
        "--pre-reboot-node-labels=node.kubernetes.io/exclude-from-external-load-balancers=true",
        "--drain-delay=30s",
        f"--notify-url=discord://{SECRET}@1",
        env_from=[{"prefix": "KURED_", "configMapRef": {"name": "kured"}}],
        nodeSelector={"patch": "y", "size": "1e3"},
        tolerations=tolerations,
        **MOUNTED,
    )
    for manifest in (settings, daemon_set, kured(name="second")):
        await sandbox.apply(manifest)
    assert "default/second" in (await nodekeeper("migrate", "kured", status=2)).stderr
    live = await nodekeeper("migrate", "kured", "default/kured")
    nodekeeper.env["KUBECONFIG"] = "/nonexistent"
    file = json.dumps([settings, daemon_set])
    assert (await nodekeeper("migrate", "kured", "-f", "-", stdin=file)).stdout == live.stdout
    assert SECRET not in live.stdout + live.stderr
    assert "--force-reboot" in live.stderr

    values = sandbox.plane.folder / "from-kured.yaml"
    values.write_text(live.stdout)
    manifests = await chart.render(sandbox.plane.binaries, {}, f"--values={values}")
    deployments = [each["metadata"]["name"] for each in manifests if each["kind"] == "Deployment"]
    assert deployments == ["node-refresh"]
    reporter = chart.find(manifests, "DaemonSet", "node-refresh-reporter")["spec"]["template"][
        "spec"
    ]
    assert reporter["tolerations"] == tolerations
    assert "--sentinel=/var/run/needed" in reporter["containers"][0]["command"]
    (job,) = chart.find(manifests, "PodTemplate", "reboot")["template"]["spec"]["containers"]
    assert job["command"][-2:] == ["/bin/echo", "y"]

    spec = (await sandbox.apply(chart.find(manifests, "NodeRefresh", "reboots")))["spec"]
    assert spec["targetNodeLabels"] == {"kubernetes.io/os": "linux", "patch": "y", "size": "1e3"}
    assert (spec["maxUnavailable"], spec["nodeCooldownSeconds"], spec["suspend"]) == (2, 60, False)
    assert (spec["window"]["end"], spec["window"]["timeZone"]) == ("22:00", "Asia/Tokyo")
    drain = {"timeoutSeconds": 330, "leaveLoadBalancersSeconds": 30, "waitForPods": "app in (a,b)"}
    assert spec["drain"].items() >= drain.items()


async def with_affinity_and_alerts():
    worker = {"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}
    terms = affinity([worker, among("pool", "a")], [among("pool", "b"), worker])
    return await migrate(kured("--prometheus-url=http://prometheus.monitoring", affinity=terms))


async def test_node_affinity_is_one_selector_and_alerts_are_asked_once():
    spec = (await with_affinity_and_alerts()).spec
    assert spec["targetNodeSelector"] == "!node-role.kubernetes.io/control-plane,pool in (a,b)"
    assert spec["healthChecks"][0]["onlyBeforeDrain"]


async def test_the_chart_takes_the_selector_and_the_health_check():
    result = await with_affinity_and_alerts()
    manifests = await chart.render(await binaries.kubernetes(), result.values)
    assert chart.find(manifests, "NodeRefresh", "reboots")["spec"].items() >= result.spec.items()
