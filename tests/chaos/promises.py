"""What node-refresh promises about the work on a node, judged at each write of a timeline."""

from collections import Counter

from node_refresh.api.maintenance_status import Result, Step
from node_refresh.api.mark import mark_of
from tests.chaos import patches, repairs

_BEFORE_THE_CORDON = {Step.PENDING, Step.ADMITTED}


def _is_drained(record):
    return bool(record) and record.status.condition("Drained").status == "True"


def _has_cordoned(record):
    """One that is deleted while it is pending passes through its last step without a cordon."""
    if record.step is Step.RECOVERING:
        return record.status.cordon_time is not None
    return not record.finished and record.step not in _BEFORE_THE_CORDON


def _pool_of(name):
    return next((it for it in (patches.POOL, repairs.POOL) if name in it), ())


class Promises:
    def __init__(self, timeline, *, lag=0):
        self.violations = []
        self.seen = Counter()
        """Evidence that each check had something to judge."""
        self._job_pods = {}
        """By the name of its Job, each pod as it was last seen."""
        self._failed, self._rebooted, self._blurred = set(), set(), set()
        """The Jobs that failed, that a reboot followed, and whose pod a watch lost sight of."""
        self._failures_at_admission = {}
        self._just_bound = {}
        """For each cordoned node, the pods bound to it since its records were last written."""
        self._missed_by_drain = set()
        """The pods that were bound just before a record's `Drained` turned true."""
        for self._cluster, kind, old, new in timeline.replay(lag=lag):
            self.seen["writes judged" if self._cluster.exact else "writes not judged"] += 1
            if not self._cluster.exact:
                pods = self._cluster.pods.values()
                self._blurred.update(it.labels.get("job-name") for it in pods)
            if judge := getattr(self, f"_on_{kind}", None):
                judge(old, new)

    def _require(self, what, holds, violation):
        if self._cluster.exact:
            self.seen[what] += 1
            if not holds and violation not in self.violations:
                self.violations.append(violation)

    def _jobs_on(self, node):
        return [it.name for it in self._cluster.pods_on(node) if it.owner_kind == "Job"]

    def _on_pods(self, old, new):
        node = self._cluster.nodes.get(new.node) if new else None
        if node and node.cordoned and not (old and old.node):
            self._just_bound.setdefault(new.node, set()).add(new.uid)
        if new and new.owner_kind == "Job":
            self._job_pods[job := new.labels["job-name"]] = new
            if new.phase == "Failed" and not new.terminating:
                self._failed.add(job)
            if not old:
                message = f"a Job began on an open node: {job}"
                self._require("Jobs begun", node and node.cordoned, message)
                beside = self._cluster.pods_on(new.node)
                late = [it.name for it in beside if it.uid in self._missed_by_drain]
                self._require("Jobs after a drain", not late, f"a Job began beside {late}: {job}")
        # Whoever evicts a pod knows of it, and so must first have taken `Drained` back.
        elif old and new and new.terminating > old.terminating and new.owner_kind == "StatefulSet":
            for record in self._cluster.records_on(new.node):
                if record.is_open_hold and new.key not in record.status.pods_left:
                    message = f"Drained stayed true under a pod: {record.name}, {new.name}"
                    self._require("pods on held nodes", not _is_drained(record), message)

    def _on_nodes(self, old, new):
        if not new:
            return
        if not old or old.boot_id != new.boot_id:
            self._rebooted.update(
                job
                for job, pod in self._job_pods.items()
                if pod.node == new.name
                if pod.phase == "Succeeded"
                or (pod.phase == "Running" and pod.key in self._cluster.pods)
            )
        before, after = mark_of(old) if old else None, mark_of(new)
        if after and not before and (record := self._cluster.records.get(after.maintenance)):
            if record.step is Step.ADMITTED:
                self._check_budget(record)
        elif before and before.maintenance != (after and after.maintenance):
            self._check_release(new, self._cluster.records.get(before.maintenance))

    def _check_release(self, node, record):
        jobs = self._jobs_on(node.name)
        message = f"a node was left open under its Job: {jobs}"
        self._require("nodes given back", node.cordoned or not jobs, message)
        # A hold with a phase is one that the controller has seen.
        holds = [it for it in self._cluster.records_on(node.name) if it.is_open_hold]
        if record and record.status.runs and any(it.status.phase for it in holds):
            message = f"a node was uncordoned between an action and a hold: {node.name}"
            self._require("handovers", node.cordoned, message)

    def _check_budget(self, record):
        """Its node is being cordoned for it."""
        name, pool = record.node_name, _pool_of(record.node_name)
        others = [
            it
            for it in self._cluster.records_on(*pool)
            if it.node_name != name and _has_cordoned(it)
        ]
        if pool is patches.POOL:
            out = sorted({name, patches.LEAVING, *(it.node_name for it in others)})
            what = "cordons by hand" if record.by_hand else "routine cordons"
            message = f"a pool's one budget was overdrawn: {out}"
            self._require(what, len(out) <= patches.BUDGET, message)
            # A failure that is stored after the admission may come too late to stop the cordon.
            known = self._failures_at_admission.get(record.uid, ())
            failed = [it.name for it in others if it.failure and it.uid in known]
            message = f"a node was taken past a failure: {record.name}, past {failed}"
            self._require("cordons judged for failures", not failed, message)
        elif pool:
            # A failure uses no budget here. If a person uncordons its node while this one is being
            # admitted, that puts one more node in service, whichever write is stored first.
            busy = (it for it in (record, *others) if it.result is not Result.FAILED)
            work = {it.node_name: it.cause for it in busy}
            routine = sorted(node for node, cause in work.items() if cause != "conditions")
            message = f"too many repairs at once: {sorted(work)}"
            self._require("repair cordons", len(work) <= repairs.BUDGET, message)
            if name in routine:
                message = f"a sick node's share was used: {routine}"
                self._require("shares", len(routine) < repairs.BUDGET, message)

    def _on_records(self, old, new):
        cluster = self._cluster
        if new and new.step is Step.ADMITTED and not (old and old.step is Step.ADMITTED):
            failed = {it.uid for it in cluster.records.values() if it.failure}
            self._failures_at_admission[new.uid] = failed if cluster.exact else ()
        if old and old.has_node and not (new and new.has_node):
            self._check_end(new or old)
        if not new:
            return
        if new.result is Result.SUCCEEDED and not (old and old.result is Result.SUCCEEDED):
            self._check_evidence(new)
        if new.step is Step.FAILED and not (old and old.step is Step.FAILED):
            self.seen["failures"] += 1
        just_bound = self._just_bound.pop(new.node_name, set())
        if _is_drained(new) and not _is_drained(old):
            self._check_drained(new, just_bound)

    def _check_end(self, record):
        """Only a person may give up a Node that has vanished under its Job."""
        name = record.node_name
        if record.deleting and name not in self._cluster.nodes:
            return
        jobs = [] if record.is_hold else self._jobs_on(name)
        self._require("ends", not jobs, f"work ended under its Job: {record.name}, {jobs}")

    def _check_evidence(self, record):
        if not (record.status.runs and (run := record.status.runs[-1]).job):
            return
        job, pod = run.job.name, self._job_pods.get(run.job.name)
        done = job in self._rebooted if run.action.expect_reboot else pod.phase == "Succeeded"
        holds = (done or job in self._blurred) and job not in self._failed
        holds = holds and record.node_name in self._cluster.nodes
        self._require("successes", holds, f"success without evidence: {record.name}, {job}")

    def _check_drained(self, record, just_bound):
        """The scheduler can bind a pod between the last read and this write. No Job may follow."""
        name, cluster = record.node_name, self._cluster
        found = [
            it
            for it in cluster.pods_on(name)
            if it.owner_kind not in {"DaemonSet", "Job"} and it.key not in record.status.pods_left
        ]
        self._missed_by_drain.update(it.uid for it in found if it.uid in just_bound)
        pods = [it.name for it in found if it.uid not in just_bound]
        attachments = () if "attachments" in cluster.unsure else cluster.attachments.values()
        volumes = [it.volume for it in attachments if it.node == name]
        message = f"Drained turned true too soon: {record.name}, with {pods + volumes}"
        self._require("drains", not (pods or volumes), message)

    def _on_refreshes(self, old, new):
        if not (old and new and new.name == patches.NAME and old.status != new.status):
            return
        unpatched = []
        for node in filter(None, map(self._cluster.nodes.get, patches.POOL)):
            records = self._cluster.records_on(node.name)
            ended = [it for it in records if it.status.runs and it.result]
            last = max(ended, key=lambda it: it.order, default=None)
            if last and last.result is not Result.SUCCEEDED and last.status.node_uid == node.uid:
                unpatched.append(node.name)
        if unpatched and "refreshes" not in self._cluster.unsure:
            holds = new.status.condition("UpToDate").status != "True"
            self._require("reports of failures", holds, f"UpToDate beside a failure: {unpatched}")
