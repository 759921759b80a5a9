"""The settings of taint-preserver."""

from dataclasses import dataclass

from nodekeeper_common.settings import NodeSettings


@dataclass(frozen=True, kw_only=True)
class Settings(NodeSettings):
    pass
