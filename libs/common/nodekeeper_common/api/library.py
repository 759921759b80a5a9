"""The few parts of the `kubernetes` package that we use. No other module imports it."""

import importlib.util
import sys

# Each `__init__` only loads parts that we don't use, which cost a quarter of our start-up.
for _part in ("", ".utils", ".aio", ".aio.utils", ".aio.client"):
    _name = f"kubernetes{_part}"
    if _name not in sys.modules and (_package := importlib.util.find_spec(_name)):
        sys.modules[_name] = importlib.util.module_from_spec(_package)

from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.utils.quantity import parse_quantity

__all__ = ["Configuration", "RESTClientObject", "parse_quantity"]
