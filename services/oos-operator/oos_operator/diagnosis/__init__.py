"""What `nodekeeper explain`, `status` and `doctor` say about oos-operator. Read-only."""

from collections.abc import Iterator

from nodekeeper_common.api import resources
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.on_call.pause import pause_permission
from nodekeeper_common.service.diagnosis import Diagnosis
from oos_operator.control import outage_store
from oos_operator.diagnosis.explanations import explain
from oos_operator.diagnosis.findings import checkup
from oos_operator.resources import bmc_report, heartbeats
from oos_operator.settings import Settings


def permissions(settings: Settings) -> Iterator[Permission]:
    yield Permission(resources.LEASES, "get", heartbeats.NAMESPACE)
    yield pause_permission(settings.pod_namespace)
    yield Permission(resources.NODE_MAINTENANCES, "list watch")
    yield Permission(resources.PODS, "list")
    yield Permission(resources.VOLUME_ATTACHMENTS, "list")
    for name in (outage_store.NAME, bmc_report.NAME):
        yield Permission(
            resources.CONFIG_MAPS, "list watch create patch", settings.pod_namespace, name
        )


DIAGNOSIS = Diagnosis(
    name="oos-operator",
    settings=Settings,
    permissions=permissions,
    checkup=checkup,
    explain=explain,
)
