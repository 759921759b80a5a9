"""The webhooks' verdicts, without a server."""

import base64
import json

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from myapp_operator.webhooks.admission import (
    MalformedReviewError,
    mutate,
    reply_to,
    review,
    validate,
)
from myapp_operator_builders import review_of
from nodekeeper_common.api.quantities import thousandths
from nodekeeper_sandbox.objects import my_app

DIGEST = "sha256:" + "ab" * 32
LATEST = "Image tag 'latest' is not allowed"


def respond(judge, body):
    return json.loads(reply_to(*review(judge, body)))["response"]


def refusal(manifest, old=None, **request):
    response = respond(validate, review_of(manifest, old, **request))
    assert response["allowed"] == ("status" not in response)
    return response.get("status", {}).get("message")


def mutated(manifest, **request):
    response = respond(mutate, review_of(manifest, **request))
    assert response["allowed"]
    if "patch" not in response:
        return manifest
    assert response["patchType"] == "JSONPatch"
    return jsonpatch.apply_patch(manifest, json.loads(base64.b64decode(response["patch"])))


@pytest.mark.parametrize(
    "image",
    [
        "nginx:1.27",
        "acme/latest-news:1.0",
        "latest:1",
        "nginx:latest-alpine",
        "localhost:5000/a/b_c/d__e--f:V1.0-RC1",
        "Registry.Example.com/app:1",
        "[::1]:5000/app:1",
        f"nginx@{DIGEST}",
        f"registry:5000/nginx:1@{DIGEST}",
    ],
)
def test_a_pinned_image_is_allowed(image):
    assert refusal(my_app("web", image=image)) is None


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"image": "nginx:latest"}, LATEST),
        ({"image": f"nginx:latest@{DIGEST}"}, LATEST),
        ({"image": "nginx"}, "needs a tag or a digest"),
        ({"image": "registry:5000/nginx"}, "needs a tag or a digest"),
        *(
            ({"image": image}, "is not an image reference")
            for image in ("", "Nginx:1", "nginx:", "nginx:1\n", "a@sha256:12", "a" * 256 + ":1")
        ),
        ({"replicas": 0}, "spec.replicas 0 is out of range"),
        ({"replicas": 101}, "spec.replicas 101 is out of range"),
        ({"replicas": True}, "Expected `int`, got `bool` - at `spec.replicas`"),
        ({"port": 0}, "spec.port 0 is out of range"),
        ({"healthPath": "healthz"}, "is not a URL path"),
        ({"envVars": {"A=B": "c"}}, "spec.envVars 'A=B'"),
        ({"resources": {"cpu": "-1"}}, "spec.resources.cpu '-1' is not a quantity"),
        ({"resources": {"memory": "128MB"}}, "spec.resources.memory '128MB'"),
        ({"resources": {"memoryLimit": "1e99"}}, "spec.resources.memoryLimit '1e99'"),
        ({"resources": {"memory": "1Gi", "memoryLimit": "1G"}}, "below the memory request"),
        ({"scheduling": {"nodeSelector": {"disk": "s s d"}}}, "is not a valid label"),
        ({"resources": {"cpu": 1, "cpuLimit": 0.5}}, "cpuLimit 0.5 is below the cpu request"),
        ({"resources": {"cpu": True}}, "at `spec.resources.cpu`"),
        ({"envVars": {"A": "$(B)", "B": "$(A)"}}, "leads in a circle"),
        ({"envFrom": [{}]}, "spec.envFrom[0] needs either a secret or a configMap"),
        ({"files": [{"path": "/a", "secret": "a", "configMap": "a"}]}, "needs either"),
        ({"files": [{"path": "etc", "secret": "a"}]}, "'etc' is not the full path"),
        ({"files": [{"path": "/a", "secret": "a"}], "scratch": ["/a/"]}, "'/a/' is used twice"),
        ({"scratch": ["/"]}, "'/' is not the full path"),
        ({"envFrom": [{"secret": ""}]}, "spec.envFrom.secret '' is not a name"),
        ({"imagePullSecrets": ["A"]}, "spec.imagePullSecrets 'A' is not a name"),
        ({"security": {"restricted": True, "runAsUser": 0}}, "is root"),
        ({"security": {"runAsUser": -1}}, "out of range"),
        ({"ingress": {"host": "https://a.test"}}, "without scheme or port"),
        ({"ingress": {"host": "10.0.0.1"}}, "is not a DNS name"),
        ({"scheduling": {"tolerations": [{}]}}, "needs a key, or the operator Exists"),
        ({"scheduling": {"tolerations": [{"key": "a", "effect": "No"}]}}, "needs the effect"),
        ({"scheduling": {"priorityClass": "High"}}, "spec.scheduling.priorityClass 'High'"),
    ],
)
def test_a_refusal_names_the_fault(spec, says):
    assert says in refusal(my_app("web", **spec))


def test_a_name_must_make_a_valid_service_name():
    for name in ("x" * 56, "1st", "a.b"):
        assert "cannot name a Service" in refusal(my_app(name))
    assert refusal(my_app("x" * 55)) is None
    assert refusal(my_app("") | {"metadata": {"generateName": "web-"}}) is None


