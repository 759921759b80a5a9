"""The few parts of the `kubernetes` package that we use. No other module imports it."""

import importlib.util
import sys

# Each `__init__` only loads the package's blocking half, which costs a fifth of our start-up.
for _name in ("kubernetes", "kubernetes.utils"):
    if _name not in sys.modules and (_package := importlib.util.find_spec(_name)):
        sys.modules[_name] = importlib.util.module_from_spec(_package)

from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration
from kubernetes.utils.quantity import parse_quantity

__all__ = ["ApiClient", "Configuration", "parse_quantity"]
