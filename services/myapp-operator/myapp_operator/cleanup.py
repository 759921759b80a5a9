"""Takes our finalizer off every MyApp. The applications keep running."""

from myapp_operator.resources.apps import FINALIZER, MY_APPS
from myapp_operator.settings import Settings
from nodekeeper_common.service.cleanup import Cleanup


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    apps = await cleanup.remove_finalizers(MY_APPS, FINALIZER, "myapp")
    if staying := sum(not app.terminating for app in apps):
        cleanup.left("MyApps, with their children", count=staying)
