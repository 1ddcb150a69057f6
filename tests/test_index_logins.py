"""Where the login for an index comes from: its address, netrc or a keyring. Real pip goes first."""

import base64
import json
import sys

import pytest

from tests.support.networks import configure_pip, pip_finds
from tests.support.upstream import GENERAL, Upstream
from tests.support.wheels import wheel

KEYRING = """#!{python} -I
import json, sys
service, *user = sys.argv[sys.argv.index("get") + 1 :]
with open(__file__ + ".log", "a") as log:
    print(json.dumps([service, *user]), file=log)
print("unlocked with hunter2", file=sys.stderr)
if service != {service!r}:
    sys.exit(1)
print(json.dumps({{"username": "ci", "password": "hunter2"}}))
"""


def require_logins(server, logins):
    """Answer 401 under each path, unless the request has the login that goes with it."""

    def check(request):
        for path, login in logins.items():
            expected = f"Basic {base64.b64encode(login.encode()).decode()}"
            if request.path.startswith(path) and request.headers.get("Authorization") != expected:
                request.status = 401

    server.hook = check


@pytest.fixture
def user(user, upstream):
    upstream.pypi.add(wheel("a", "1", ["b"]), wheel("b", "1"))
    require_logins(upstream, {"/": "ci:hunter2"})
    user.env["PATH"] = str(user.home / "bin")
    (user.home / "bin").mkdir()
    return user.settings(["a"], index="none")


def install_keyring(user, service, text=KEYRING):
    program = user.home / "bin/keyring"
    program.write_text(text.format(python=sys.executable, service=service))
    program.chmod(0o755)
    return program.with_suffix(".log")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_for_host"), [("ci@", False), ("", True)])
def test_a_keyring_is_asked_once_and_its_secret_is_kept_nowhere(user, upstream, name, is_for_host):
    url, host = upstream.pypi.url, upstream.url.removeprefix("http://")
    configure_pip(user, index_url=url.replace("//", f"//{name}"), keyring_provider="subprocess")
    log = install_keyring(user, host if is_for_host else url)
    assert pip_finds(user, "a") == "b-1"
    log.unlink()
    done = user("lock")
    assert user.pins() == {"a": "1", "b": "1"}
    asked = list(map(json.loads, log.read_text().splitlines()))
    assert asked == ([[url], [host]] if is_for_host else [[url, "ci"]])
    files = [path for path in user.home.rglob("*") if path.is_file() and path.name != "keyring"]
    kept = b"".join(path.read_bytes() for path in files) + (done.stdout + done.stderr).encode()
    assert b"hunter2" not in kept and base64.b64encode(b"ci:hunter2") not in kept


@pytest.mark.parametrize(
    ("variables", "is_asked"),
    [
        ({}, True),
        ({"PIP_NO_INPUT": "1"}, False),
        ({"PIP_NO_INPUT": "1", "PIP_KEYRING_PROVIDER": "import"}, True),
        ({"PIP_KEYRING_PROVIDER": "disabled"}, False),
    ],
)
def test_pips_settings_decide_whether_the_keyring_is_asked(user, upstream, variables, is_asked):
    log = install_keyring(user, upstream.pypi.url)
    user.settings(["a"], index="none", pypi=upstream.pypi.url)
    user.env |= variables | {"PIP_INDEX_URL": f"{upstream.url}/unused/"}
    user("lock", status=0 if is_asked else 1)
    assert log.exists() == is_asked


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "PATH has no keyring"),
        ("#!/bin/sh\necho 'unrecognized arguments: --mode=creds' >&2; exit 2", "is too old"),
        ("#!/bin/sh\necho hunter2", "gave no usable answer"),
    ],
    ids=["missing", "old", "garbled"],
)
def test_a_keyring_that_cannot_answer_is_named(user, upstream, text, said):
    user.env["PIP_KEYRING_PROVIDER"] = "subprocess"
    if text:
        install_keyring(user, "", text)
    error = " ".join(user.fails("lock").split())
    assert said in error and "keyring 25.2.1" in error and "hunter2" not in error
    install_keyring(user, upstream.pypi.url)
    assert user.lock() == {"a": "1", "b": "1"}


