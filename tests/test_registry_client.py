"""The registry client, against a stand-in that can fail and against Docker's own registry."""

import json
import random
import time
from contextlib import closing

import pytest

from rocmlock.errors import Error, UsageError
from rocmlock.image.credentials import Credentials
from rocmlock.image.manifest import Descriptor, Image, find_image
from rocmlock.image.registry import Repository
from rocmlock.image.session import RegistrySession
from rocmlock.net.client import Client
from rocmlock.project.image_reference import Reference
from tests.support import images
from tests.support.registries import (
    BASIC,
    IDENTITY_TOKEN,
    LOGIN,
    StandIn,
    docker_login,
    skopeo,
)

MB = 10**6
BLOB = random.Random(0).randbytes(5 * MB)
DESCRIPTOR = Descriptor.of("", BLOB)
SHA = "sha256:" + "a" * 64


@pytest.fixture
def connect(tmp_path):
    clients = []

    def connect(reference, actions="pull", **variables):
        environ = {"HOME": str(tmp_path), "NETRC": str(tmp_path / "netrc"), **variables}
        clients.append(Client(environ))
        parsed = Reference.parse(reference, "the test")
        return Repository(RegistrySession(clients[-1], Credentials(environ), parsed, actions))

    yield connect
    for client in clients:
        with closing(client):
            pass


def pull(repository, machine="x86_64"):
    return find_image(repository, repository.root(), machine, "it")


def in_parts():
    return (BLOB[start : start + 300_000] for start in range(0, len(BLOB), 300_000))


def ignore(count):
    pass


def once(registry, method, part, **changes):
    """Change the next request with this method whose path holds `part`."""
    earlier, waiting = registry.hook, [changes]

    def hook(call):
        earlier(call)
        if call.method == method and part in call.path and waiting:
            vars(call).update(waiting.pop())

    registry.hook = hook


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        ("rocm/dev-ubuntu-24.04:7.0", "docker.io/rocm/dev-ubuntu-24.04:7.0"),
        ("index.docker.io/python:3.12", "docker.io/library/python:3.12"),
        ("localhost/a__b", "localhost/a__b:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        (f"[::1]:5000/a/b/c:V_1@{SHA}", f"[::1]:5000/a/b/c:V_1@{SHA}"),
        (f"GHCR.io/a/b@{SHA}", f"ghcr.io/a/b@{SHA}"),
    ],
)
def test_references_mean_what_they_mean_to_docker(written, meant):
    assert str(Reference.parse(written, "")) == meant


def test_other_text_is_no_reference_and_a_login_in_it_is_not_shown():
    bad = ["", "Ubuntu", "a/../b", "a:b:c", "a\n", "a:é", "a@sha256:12", "docker://a", "a" * 300]
    for text in (*bad, "me:hunter2@ghcr.io/a", "https://me:hunter2@ghcr.io/a"):
        with pytest.raises(UsageError) as caught:
            Reference.parse(text, "base-image")
        assert "hunter2" not in caught.value.cause + caught.value.hint


@pytest.mark.parametrize("docker", [False, True])
def test_an_index_gives_the_image_for_the_processor(registry, connect, docker):
    amd, arm = (images.image(architecture=name, docker=docker) for name in ("amd64", "arm64"))
    newer, attestation = images.image({"v3": b""}), images.image(architecture="unknown")
    newer.platform["variant"], arm.platform["variant"], attestation.platform["os"] = "v3", "v8", "unknown"  # fmt: skip
    both = images.index(attestation, newer, arm, amd, docker=docker)
    repository = connect(registry.put("base:1", both))
    assert (pull(repository).digest, pull(repository, "aarch64").digest) == (amd.digest, arm.digest)
    registry.log.clear()
    assert repository.root_digest() == both.digest
    assert [call.method for call in registry.log] == ["HEAD"]
    with pytest.raises(Error, match="no image for linux/ppc64le") as caught:
        pull(repository, "ppc64le")
    assert caught.value.facts == ("it has linux/amd64, linux/amd64/v3, linux/arm64/v8",)
    with pytest.raises(Error, match="no image for linux/amd64"):
        pull(connect(registry.put("base:arm", arm)))
    with pytest.raises(Error, match="base has no tag `2`"):
        connect(f"{registry.host}/base:2").root_digest()


