"""Publishes a release whose images are pushed: their SBOMs and signatures, and then the chart.

`make release` runs it. With --check it only looks for what would stop it halfway.
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import yaml

from nodekeeper_common import SERVICES
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_sandbox import binaries

CHART = Path(__file__).parents[1] / "helm/nodekeeper"
SPDX = "application/spdx+json"
# cosign must be 3, since the flags below and the signatures' format changed with it.
_PACKAGES = {
    "cosign": "cosign=3",
    "helm": "kubernetes-helm",
    "oras": "oras=1",
    "syft": "syft=1",
}
# The key is the only thing to trust, and a public log would publish a private registry's names.
_WITH_KEY_ALONE = ("--yes", "--use-signing-config=false", "--tlog-upload=false")


@cache
def _program(name: str) -> str:
    if found := shutil.which(name):
        return found
    return str(asyncio.run(binaries.install(name, _PACKAGES[name])) / name)


def run(name: str, *arguments: str, folder: Path | None = None) -> str:
    env = {**os.environ, "SYFT_CHECK_FOR_APP_UPDATE": "false"}
    command = [_program(name), *arguments]
    # Standard error stays on the terminal, where cosign may ask for the key's password.
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=env, cwd=folder)
    if done.returncode:
        raise NodekeeperError(f"{name} {arguments[0]} failed")
    return done.stdout.strip()


@dataclass(frozen=True)
class Release:
    registry: str
    version: str
    key: str
    folder: Path

    def check(self) -> None:
        if not re.fullmatch(r"[-\w]+[.:][-\w.:]+(/[-a-z0-9_.]+)*", self.registry):
            raise NodekeeperError("set REGISTRY, as in REGISTRY=registry.example.com/nodekeeper")
        if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+(-[-.A-Za-z0-9]+)?", self.version):
            raise NodekeeperError(
                "TAG is the chart's version too: use one like 1.2.3 or 1.2.3-rc.1"
            )
        for name in ("helm", "oras", "syft"):
            _program(name)
        if self.key:
            run("cosign", "public-key", "--key", self.key)

    @property
    def plain_http(self) -> list[str]:
        """Docker, syft and cosign take a registry on this machine to have no TLS."""
        local = re.match(r"(localhost|127\.0\.0\.1):", self.registry)
        return ["--plain-http"] if local else []

    def publish(self) -> None:
        # The chart goes last, so that nobody can install an image that is not signed yet.
        digests = {service: self._publish_image(service) for service in SERVICES}
        archive = package_chart(self.folder, self.registry, self.version, digests)
        run("helm", "push", *self.plain_http, str(archive), f"oci://{self.registry}/charts")
        chart = self._by_digest("charts/nodekeeper")
        sbom = self.folder / "chart.spdx.json"
        sbom.write_text(json.dumps(self._chart_sbom(digests), indent=2))
        self._attach(chart, [sbom])

    def _by_digest(self, name: str) -> str:
        repository = f"{self.registry}/{name}"
        digest = run("oras", "resolve", *self.plain_http, f"{repository}:{self.version}")
        return f"{repository}@{digest}"

    def _publish_image(self, service: str) -> str:
        image, sboms = self._by_digest(service), []
        for suffix, one_platform in self._platforms(image).items():
            sboms.append(sbom := self.folder / f"{service}{suffix}.spdx.json")
            run("syft", "scan", f"registry:{one_platform}", "--quiet", f"--output=spdx-json={sbom}")
        self._attach(image, sboms)
        return image.partition("@")[2]

    def _platforms(self, image: str) -> dict[str, str]:
        """The image for each architecture, by the suffix of its SBOM's name."""
        index = json.loads(run("oras", "manifest", "fetch", *self.plain_http, image))
        repository = image.partition("@")[0]
        return {
            f"-{each['platform']['architecture']}": f"{repository}@{each['digest']}"
            for each in index.get("manifests", ())
            # buildx lists its own attestations as the platform unknown/unknown.
            if each["platform"]["os"] != "unknown"
        } or {"": image}

    def _attach(self, subject: str, sboms: list[Path]) -> None:
        files = [f"{sbom.name}:{SPDX}" for sbom in sboms]
        flags = [*self.plain_http, f"--artifact-type={SPDX}"]
        run("oras", "attach", *flags, subject, *files, folder=self.folder)
        if self.key:
            run("cosign", "sign", *_WITH_KEY_ALONE, "--key", self.key, subject)
            for sbom in sboms:
                flags = [*_WITH_KEY_ALONE, "--type=spdxjson", f"--predicate={sbom}"]
                run("cosign", "attest", *flags, "--key", self.key, subject)
        print(f"published {subject}, with its SBOM, {'signed' if self.key else 'not signed'}")

    def _chart_sbom(self, digests: dict[str, str]) -> dict[str, object]:
        """A chart holds no packages for syft to find. What it installs is its images."""

        def package(name: str, location: str) -> dict[str, object]:
            return {
                "SPDXID": f"SPDXRef-{name}",
                "name": name,
                "versionInfo": self.version,
                "downloadLocation": "NOASSERTION",
                "filesAnalyzed": False,
                "sourceInfo": location,
            }

        def relation(source: str, kind: str, target: str) -> dict[str, str]:
            return {
                "spdxElementId": f"SPDXRef-{source}",
                "relationshipType": kind,
                "relatedSpdxElement": f"SPDXRef-{target}",
            }

        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {
            "spdxVersion": "SPDX-2.3",
            "dataLicense": "CC0-1.0",
            "SPDXID": "SPDXRef-DOCUMENT",
            "name": f"nodekeeper-{self.version}",
            "documentNamespace": uuid.uuid4().urn,
            "creationInfo": {"created": now, "creators": [f"Tool: nodekeeper-{self.version}"]},
            "packages": [
                package("nodekeeper", f"oci://{self.registry}/charts/nodekeeper"),
                *(package(name, f"{self.registry}/{name}@{digests[name]}") for name in digests),
            ],
            "relationships": [
                relation("DOCUMENT", "DESCRIBES", "nodekeeper"),
                *(relation("nodekeeper", "DEPENDS_ON", name) for name in digests),
            ],
        }


def package_chart(folder: Path, registry: str, version: str, digests: dict[str, str]) -> Path:
    chart = shutil.copytree(CHART, folder / "nodekeeper")
    # In Chart.yaml and not in the values, or `helm upgrade --reuse-values` would keep old images.
    metadata = yaml.safe_load((chart / "Chart.yaml").read_text())
    pins = {f"digest.nodekeeper.io/{service}": digest for service, digest in digests.items()}
    metadata |= {"version": version, "appVersion": version}
    metadata["annotations"] = metadata.get("annotations", {}) | pins
    (chart / "Chart.yaml").write_text(yaml.safe_dump(metadata, sort_keys=False))
    # As text, which keeps the comments for `helm show values`.
    values = (chart / "values.yaml").read_text()
    values = re.sub(r"(?m)^(  imageRegistry:).*", rf"\1 {registry}", values)
    (chart / "values.yaml").write_text(values)
    run("helm", "package", str(chart), "--destination", str(folder))
    return folder / f"nodekeeper-{version}.tgz"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("registry")
    parser.add_argument("version")
    parser.add_argument("--key", default="", help="a file, or anything else that cosign takes")
    parser.add_argument("--check", action="store_true")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        release = Release(flags.registry, flags.version, flags.key, Path(folder))
        try:
            release.check() if flags.check else release.publish()
        except NodekeeperError as cause:
            sys.exit(f"release: {cause}")


if __name__ == "__main__":
    main()
