"""Turns kured's DaemonSet into chart values, without any I/O."""

import json
import posixpath
import re
import shlex
from pathlib import PurePosixPath

from nodekeeper_cli.environment import Environment
from nodekeeper_cli.migrate import kured_notes
from nodekeeper_cli.migrate.daemon_set import DaemonSet
from nodekeeper_cli.migrate.kured_flags import Flags, invalid
from nodekeeper_cli.migrate.kured_window import window_of
from nodekeeper_cli.migrate.notes import Kind, NotCarriedError, Note
from nodekeeper_cli.migrate.selectors import any_of
from nodekeeper_common import SERVICES
from nodekeeper_common.api.labels import Selector
from nodekeeper_common.api.objects import Json
from nodekeeper_common.service import setting_types

_USUAL_SENTINEL = "/var/run/reboot-required"
_USUAL_COMMAND = "/bin/systemctl reboot"
# SIGRTMIN+5, which asks systemd to reboot.
_USUAL_SIGNAL = 39
# The defaults of the chart's NodeRefresh.
_DRAIN_SECONDS = _ACTION_SECONDS = 900
_OUT_OF_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
_FILE_TEST = re.compile(
    r"(?:/usr)?(?:/bin/)?(?:test -[ef]|\[ -[ef]|ls|stat|cat) (/[-\w./]+)(?: \])?"
)
_MAY_BE_SECRET = re.compile(
    r"(?i)://|token|secret|passw|bearer|authoriz|key|curl|wget|ipmi| -[Pp] ?\w|[\w+=-]{32}"
)


def translate(daemon_set: DaemonSet, env: Environment) -> tuple[Json, list[Note]]:
    return _Translation(daemon_set, env).run()