def test_whatever_does_not_have_its_digest_is_refused(registry, connect, tmp_path):
    made = images.image()
    reference = registry.put("base:1", images.index(made))
    layer = pull(connect(reference)).layers[0]
    for wrong, why in ((bytes(layer.size), "its digest"), (bytes(MB), "larger than")):
        registry.blobs["base"][layer.digest] = wrong
        with pytest.raises(Error, match=why):
            connect(reference).download(layer, tmp_path / "blob", ignore)
        assert not (tmp_path / "blob").exists()
    registry.blobs["base"][json.loads(made.manifest)["config"]["digest"]] += b" "
    with pytest.raises(Error, match="its digest"):
        pull(connect(reference))
    registry.manifests["base"][made.digest] += b" "
    with pytest.raises(Error, match="its digest"):
        connect(f"{reference}@{made.digest}").root()


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"schemaVersion": 1}, "schema 1"),
        (
            {"config": {"mediaType": "application/x-helm", "digest": SHA, "size": 1}},
            "not a container",
        ),
        ({"layers": []}, "different numbers of layers"),
        ({"layers": [{"mediaType": "a/foreign", "digest": SHA, "size": 1}]}, "type a/foreign"),
        ({"layers": [{"mediaType": "a", "digest": "sha256:../x", "size": 1}]}, "malformed"),
    ],
)
def test_a_manifest_that_is_no_image_is_refused(registry, connect, change, why):
    made = images.image()
    made.manifest = json.dumps(json.loads(made.manifest) | change).encode()
    with pytest.raises(Error, match=why):
        pull(connect(registry.put("base:1", made)))


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_a_login_comes_from_dockers_configuration(registry, connect, tmp_path, auth):
    registry.auth, made = auth, images.image()
    reference = registry.put("base:1", made)
    with pytest.raises(Error, match="a user with no login may not read") as caught:
        pull(connect(reference))
    assert caught.value.hint.endswith(f"`docker login {registry.host}`")
    docker_login(tmp_path, registry.host, "bWU6d3Jvbmc=")
    with pytest.raises(Error, match=r"the login from .*config.json may not read"):
        pull(connect(reference))
    docker_login(tmp_path, f"https://{registry.host}/v2/")
    assert pull(connect(reference)).digest == made.digest


def test_credential_helpers_and_identity_tokens(registry, connect, tmp_path):
    registry.auth, made = "token", images.image()
    reference, config = registry.put("base:1", made), tmp_path / "config.json"
    user, password = LOGIN.split(":")
    scripts = {
        "hub": """grep -q '^https://index.docker.io/v1/$' && echo '{"Username": "a", "Secret": "b"}'""",
        "right": f"""echo '{{"Username": "{user}", "Secret": "{password}"}}'""",
        "oauth": f"""echo '{{"Username": "<token>", "Secret": "{IDENTITY_TOKEN}"}}'""",
        "empty": "echo credentials not found in native keychain; exit 1",
        "broken": f"echo {password}; exit 1",
    }
    for name, script in scripts.items():
        (tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / f"docker-credential-{name}").chmod(0o755)
    variables = {"DOCKER_CONFIG": str(tmp_path), "PATH": f"{tmp_path}:/usr/bin:/bin"}
    for keys in (
        {"credsStore": "broken", "credHelpers": {registry.host: "right"}},
        {"credsStore": "oauth", "auths": {registry.host: {}}},
        {"credsStore": "empty", "auths": {registry.host: {"identitytoken": IDENTITY_TOKEN}}},
    ):
        config.write_text(json.dumps(keys))
        assert pull(connect(reference, **variables)).digest == made.digest
    for store, why in (("broken", "gave no login"), ("gone", "not on PATH"), (1, "not a valid")):
        config.write_text(json.dumps({"credsStore": store}))
        with pytest.raises(Error, match=why) as caught:
            pull(connect(reference, **variables))
        assert password not in str(vars(caught.value))
    config.write_text(json.dumps({"credsStore": "hub"}))
    assert Credentials(variables).find("registry-1.docker.io").secret == "b"


