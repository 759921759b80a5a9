"""The chart that `make release` publishes, and what the command refuses before it pushes."""

import subprocess

import pytest
import yaml

from nodekeeper_common import SERVICES
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_sandbox import binaries
from tools import release

REGISTRY = "registry.example.com/nodekeeper"
DIGESTS = {service: f"sha256:{number:064}" for number, service in enumerate(SERVICES)}


async def test_the_released_chart_names_each_image_by_digest_unless_given_a_tag(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(await binaries.kubernetes()))
    archive = release.package_chart(tmp_path, REGISTRY, "1.2.3", DIGESTS)

    def images(*values):
        values += ("cleanup.hooks=always", "node-refresh.reporter.enabled=true")
        flags = ["--kube-version=1.34.0", *(f"--set={each}" for each in values)]
        text = subprocess.check_output(["helm", "template", archive, *flags], text=True)
        lines = (line for line in text.splitlines() if line.lstrip().startswith("image: "))
        return {yaml.safe_load(line)["image"] for line in lines}

    pinned = {f"{name}:1.2.3@{digest}" for name, digest in DIGESTS.items()}
    assert images() == {f"{REGISTRY}/{image}" for image in pinned}
    assert images("global.imageRegistry=mirror.test") == {f"mirror.test/{each}" for each in pinned}
    assert images("global.imageTag=own") == {f"{REGISTRY}/{name}:own" for name in SERVICES}
    assert images("oos-operator.image.tag=own") - images() == {f"{REGISTRY}/oos-operator:own"}


@pytest.mark.parametrize(
    ("registry", "version", "named"),
    [
        ("localhost/nodekeeper", "1.2.3", "REGISTRY"),
        (f"oci://{REGISTRY}", "1.2.3", "REGISTRY"),
        (f"{REGISTRY}/", "1.2.3", "REGISTRY"),
        (REGISTRY, "latest", "TAG"),
    ],
)
def test_a_release_that_would_stop_halfway_is_refused(tmp_path, registry, version, named):
    with pytest.raises(NodekeeperError, match=named):
        release.Release(registry, version, "", tmp_path).check()
