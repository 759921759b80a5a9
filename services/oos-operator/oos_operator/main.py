"""The entry point."""

from prometheus_client import REGISTRY

from nodekeeper_common.command import Service
from nodekeeper_common.runtime import Runtime
from oos_operator.cleanup import clean_up
from oos_operator.metrics import NodeHealth
from oos_operator.settings import Settings
from oos_operator.wiring import Operator


def build(runtime: Runtime, settings: Settings) -> None:
    operator = Operator(runtime, settings)
    REGISTRY.register(NodeHealth(operator.nodes, operator.withheld, runtime.clock))


SERVICE = Service(
    name="oos-operator",
    summary="Marks dead nodes out of service, so that stateful pods fail over.",
    settings=Settings,
    build=build,
    cleanup=clean_up,
)
main = SERVICE.main
