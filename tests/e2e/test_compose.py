"""The five images beside a containerised control plane: each tells its story from the demo."""

import asyncio
import json
import shutil
import subprocess

import pytest
from testcontainers.compose import DockerCompose

from nodekeeper_cli.stories import STORIES, Stage
from nodekeeper_common import SERVICES
from nodekeeper_common.api.client import connect
from nodekeeper_sandbox import binaries, chart
from nodekeeper_sandbox.admin import Admin
from nodekeeper_sandbox.kubelets import Kubelets
from nodekeeper_sandbox.sandbox import IMAGE_ENV
from tests.e2e.cluster import REGISTRY, ROOT, TAG, sh

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "helm")


async def build_control_plane(context):
    programs = await binaries.kubernetes()
    prefix = context / "cache/nodekeeper" / programs.parent.name
    (prefix / "bin").mkdir(parents=True)
    (prefix / "installed").touch()
    for name in PROGRAMS:
        shutil.copy2(programs / name, prefix / "bin")
    for package in ("common/nodekeeper_common", "sandbox/nodekeeper_sandbox"):
        shutil.copytree(ROOT / "libs" / package, context / "app" / package.partition("/")[2])
    shutil.copytree(chart.PATH, context / "app/nodekeeper_sandbox/helm")
    shutil.copy(ROOT / "tests/e2e/control_plane/serve.py", context / "app")
    shutil.copy(ROOT / "tests/e2e/control_plane/Dockerfile", context)
    await sh("docker", "build", "-q", "--target=base", "-t", "localhost/nodekeeper/base:test", ".")
    await sh("docker", "build", "-q", "-t", "localhost/nodekeeper/control-plane:test", context)
    shutil.rmtree(context)


@pytest.fixture(scope="module")
async def stage(tmp_path_factory):
    await build_control_plane(tmp_path_factory.mktemp("control-plane"))
    compose = DockerCompose(ROOT, compose_file_name="docker-compose.test.yml", wait=True)
    compose.stop()  # Whatever a killed run left.
    try:
        await asyncio.to_thread(compose.start)
        config = json.loads(
            compose.exec_in_container(["cat", "/accounts/admin"], "control-plane")[0]
        )
        port = compose.get_service_port("control-plane", 6443)
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        kubeconfig = tmp_path_factory.mktemp("compose") / "kubeconfig"
        kubeconfig.write_text(json.dumps(config))
        async with connect("e2e", str(kubeconfig)) as client:
            kubelets = Kubelets(client)
            running = asyncio.create_task(kubelets.run())
            yield Stage(Admin(client), kubelets, print)
            running.cancel()
            await asyncio.wait([running])
    except subprocess.CalledProcessError:
        print(*compose.get_logs())  # They go with the containers, and say why one stopped.
        raise
    finally:
        compose.stop()


@pytest.mark.parametrize("service", SERVICES)
async def test_an_image_does_its_job(stage, service):
    await STORIES[service][1](stage)


@pytest.mark.parametrize("service", SERVICES)
async def test_an_image_holds_only_its_own_service(service):
    image = f"{REGISTRY}/{service}:{TAG}"
    packages = await sh("docker", "run", "--rm", "--network=none", "--entrypoint=ls", image, "/app")
    assert set(packages.split()) == {"nodekeeper_common", service.replace("-", "_")}


async def test_an_image_has_the_settings_under_which_the_sandbox_measures():
    image = f"{REGISTRY}/{SERVICES[0]}:{TAG}"
    env = await sh("docker", "run", "--rm", "--network=none", "--entrypoint=env", image)
    assert {f"{name}={value}" for name, value in IMAGE_ENV.items()} <= set(env.splitlines())


@pytest.mark.parametrize("service", SERVICES)
async def test_an_image_runs_under_a_uid_that_it_has_never_heard_of(service):
    """As on OpenShift. Without a cluster it gets as far as saying that it has none."""
    flags = ("--rm", "--network=none", "--read-only", "--user=1000680000:0")
    run = ("docker", "run", *flags, "--entrypoint=sh", f"{REGISTRY}/{service}:{TAG}")
    assert "cannot use kubeconfig" in await sh(*run, "-c", "entrypoint 2>&1", check=False)