class _Translation:
    def __init__(self, daemon_set: DaemonSet, env: Environment) -> None:
        self.daemon_set, self.flags = daemon_set, Flags(daemon_set.container, env)
        self.values: Json = {"reboots": {"enabled": True}}
        self.notes = list(self.flags.notes)

    def run(self) -> tuple[Json, list[Note]]:
        steps = (
            self.nodes,
            self.window,
            self.pace,
            self.drain,
            self.blocking_pods,
            self.alerts,
            self.reboot_command,
            self.sentinel,
            self.messages,
            self.lock,
        )
        for step in steps:
            try:
                step()
            except NotCarriedError as cause:
                self.notes.append(cause.note)
        # Only envFrom can set a variable whose name we don't see.
        for source in self.flags.env.doubts if self.daemon_set.container.env_from else ():
            message = "It was not read, and may set any of kured's flags. Check which it does."
            self.notes.append(Note(Kind.SUSPENDS, source, message))
        self.notes += [*kured_notes.about_the_rest(self.flags), *kured_notes.ALWAYS]
        if any(note.kind is Kind.SUSPENDS for note in self.notes):
            self.set("reboots.spec.suspend", True)
        for service in SERVICES:
            if service != "node-refresh":
                self.set(f"{service}.enabled", False)
        return self.values, self.notes

    def set(self, path: str, value: object) -> None:
        *parents, key = path.split(".")
        place = self.values
        for parent in parents:
            place = place.setdefault(parent, {})
        place[key] = value

    def note(self, kind: Kind, setting: str, message: str) -> None:
        self.notes.append(Note(kind, setting, message))

    def nodes(self) -> None:
        pod = self.daemon_set.pod
        # A node is due only if the reporter runs there, so taints spare the same nodes as before.
        self.set("node-refresh.reporter.tolerations", list(pod.tolerations))
        if pod.node_selector:
            self.set("reboots.spec.targetNodeLabels", dict(pod.node_selector))
            self.set("node-refresh.reporter.nodeSelector", dict(pod.node_selector))
        if self.daemon_set.status.desired_number_scheduled == 1:
            self.note(
                Kind.TO_DO,
                "one node",
                "kured runs on one node. If the cluster has no other, its pods have nowhere to "
                "go, and it will wait. To reboot it with its pods in place, set "
                "reboots.spec.drain.evict to false.",
            )
        if pod.node_selector.get("kubernetes.io/os", "linux") != "linux":
            raise NotCarriedError("nodeSelector", "Only Linux nodes can be rebooted.")
        if terms := pod.required_terms:
            selector = any_of([term.match_expressions for term in terms])
            if not selector or any(term.match_fields for term in terms):
                raise NotCarriedError(
                    "affinity",
                    "No one label selector picks the same nodes. Give them a label, and name it "
                    "in reboots.spec.targetNodeLabels.",
                )
            self.set("reboots.spec.targetNodeSelector", selector)

    def window(self) -> None:
        self.flags.expect("reboot-days", "start-time", "end-time", "time-zone")
        mounts = {mount.mount_path for mount in self.daemon_set.container.volume_mounts}
        if window := window_of(self.flags, self.notes, has_hosts_zone="/etc/localtime" in mounts):
            self.set("reboots.spec.window", window)

    def pace(self) -> None:
        self.flags.expect("concurrency", "lock-release-delay")
        if (concurrency := self.flags.number("concurrency", 1)) > 1:
            self.set("reboots.spec.maxUnavailable", concurrency)
            self.note(Kind.DIFFERS, "--concurrency", "Nodes that are down count towards it too.")
        if delay := self.flags.seconds("lock-release-delay"):
            self.set("reboots.spec.nodeCooldownSeconds", delay)
        else:
            self.note(
                Kind.DIFFERS,
                "pace",
                "The next node waits for the moved workloads to be ready, and then for five "
                "minutes, which reboots.spec.nodeCooldownSeconds changes.",
            )

    def drain(self) -> None:
        flags = self.flags
        flags.expect("drain-timeout", "pre-reboot-node-labels", "drain-pod-selector")
        if not (timeout := flags.seconds("drain-timeout")):
            self.note(
                Kind.DIFFERS,
                "--drain-timeout",
                "kured's drain never times out. Here it is undone after 15 minutes, and tried "
                "again. reboots.spec.drain.timeoutSeconds changes that.",
            )
        labels = {label.partition("=")[0] for label in flags.items("pre-reboot-node-labels") or ()}
        if _OUT_OF_LOAD_BALANCERS in labels:
            # With 0, the label would not be set. Unlike kured's, our timeout includes this wait.
            wait = max(flags.seconds("drain-delay"), 1)
            self.set("reboots.spec.drain.leaveLoadBalancersSeconds", wait)
            timeout = (timeout or _DRAIN_SECONDS) + wait
        if timeout:
            self.set("reboots.spec.drain.timeoutSeconds", timeout)
        if labels - {_OUT_OF_LOAD_BALANCERS}:
            message = "Only the label that keeps load balancers away is set before a reboot."
            self.note(Kind.NO_EQUIVALENT, "--pre-reboot-node-labels", message)
        if flags.is_set("drain-pod-selector"):
            message = "All pods are evicted, not only those that it selects."
            self.note(Kind.NO_EQUIVALENT, "--drain-pod-selector", message)

    def blocking_pods(self) -> None:
        name = "blocking-pod-selector"
        try:
            selectors = [Selector.parse(text).match_expressions for text in self.flags.all(name)]
        except ValueError:
            raise invalid(name, "a label selector, such as app=backup") from None
        if not selectors:
            return
        instead = "give those pods the annotation nodekeeper.io/do-not-disrupt=true"
        if not (selector := any_of(selectors)):
            raise NotCarriedError(
                f"--{name}", f"No one selector picks the same pods, so {instead}."
            )
        self.set("reboots.spec.drain.waitForPods", selector)
        self.note(
            Kind.DIFFERS,
            f"--{name}",
            "The node is cordoned first, and then waits for these pods until its drain times out. "
            f"To keep it from being cordoned, {instead}.",
        )

    def alerts(self) -> None:
        flags = self.flags
        flags.expect("alert-filter-regexp", "alert-filter-match-only", "alert-firing-only")
        if not flags.is_set("prometheus-url"):
            return
        # Our own alert about an overdue reboot would otherwise hold that reboot back for good.
        matchers = ['alertname!~"Nodekeeper.*"']
        for pattern in flags.all("alert-filter-regexp"):
            # kured looks for the pattern anywhere in the name, and PromQL matches the whole name.
            operator = "=~" if flags.switch("alert-filter-match-only") else "!~"
            quoted = json.dumps(f".*(?:{pattern}).*", ensure_ascii=False)
            matchers.insert(0, f"alertname{operator}{quoted}")
        if flags.switch("alert-firing-only"):
            matchers.append('alertstate="firing"')
        query = f"ALERTS{{{','.join(matchers)}}}"
        # kured doesn't ask again after the drain, which may itself cause alerts.
        check = {"name": "alerts", "promql": query, "onlyBeforeDrain": True}
        self.set("reboots.spec.healthChecks", [check])
        url = flags.peek("prometheus-url")
        if url is None or re.search("[@?#]", url):
            raise NotCarriedError(
                "--prometheus-url",
                "It may hold a secret, so it is not in the values. Set "
                "node-refresh.config.prometheusUrl, without a user or password. A token goes in "
                "the Secret that node-refresh.prometheus.secretName names.",
            )
        try:
            self.set("node-refresh.config.prometheusUrl", self._from_any_namespace(url))
        except ValueError:
            raise invalid("prometheus-url", "a URL such as http://prometheus:9090") from None

    def _from_any_namespace(self, url: str) -> str:
        """A host name without a dot is a Service in kured's namespace, which won't be ours."""
        if not (short := re.match(r"\w+://[-\w]+(?=[:/]|$)", setting_types.URL.parse(url))):
            return url
        if not (namespace := self.daemon_set.metadata.namespace or self.flags.text("ds-namespace")):
            raise NotCarriedError(
                "--prometheus-url",
                "It names a Service in kured's namespace, which the file doesn't give. Set "
                "node-refresh.config.prometheusUrl, with that namespace after the Service's name.",
            )
        return f"{short[0]}.{namespace}.svc{url[short.end() :]}"

    def reboot_command(self) -> None:
        flags = self.flags
        flags.expect("reboot-command", "reboot-signal", "reboot-delay")
        match flags.text("reboot-method", "command"):
            case "command":
                command = self._own_command()
            case "signal" if (
                signal := flags.number("reboot-signal", _USUAL_SIGNAL)
            ) != _USUAL_SIGNAL:
                command = ["/bin/sh", "-c", f"kill -{signal} 1"]
            case "signal":
                command = []
                message = (
                    "A privileged Job runs `systemctl reboot`, which does what the signal does."
                )
                self.note(Kind.DIFFERS, "--reboot-method", message)
            case _:
                raise invalid("reboot-method", "command or signal")
        if delay := flags.seconds("reboot-delay"):
            line = shlex.join(command or ["systemctl", "reboot"])
            command = ["/bin/sh", "-c", f"sleep {delay} && exec {line}"]
            self.set("reboots.spec.action.timeoutSeconds", _ACTION_SECONDS + delay)
        if command:
            self.set("reboots.command", command)

    def _own_command(self) -> list[str]:
        """Empty if the chart's default does the same."""
        if (line := self.flags.text("reboot-command", _USUAL_COMMAND)) == _USUAL_COMMAND:
            return []
        if _MAY_BE_SECRET.search(line):
            raise NotCarriedError(
                "--reboot-command",
                "It may hold a secret, so it is not in the values. Set reboots.command to a list "
                "of its words.",
            )
        try:
            program, *words = shlex.split(line)
        except ValueError:
            raise invalid("reboot-command", "a command whose quotes are closed") from None
        # On NixOS, for one, the program is found only through the PATH that kured was given.
        if not program.startswith("/") and (path := self.flags.env.values.get("PATH")):
            return ["/usr/bin/env", f"PATH={path}", program, *words]
        return [program, *words]

    def sentinel(self) -> None:
        self.flags.expect("reboot-sentinel")
        if not (command := self.flags.text("reboot-sentinel-command")):
            path = self._on_host(self.flags.text("reboot-sentinel", _USUAL_SENTINEL))
        elif file_test := _FILE_TEST.fullmatch(command.strip()):
            path = file_test[1]  # kured runs the command on the host.
        else:
            raise NotCarriedError(
                "--reboot-sentinel-command",
                f"No command is run to find a due node. Have a timer on each host create "
                f"{_USUAL_SENTINEL} when it succeeds, as docs/migration.md shows.",
            )
        self.set("node-refresh.reporter.sentinel", path)

    def _on_host(self, text: str) -> str:
        if not text.startswith("/"):
            raise invalid("reboot-sentinel", "a path that starts with /")
        path, container = PurePosixPath(posixpath.normpath(text)), self.daemon_set.container
        mounts = [each for each in container.volume_mounts if path.is_relative_to(each.mount_path)]
        if not mounts:
            # Earlier releases look on the host.
            if (container.version or (0, 0)) >= (1, 15):
                self.note(
                    Kind.DIFFERS,
                    "--reboot-sentinel",
                    "No volume gives kured this path, so it has probably rebooted nothing. Here "
                    "the host's file counts, so many nodes may be due at once.",
                )
            return str(path)
        mount = max(mounts, key=lambda each: len(each.mount_path))
        volumes = {each.name: each.host_path for each in self.daemon_set.pod.volumes}
        if not (host := volumes.get(mount.name)):
            raise NotCarriedError(
                "--reboot-sentinel",
                "Its volume is not a hostPath. Have the file written on the host, and name it in "
                "node-refresh.reporter.sentinel.",
            )
        return str(PurePosixPath(host.path, mount.sub_path, path.relative_to(mount.mount_path)))

    def messages(self) -> None:
        if (style := self.flags.peek("log-format")) in {"text", "json"}:
            self.set("node-refresh.config.logFormat", style)
        if note := kured_notes.about_messages(self.flags):
            self.set("notify.everyNode", True)
            self.notes.append(note)

    def lock(self) -> None:
        key = self.flags.peek("lock-annotation") or "weave.works/kured-node-lock"
        if "nodeID" in self.daemon_set.metadata.annotations.get(key, ""):
            raise NotCarriedError(
                "kured's lock",
                "It is held: a node is being rebooted, or someone has stopped reboots by hand. "
                "Run this command again when it is free.",
            )