def test_a_login_from_the_keyring_that_is_refused_is_not_tried_again(user, upstream):
    install_keyring(user, upstream.pypi.url)
    require_logins(upstream, {"/": "ci:other"})
    assert "answered 401" in user.fails("lock")
    assert [request.path for request in upstream.log].count(f"{upstream.pypi.path}a/") == 2


@pytest.mark.parametrize(("entry", "name"), [("machine 127.0.0.1", "ci@"), ("default", "")])
def test_netrc_serves_an_address_without_a_password(user, upstream, entry, name):
    (user.home / ".netrc").write_text(f"{entry} login ci password hunter2\n")
    (user.home / ".netrc").chmod(0o600)
    user.env["PIP_INDEX_URL"] = upstream.pypi.url.replace("//", f"//{name}")
    assert pip_finds(user, "a") == "b-1"
    assert user.lock() == {"a": "1", "b": "1"}


def test_netrcs_default_login_never_follows_a_redirect_to_another_host(user, upstream):
    (user.home / ".netrc").write_text("default login ci password hunter2\n")
    other = Upstream()
    require_logins(other, {"/": "ci:hunter2"})
    upstream.redirects[f"{upstream.pypi.path}a/"] = f"{other.pypi.url}a/"
    try:
        assert "answered 401" in user.fails("lock")
    finally:
        other.stop()
    assert other.log and not any("Authorization" in request.headers for request in other.log)


def test_two_indexes_on_one_host_each_get_their_own_login(user, upstream):
    logins, sources = {}, {}
    for name in "xyz":
        index = upstream.index(f"/{GENERAL}/{name}/simple/", "bare", hashes=True)
        index.add(wheel(name, "1"))
        logins[index.path] = f"{name}:secret-{name}"
        sources[name] = index.url.replace("//", f"//{logins[index.path]}@")
    require_logins(upstream, logins)
    assert user.settings([*"xyz"], index="none", sources=sources).lock() == dict.fromkeys(
        "xyz", "1"
    )


@pytest.mark.slow
def test_retries_above_pips_default_add_tries(user, upstream):
    upstream.hook = lambda request: len(upstream.log) <= 5 and setattr(request, "status", 503)
    assert user.lock(env={"PIP_RETRIES": "6"}) == {"a": "1", "b": "1"}


@pytest.mark.parametrize("key", ["sources", "pypi", "address", "--extra-index-url"])
def test_a_file_that_the_mirror_lacks_is_downloaded_with_its_login(new_user, upstream, key):
    index, file = upstream.index(f"/{GENERAL}/private/", "bare", hashes=True), wheel("a", "1")
    index.add(file)
    require_logins(upstream, {index.path: "ci:hunter2"})
    url = index.url.replace("//", "//ci:hunter2@")
    settings = {
        "sources": {"requirements": ["a"], "sources": {"a": url}},
        "pypi": {"requirements": ["a"], "pypi": url},
        "address": {"requirements": [f"a @ {url}a/{file.filename}"]},
        "--extra-index-url": {"requirements": [f"--extra-index-url {url}", "a"]},
    }
    author = new_user().settings(index="none", **settings[key])
    author("lock")
    colleague = new_user().checks_out(author)
    del colleague.env["ROCMLOCK_MIRROR"]  # so the default one serves, which is empty
    assert "a" in colleague.installed()


@pytest.mark.parametrize(
    ("table", "prefix"),
    [
        ('[[tool.uv.index]]\nname = "my-corp"\nurl = "{}"', "UV_INDEX_MY_CORP"),
        ('[[tool.poetry.source]]\nname = "my-corp"\nurl = "{}"', "POETRY_HTTP_BASIC_MY_CORP"),
    ],
)
def test_a_named_index_takes_its_login_from_that_tools_variables(user, upstream, table, prefix):
    index = upstream.index(f"/{GENERAL}/private/", "bare")
    index.add(wheel("corp", "1"))
    require_logins(upstream, {index.path: "ci:a/b@c"})
    user.write("pyproject.toml", table.format(index.url))
    assert "401" in user.settings(["corp"], index="none").fails("lock")
    user.env |= {f"{prefix}_USERNAME": "ci", f"{prefix}_PASSWORD": "a/b@c"}
    assert user.lock() == {"corp": "1"}
