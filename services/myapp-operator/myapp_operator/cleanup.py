"""Takes our finalizer off every MyApp. The applications keep running."""

from myapp_operator.apps import FINALIZER, MY_APPS, MyApp
from myapp_operator.settings import Settings
from nodekeeper_common.cleanup import Cleanup
from nodekeeper_common.errors import NotFoundError
from nodekeeper_common.informer import Informer


async def clean_up(cleanup: Cleanup, settings: Settings) -> None:
    apps = Informer[MyApp](cleanup.client, MY_APPS)
    try:
        await apps.load()
    except NotFoundError:
        return  # Without the CRD there is no MyApp.

    async def release(key: str) -> None:
        app = apps.get(key)
        if app and FINALIZER in app.finalizers:
            rest = [each for each in app.finalizers if each != FINALIZER]
            await apps.patch(app, {"metadata": {"finalizers": rest}})
            cleanup.removed("finalizer", myapp=key)

    await cleanup.each(apps.keys(), release)
    if staying := sum(not app.terminating for app in apps):
        cleanup.left("MyApps, with their Deployments and Services", count=staying)