def test_a_token_is_renewed_when_it_is_old_or_refused(registry, connect, monkeypatch):
    registry.auth, registry.is_public = "token", True
    repository = connect(registry.put("base:1", images.image()))

    def requests_for_the_root():
        registry.log.clear()
        repository.root()
        return [call.path.rpartition("/")[2] for call in registry.log]

    repository.root()
    assert requests_for_the_root() == ["1"]
    registry.tokens.clear()
    assert requests_for_the_root() == ["1", "token", "1"]
    real = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + 290)
    assert requests_for_the_root() == ["token", "1"]


def test_a_login_goes_only_to_its_registry(registry, connect, tmp_path):
    registry.auth = "basic"
    docker_login(tmp_path, registry.host)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login index password of-the-index")
    with StandIn() as storage:
        registry.storage = storage
        registry.blobs["base"] = storage.blobs["base"] = {DESCRIPTOR.digest: BLOB}
        repository = connect(f"{registry.host}/base")
        repository.download(DESCRIPTOR, tmp_path / "blob", ignore)
        assert (tmp_path / "blob").read_bytes() == BLOB
        storage.auth = "token"
        with pytest.raises(Error, match="answered 401"):
            repository.download(DESCRIPTOR, tmp_path / "blob", ignore)
        assert {call.headers.get("Authorization") for call in storage.log} == {None}
    assert {call.headers.get("Authorization") for call in registry.log} == {None, f"Basic {BASIC}"}
    registry.auth, registry.realm = "token", f"ftp://{registry.host}/token"
    with pytest.raises(Error, match="without TLS"):
        connect(f"{registry.host}/base").root()


def test_a_short_rate_limit_is_waited_for_and_a_long_one_explained(registry, connect, monkeypatch):
    made = images.image()
    repository = connect(registry.put("base:1", made))
    once(registry, "GET", "manifests", status=429, reply_headers={"Set-Cookie": "sid=1; Path=/"})
    assert pull(repository).digest == made.digest
    assert not any("Cookie" in call.headers for call in registry.log)  # Harbor would want CSRF's
    for headers in ({"RateLimit-Remaining": "0;w=21600"}, {"Retry-After": "3600"}):
        once(registry, "GET", "manifests", status=429, reply_headers=headers)
        with pytest.raises(Error, match="no more requests for now") as caught:
            repository.root()
        assert caught.value.facts == ("it said: as the test wished",)
    monkeypatch.setattr("rocmlock.net.client._PAUSES", (0, 0))
    registry.hook = lambda call: setattr(call, "status", 429)
    with pytest.raises(Error, match="no more requests for now"):
        repository.root()


def test_a_blob_goes_on_after_a_cut_and_in_the_next_run(registry, connect, tmp_path):
    registry.blobs["base"][DESCRIPTOR.digest] = BLOB
    path, reference = tmp_path / "blob.part", f"{registry.host}/base"

    def refuse_the_end(call):
        if call.headers.get("Range", "").endswith(f"-{len(BLOB) - 1}"):
            while not path.with_suffix(".json").exists():
                time.sleep(0.01)
            call.status = 403

    registry.hook = refuse_the_end
    with pytest.raises(Error, match="may not read"):
        connect(reference).download(DESCRIPTOR, path, ignore)
    registry.hook, registry.log = lambda call: None, []
    once(registry, "GET", "blobs", cut_at=100_000)
    connect(reference).download(DESCRIPTOR, path, ignore)
    assert path.read_bytes() == BLOB
    assert registry.moved() <= len(BLOB) - 2 * MB


def test_a_push_mounts_uploads_and_tags(registry, connect, tmp_path):
    registry.auth, made = "token", images.image()
    docker_login(tmp_path, registry.host)
    base = pull(connect(registry.put("base:1", made)))
    target = connect(f"{registry.host}/app:new", "pull,push")
    assert not target.has_blob(base.layers[0].digest)
    assert target.mount(base.layers[0].digest, "base") and target.has_blob(base.layers[0].digest)
    assert not target.mount(DESCRIPTOR.digest, "base")
    with pytest.raises(Error, match="does not have its digest"):
        target.upload(in_parts, ignore, digest=SHA)
    assert not registry.uploads and not target.has_blob(DESCRIPTOR.digest)
    registry.hook = lambda call: call.method == "PATCH" and (registry.tokens.clear(), setattr(registry, "hook", ignore))  # fmt: skip
    assert target.upload(in_parts, ignore) == (DESCRIPTOR.digest, len(BLOB))
    target.put_manifest(base)
    assert registry.blobs["app"][DESCRIPTOR.digest] == BLOB
    assert registry.manifests["app"]["new"] == made.manifest