def test_quantities_are_worth_what_the_api_server_makes_of_them():
    worth = {"100m": 100, ".5": 500, 2: 2000, "1Ki": 1024000, "1k": 10**6, "1e3": 10**6, "1n": 1}
    assert {text: thousandths(text) for text in worth} == worth


def test_an_update_is_judged_on_what_it_changes():
    faulty = {"image": "nginx:latest", "resources": {"cpu": "much"}}
    old = my_app("a.b", **faulty)

    assert refusal(my_app("a.b", replicas=5, **faulty), old) is None
    assert refusal(my_app("a.b", **faulty | {"image": "httpd:latest"}), old) == LATEST
    assert "'more'" in refusal(my_app("a.b", **faulty | {"resources": {"cpu": "more"}}), old)


@pytest.mark.parametrize(
    "other", [{"operation": "DELETE"}, {"kind": {"kind": "Pod"}}, {"subResource": "status"}]
)
def test_anything_but_a_write_of_a_myapp_passes_untouched(other):
    app = my_app("web", image="nginx:latest")
    assert refusal(app, **other) is None
    assert mutated(app, **other) == app


def test_defaults_fill_in_only_what_is_missing():
    ours = {"app.kubernetes.io/managed-by": "myapp-controller"}
    bare = mutated(my_app("web", resources=None))
    assert bare["metadata"]["labels"] == ours
    assert bare["spec"]["resources"] == {"cpu": "100m", "memory": "128Mi"}

    app = my_app("web", resources={"memoryLimit": "64Mi"})
    app["metadata"]["labels"] = {"team": "a", "app.kubernetes.io/managed-by": "Helm"}
    assert mutated(app) == app
    app["metadata"]["labels"] = {"team": "a"}
    assert mutated(app)["metadata"]["labels"] == {"team": "a", **ours}

    leaving = my_app("web") | {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}
    assert mutated(leaving) == leaving


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
ANYTHING = st.recursive(
    SCALARS | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)
IMAGES = st.text() | st.text("ab1AZ:/@._-[]", max_size=30) | st.just(f"a:latest@{DIGEST}")
STRINGS = st.dictionaries(st.text(max_size=8), st.text(max_size=8), max_size=2)
QUANTITIES = SCALARS | st.text("0159.eEmMKi+-", max_size=6)


def sometimes(usual):
    """Mostly what is expected, so that a review gets past the first check."""
    return st.integers(0, 7).flatmap(lambda roll: ANYTHING if roll == 7 else usual)


def shaped(required=None, **optional):
    fields = {key: sometimes(value) for key, value in optional.items()}
    return sometimes(st.fixed_dictionaries(required or {}, optional=fields))


OBJECTS = shaped(
    {
        "spec": shaped(
            {"replicas": sometimes(st.integers()), "image": sometimes(IMAGES)},
            port=st.integers(),
            healthPath=st.text(),
            envVars=STRINGS,
            files=st.lists(shaped(path=st.text(), secret=st.text()), max_size=2),
            ingress=shaped(host=st.text(), tlsSecret=st.text()),
            resources=shaped(cpu=QUANTITIES, memory=QUANTITIES, memoryLimit=QUANTITIES),
            scheduling=shaped(nodeSelector=STRINGS, priorityClass=st.text()),
        )
    },
    metadata=shaped(name=st.text(), generateName=st.text(), labels=STRINGS),
)


@settings(max_examples=200)
@given(OBJECTS, st.none() | OBJECTS, st.text(min_size=1))
def test_every_well_formed_review_is_answered_with_its_uid_and_a_patch_that_applies(new, old, uid):
    for judge in (validate, mutate):
        assert respond(judge, review_of(new, old, uid=uid))["uid"] == uid
    patched = mutated(new)
    assert mutated(patched) == patched


@given(st.binary() | shaped(request=shaped(uid=st.text(), object=OBJECTS)).map(json.dumps))
def test_any_other_body_is_malformed_and_never_an_error(body):
    body = body.encode() if isinstance(body, str) else body
    for judge in (validate, mutate):
        try:
            response = respond(judge, body)
        except MalformedReviewError:
            continue
        assert response["uid"] == json.loads(body)["request"]["uid"]


@settings(max_examples=300)
@given(IMAGES)
def test_no_image_is_allowed_unless_it_is_pinned(image):
    if refusal(my_app("web", image=image)) is None:
        last = image.rpartition("/")[2]
        assert ":" in last
        assert not last.partition("@")[0].endswith(":latest")


@given(
    st.sampled_from(["", "localhost/", "Reg.example.com:5000/"]),
    st.from_regex(r"[a-z0-9]{1,5}([._/-][a-z0-9]{1,5}){0,3}", fullmatch=True),
    st.just("latest") | st.from_regex(r"[A-Za-z0-9_][-A-Za-z0-9_.]{0,9}", fullmatch=True),
    st.sampled_from(["", f"@{DIGEST}"]),
)
def test_a_valid_reference_is_refused_only_for_the_tag_latest(registry, path, tag, digest):
    verdict = refusal(my_app("web", image=f"{registry}{path}:{tag}{digest}"))
    assert verdict == (LATEST if tag == "latest" else None)
