"""All of our errors. Each message is a single line that a person can act on."""


class NodekeeperError(Exception):
    """An expected failure: shown as its message, never as a traceback."""


class UsageError(NodekeeperError):
    """A bad setting, flag or kubeconfig. Commands exit with status 2."""


class NotLeaderError(NodekeeperError):
    """A write was stopped because this replica's Lease may have expired."""


class UnreadableError(NodekeeperError):
    """An object from the API server can't be decoded."""


class ApiError(NodekeeperError):
    """A request failed. `status` is 0 when no answer arrived."""

    def __init__(self, message: str, *, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def refused(self) -> bool:
        """Whether the write was rejected in a way that a retry would not change."""
        return self.status in {400, 403, 422}


class UnreachableError(ApiError):
    """No answer arrived. A write may have been applied all the same."""


class MissingPermissionError(ApiError):
    """RBAC refused. Other 403s (quota, admission) are plain `ApiError`s."""


class NotFoundError(ApiError):
    """404."""


class ConflictError(ApiError):
    """409: the object changed since it was read, or already exists."""


class ExpiredError(ApiError):
    """410: the resourceVersion or continue token is too old."""


class InvalidError(ApiError):
    """422."""


class ThrottledError(ApiError):
    """429. From the Eviction API it can also be a disruption budget's refusal."""


class UndoneError(ApiError):
    """The write succeeded, but admission reverted a change that it asked for.

    Other parts of the same write may have been stored. The cache already shows the stored object.
    """

    @property
    def refused(self) -> bool:
        return True


class MissingSubresourceError(ApiError):
    """The object exists, but its `/status` answers 404, because the CRD lacks that subresource."""

    @property
    def refused(self) -> bool:
        return True