@pytest.mark.parametrize(
    ("fault", "sent"),
    [
        (None, 5),
        (("PUT", {"cut_at": 0}), 5),
        (("GET", {"status": 404}), 8),
        (("GET", {"reply_headers": {"Range": "0-999"}}), 8),
    ],
    ids=["cut", "last reply lost", "upload forgotten", "stale range"],
)
def test_an_upload_goes_on_where_the_registry_says(registry, connect, fault, sent):
    once(registry, "PATCH", "uploads", cut_at=3 * MB)
    if fault:
        once(registry, fault[0], "uploads", **fault[1])
    counts = []
    connect(f"{registry.host}/app", "pull,push").upload(in_parts, counts.append)
    assert registry.blobs["app"] == {DESCRIPTOR.digest: BLOB}
    assert (registry.moved("PATCH"), sum(counts)) == (sent * MB, len(BLOB))


def interrupted():
    yield BLOB[: 3 * MB]
    raise KeyboardInterrupt


@pytest.mark.parametrize(("later", "sent"), [(BLOB, 5), (BLOB[::-1], 10)], ids=["same", "other"])
def test_an_upload_goes_on_in_the_next_run(registry, connect, tmp_path, later, sent):
    reference, checkpoint = f"{registry.host}/app", tmp_path / "upload"
    with pytest.raises(KeyboardInterrupt):
        connect(reference, "pull,push").upload(interrupted, ignore, checkpoint=checkpoint)
    while not registry.moved("PATCH"):
        time.sleep(0.01)
    assert checkpoint.stat().st_mode & 0o077 == 0
    connect(reference, "pull,push").upload(lambda: [later], ignore, checkpoint=checkpoint)
    assert registry.blobs["app"] == {images.digest(later): later}
    assert registry.moved("PATCH") == sent * MB and not checkpoint.exists()


def test_dockers_own_registry_with_tls_and_tokens(real_registry, connect, user, tmp_path):
    made = images.image(images.system() | {"big": BLOB})
    arm = images.image(architecture="arm64")
    source = user.write("both.tar", images.index(arm, made).oci_archive())
    reference = real_registry.copy_in(user, f"oci-archive:{source}", "base:1", "--all")
    with pytest.raises(Error, match="TLS failed"):
        connect(reference).root()
    trust = {"REQUESTS_CA_BUNDLE": str(real_registry.ca)}
    with pytest.raises(Error, match="no login may not read"):
        connect(reference, **trust).root()
    docker_login(tmp_path, real_registry.host)
    base = pull(repository := connect(reference, **trust))
    assert base.digest == made.digest
    assert repository.root_digest() == images.digest(repository.root())
    repository.download(base.layers[0], tmp_path / "blob", ignore)
    assert (tmp_path / "blob").read_bytes() == made.blobs[made.layers[0]]

    target = connect(f"{real_registry.host}/app:new", "pull,push", **trust)
    assert target.mount(base.layers[0].digest, "base") and not target.mount(SHA, "base")
    with pytest.raises(Error, match="answered 400"):
        target.put_manifest(base)  # its config is not there yet
    target.upload(lambda: [base.config], ignore)
    with pytest.raises(KeyboardInterrupt):
        target.upload(interrupted, ignore, checkpoint=tmp_path / "upload")
    target.upload(in_parts, ignore, digest=DESCRIPTOR.digest, checkpoint=tmp_path / "upload")
    assert target.has_blob(DESCRIPTOR.digest) and not target.has_blob(SHA)
    target.put_manifest(Image.assemble(base.config, base.layers, "it"))
    flags = "--src-creds", LOGIN, "--src-cert-dir", real_registry.ca.parent
    skopeo(user, "copy", *flags, f"docker://{real_registry.host}/app:new", "dir:copy")
    assert (user.root / "copy" / base.layers[0].sha256).exists()
