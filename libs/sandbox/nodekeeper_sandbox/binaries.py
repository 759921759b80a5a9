"""Programs from conda-forge, installed once into the user's cache."""

import asyncio
import fcntl
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from nodekeeper_common.errors import NodekeeperError, UsageError

DEFAULT_VERSION = "1.34.3"


async def kubernetes() -> Path:
    """The folder that holds etcd, the control plane, kubectl and helm."""
    version = os.environ.get("NODEKEEPER_KUBERNETES_VERSION", "").strip().removeprefix("v")
    version = version or DEFAULT_VERSION
    if not re.fullmatch(r"1\.[0-9]+\.[0-9]+", version):
        raise UsageError(
            f"bad setting NODEKEEPER_KUBERNETES_VERSION={version!r}: "
            f"use a version such as {DEFAULT_VERSION}"
        )
    packages = [f"kubernetes-server=={version}", f"kubernetes-client=={version}"]
    return await install(f"kubernetes-{version}", *packages, "etcd", "kubernetes-helm")


async def install(name: str, *packages: str) -> Path:
    prefix = _cache() / name
    done = prefix / "installed"
    with (prefix.parent / f"{name}.lock").open("w") as lock:
        # Parallel test runs would otherwise install over each other.
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            await _download(prefix, packages)
            done.touch()
    return prefix / "bin"


def _cache() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nodekeeper"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as cause:
        raise UsageError(f"cannot create {folder}: {cause.strerror}; set XDG_CACHE_HOME") from None
    return folder


async def _download(prefix: Path, packages: tuple[str, ...]) -> None:
    import rattler  # It is imported here because it is large and needed only once.
    from rattler.exceptions import SolverError

    print(f"Installing {', '.join(packages)} from conda-forge, once", file=sys.stderr)
    try:
        found = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=found)
        await rattler.install(records, prefix, execute_link_scripts=False, show_progress=True)
    except SolverError:
        raise NodekeeperError(
            f"conda-forge has no build of {prefix.name} for {platform.system()} on "
            f"{platform.machine()}: pick another version, or use `tilt up` on a kind cluster"
        ) from None
    except Exception as cause:  # Its errors share no base class.
        reason = " ".join(str(cause).split())
        raise NodekeeperError(f"cannot download from conda-forge: {reason}") from None
