"""The ConfigMap through which `doctor` learns what the checks of the BMCs have found."""

import msgspec
from msgspec import Struct

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, ConfigMap

NAME = "oos-operator-bmcs"
KEY = "problems.json"
MOST_NODES = 500
"""Keeps the report far below a ConfigMap's size limit when one wrong password fails every BMC."""


class Problems(Struct, frozen=True, kw_only=True, omit_defaults=True):
    file: str | None = None
    nodes: dict[str, str] = {}


class BmcReport(ApiObject, frozen=True, kw_only=True):
    problems: Problems


def _from_wire(config_map: ConfigMap) -> BmcReport:
    try:
        problems = msgspec.json.decode(config_map.data.get(KEY, "{}"), type=Problems)
    except msgspec.DecodeError:
        problems = Problems()  # Nothing is lost: the next check finds them again.
    return BmcReport(**config_map.metadata.identity(), problems=problems)


BMC_REPORTS = resources.CONFIG_MAPS.decoded(ConfigMap, _from_wire)
