"""The logic of the two webhooks, from the body of an AdmissionReview to the body of its reply."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Literal

import msgspec
from msgspec import Raw

from myapp_operator.resources.apps import MANAGER
from myapp_operator.resources.rules import Fault, faults, policy_faults, read_spec
from nodekeeper_common.api.objects import Json, Wire

MANAGED_BY = "app.kubernetes.io/managed-by"
DEFAULT_RESOURCES = {"cpu": "100m", "memory": "128Mi"}

_MOST_FAULTS = 10


class MalformedReviewError(Exception):
    pass


class _Kind(Wire):
    kind: str = "MyApp"


class User(Wire):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] | None = None
    extra: dict[str, tuple[str, ...] | None] | None = None


class Request(Wire):
    uid: Annotated[str, msgspec.Meta(min_length=1)]
    operation: str = "CREATE"
    kind: _Kind = _Kind()
    sub_resource: str | None = None
    namespace: str = ""
    user_info: User = User()
    # These are decoded later, so that a malformed object gets a proper answer instead of a 400.
    object: Raw = Raw(b"null")
    old_object: Raw = Raw(b"null")

    @property
    def writes_a_myapp(self) -> bool:
        writes = self.operation in {"CREATE", "UPDATE"}
        return writes and self.kind.kind == "MyApp" and not self.sub_resource


class Review(Wire):
    request: Request
    api_version: Literal["admission.k8s.io/v1", "admission.k8s.io/v1beta1"] = "admission.k8s.io/v1"
    kind: Literal["AdmissionReview"] = "AdmissionReview"


class _Metadata(Wire):
    name: str = ""
    generate_name: str = ""
    labels: dict[str, str | None] | None = None
    deletion_timestamp: str | None = None


class _Object(Wire):
    metadata: _Metadata | None = None
    spec: Raw = Raw(b"null")


class _Resources(Wire):
    resources: Raw = Raw(b"null")


@dataclass(frozen=True)
class Answer:
    refusal: str | None = None
    patch: tuple[Json, ...] = ()
    new_credentials: tuple[str, ...] = ()
    """The Secrets and service accounts that this request adds, for which the user needs a right."""


Judge = Callable[[Request], Answer]

_decode_review = msgspec.json.Decoder(Review).decode
_decode_object = msgspec.json.Decoder(_Object).decode
_decode_resources = msgspec.json.Decoder(_Resources).decode


def review(judge: Judge, body: bytes) -> tuple[Review, Answer]:
    """Decode and judge a review. Raises MalformedReviewError if it has no uid to reply to."""
    try:
        asked = _decode_review(body)
        request = asked.request
        answer = judge(request) if request.writes_a_myapp else Answer()
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as cause:
        raise MalformedReviewError(f"not an AdmissionReview: {str(cause)[:200]}") from None
    return asked, answer


def reply_to(asked: Review, answer: Answer) -> bytes:
    response: Json = {"uid": asked.request.uid, "allowed": answer.refusal is None}
    if answer.refusal:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": answer.refusal}
    if answer.patch:
        patch = base64.b64encode(msgspec.json.encode(answer.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    reply = {"apiVersion": asked.api_version, "kind": asked.kind, "response": response}
    return msgspec.json.encode(reply)


def validate(request: Request) -> Answer:
    old = request.old_object if request.operation == "UPDATE" else None
    known = set(_faults(old)) if old else set()
    new = (fault.message for fault in _faults(request.object) if fault not in known)
    # The field matters too. Moving a Secret from imagePullSecrets to envFrom shows it to the
    # application for the first time.
    added = _credentials(request.object) - (_credentials(old) if old else set())
    return Answer(
        refusal="; ".join(islice(new, _MOST_FAULTS)) or None,
        new_credentials=tuple(f"{field} {name[:253]!r}" for field, name in sorted(added)),
    )


def mutate(request: Request) -> Answer:
    try:
        app = _decode_object(request.object)
    except ValueError:
        return Answer()  # The schema and the validating webhook come later, and name the fault.
    if app.metadata and app.metadata.deletion_timestamp:
        return Answer()
    return Answer(patch=(*_label(app.metadata), *_default_resources(app.spec)))


def _credentials(raw: Raw) -> set[tuple[str, str]]:
    try:
        spec = read_spec(_decode_object(raw).spec)
    except ValueError:
        return set()
    return set() if isinstance(spec, Fault) else set(spec.credentials())


def _faults(raw: Raw) -> Iterator[Fault]:
    try:
        app = _decode_object(raw)
    except ValueError as cause:
        yield Fault(f"the object is not a MyApp: {cause}")
        return
    metadata, spec = app.metadata or _Metadata(), read_spec(app.spec)
    if isinstance(spec, Fault):
        yield spec
        return
    generated = metadata.generate_name and f"{metadata.generate_name}xxxxx"
    yield from policy_faults(spec)
    yield from faults(metadata.name or generated, spec)


def _label(metadata: _Metadata | None) -> Iterator[Json]:
    if metadata is None:
        yield _add("/metadata", {"labels": {MANAGED_BY: MANAGER}})
    elif metadata.labels is None:
        yield _add("/metadata/labels", {MANAGED_BY: MANAGER})
    elif metadata.labels.get(MANAGED_BY) is None:
        yield _add(f"/metadata/labels/{MANAGED_BY.replace('/', '~1')}", MANAGER)


def _default_resources(spec: Raw) -> Iterator[Json]:
    try:
        missing = bytes(_decode_resources(spec).resources) == b"null"
    except ValueError:
        return
    if missing:
        yield _add("/spec/resources", DEFAULT_RESOURCES)


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
