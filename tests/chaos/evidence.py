"""Keeps what a failed run leaves, because its sandbox is about to be deleted."""

import shutil
from pathlib import Path

_KINDS = (
    "nodes,pods,poddisruptionbudgets,noderefreshes,nodemaintenances,myapps,deployments,jobs,"
    "configmaps,leases,volumeattachments,events"
)


async def keep_evidence(sandbox, name):
    state = await sandbox.kubectl("get", _KINDS, "--all-namespaces", "--output=yaml")
    _store(sandbox, state.stdout, Path(f"build/chaos/{name}"))


def _store(sandbox, state, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "state.yaml").write_text(state)
    for file in sandbox.plane.folder.glob("*.log"):
        shutil.copy(file, folder)
    print(f"  the logs are in {folder}")
