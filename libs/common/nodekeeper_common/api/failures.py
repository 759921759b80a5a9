"""Turns a failed request into a typed error."""

import aiohttp
import msgspec

from nodekeeper_common import errors
from nodekeeper_common.api import phrases
from nodekeeper_common.api.objects import Wire

_LONGEST_RETRY_AFTER = 60
_ERRORS = {
    404: errors.NotFoundError,
    409: errors.ConflictError,
    410: errors.ExpiredError,
    422: errors.InvalidError,
    429: errors.ThrottledError,
}


def describe(cause: Exception) -> str:
    match cause:
        case TimeoutError():
            return "no answer in time"
        case aiohttp.ClientConnectorCertificateError():
            return f"its certificate is not trusted ({cause.certificate_error})"
        case aiohttp.ClientConnectorError():
            refused = isinstance(cause.os_error, ConnectionRefusedError)
            return "connection refused" if refused else str(cause.os_error)
    # The error's own text is left out, because it can quote the request's headers.
    return "the connection was lost"


class _Cause(Wire):
    reason: str = ""
    message: str = ""


class _Details(Wire):
    causes: tuple[_Cause, ...] = ()
    retry_after_seconds: int = 0


class _Status(Wire):
    code: int = 0
    message: str = ""
    details: _Details | None = None


def error_from(code: int, body: bytes, retry_after: str = "") -> errors.ApiError:
    try:
        status = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        status = _Status(message=body[:200].decode(errors="replace").strip())
    code, details = code or status.code, status.details or _Details()
    kind, message = _ERRORS.get(code, errors.ApiError), status.message or f"HTTP {code}"
    if code == 401:
        message = "the API server refused our credentials: check the kubeconfig or the account"
    elif code == 403 and (refusal := phrases.rbac_refusal(message)):
        kind, message = errors.MissingPermissionError, f"missing permission: {refusal}"
    elif budgets := [each.message for each in details.causes if each.reason == "DisruptionBudget"]:
        message = " ".join(budgets)  # A refused eviction names its budget only here.
    seconds = int(retry_after) if retry_after.isdecimal() else details.retry_after_seconds
    return kind(message, status=code, retry_after=min(seconds, _LONGEST_RETRY_AFTER))
