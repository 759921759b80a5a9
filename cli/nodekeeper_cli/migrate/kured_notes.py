"""What a migration says about kured's settings that give no value of their own."""

from collections.abc import Iterator

from nodekeeper_cli.migrate.kured_flags import Flags
from nodekeeper_cli.migrate.notes import Kind, Note

# They serve kured's lock and its own pods, so nothing is lost with them.
_NOT_NEEDED = {"ds-name", "ds-namespace", "lock-annotation", "node-id"}
_METRICS = "Metrics are on port 8080. Use node_refresh_nodes_due for kured_reboot_required."
_WORDING = "Messages have a fixed wording."
_DIFFERS = {
    "annotate-nodes": "A node in progress has the annotation nodekeeper.io/refreshing instead.",
    "lock-ttl": "Nothing expires. A node that is not back in 15 minutes stays cordoned, and stops "
    "the others. To go on without it, set reboots.spec.maxFailures.",
    "metrics-host": _METRICS,
    "metrics-port": _METRICS,
    "period": "The file is checked every second, so a reboot can start as soon as it appears.",
}
_NO_EQUIVALENT = {
    "drain-delay": "The drain starts at once. To leave load balancers first, set "
    "reboots.spec.drain.leaveLoadBalancersSeconds.",
    "drain-grace-period": "Each pod gets its own terminationGracePeriodSeconds.",
    "force-reboot": "A drain that times out is undone and tried again. The node is not rebooted.",
    "message-template-drain": _WORDING,
    "message-template-reboot": _WORDING,
    "message-template-uncordon": _WORDING,
    "post-reboot-node-labels": "No labels are set after a reboot.",
    "prefer-no-schedule-taint": "Nodes that wait for their reboot are not tainted.",
    "skip-wait-for-delete-timeout": "A pod that never ends holds the drain until that times out.",
    "slack-channel": "Messages go to the webhook's own channel.",
    "slack-username": "Messages are posted under the webhook's own name.",
}
# With these values, kured does what Nodekeeper does.
_OFF = {"", "0", "0s", "-1", "false"}

ALWAYS = (
    Note(
        Kind.DIFFERS,
        "drain",
        "kured evicts bare pods, StatefulSets' pods whose data is in an emptyDir, and Jobs on "
        "their last try. Here each of them holds its node back. To allow it, set evictBarePods, "
        "evictEmptyDir or evictJobs to true under reboots.spec.drain.",
    ),
    Note(
        Kind.DIFFERS,
        "room",
        "A node also waits if a workload's last ready pod has no place on another node. To reboot "
        "it all the same, set reboots.spec.drain.requireRoom to None.",
    ),
)

# kured's form and ours, by the scheme of kured's URL.
URL_FORMS = {
    "discord": ("discord://TOKEN@ID", "discord://ID/TOKEN"),
    "generic": ("generic://HOST/PATH", "https://HOST/PATH"),
    "googlechat": (
        "googlechat://chat.googleapis.com/v1/spaces/SPACE/messages?key=KEY&token=TOKEN",
        "gchat://SPACE/KEY/TOKEN",
    ),
    "gotify": ("gotify://HOST/TOKEN", "gotifys://HOST/TOKEN"),
    "mattermost": ("mattermost://HOST/TOKEN", "https://HOST/hooks/TOKEN"),
    "ntfy": ("ntfy://HOST/TOPIC", "ntfys://HOST/TOPIC"),
    "pushover": ("pushover://shoutrrr:TOKEN@USER", "pover://USER@TOKEN"),
    "slack": (
        "slack://A/B/C or slack://hook:A-B-C@webhook",
        "https://hooks.slack.com/services/A/B/C",
    ),
    "telegram": ("telegram://TOKEN@telegram?chats=CHAT", "tgram://TOKEN/CHAT"),
}


def about_messages(flags: Flags) -> Note | None:
    """Only the form of the URL is named, since all of it may be secret."""
    given = [name for name in ("notify-url", "slack-hook-url") if flags.is_set(name)]
    if not given:
        return None
    url = (flags.peek(given[0]) or "").strip("\"'")
    if given[0] == "slack-hook-url":
        how = "The URL works as it is."
    elif forms := URL_FORMS.get(url.partition(":")[0].partition("+")[0].lower()):
        how = "Rewrite {} as {}.".format(*forms)
    else:
        how = "Rewrite it as docs/migration.md shows, since kured's form is not Apprise's."
    message = (
        f"The URL is secret, so it is not in the values. {how} Put it in a Secret in Nodekeeper's "
        "namespace, under the key url, and set notify.secretName to that Secret's name."
    )
    return Note(Kind.TO_DO, f"--{given[0]}", message)


def about_the_rest(flags: Flags) -> Iterator[Note]:
    for name in flags.unasked():
        value = flags.peek(name)
        if name in _NOT_NEEDED or value in _OFF or (name, value) == ("metrics-port", "8080"):
            continue
        if name in _DIFFERS:
            yield Note(Kind.DIFFERS, f"--{name}", _DIFFERS[name])
        elif name in _NO_EQUIVALENT:
            yield Note(Kind.NO_EQUIVALENT, f"--{name}", _NO_EQUIVALENT[name])
        else:
            message = "This command doesn't know it. Check that it holds no reboot back."
            yield Note(Kind.SUSPENDS, f"--{name}", message)
