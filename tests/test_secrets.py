"""A secret that is planted anywhere an address can stand reaches no file and no output."""

import base64
import itertools
import string
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import builds, projects
from tests.support.upstream import GENERAL, Upstream
from tests.support.user import User
from tests.support.wheels import wheel

#: How each kind of secret stands in an address on HOST that goes on with PATH.
FORMS = {
    "login": "http://me:{secret}@{host}/private/{path}",
    "variable login": "http://me:${{TOKEN}}@{host}/private/{path}",
    "variable in the path": "http://{host}/private/${{TOKEN}}/{path}",
    "whole variable": "${{BASE}}/{path}",
    "query": "http://{host}/private/{path}?token={secret}",
    "variable query": "http://{host}/private/{path}?t=${{TOKEN}}",
}
WHEEL, ARCHIVE = "corp-1.0-py3-none-any.whl", "corp-1.0.tar.gz"
UV = "[tool.uv]\n"
POETRY = "[tool.poetry.dependencies]\n"

#: Each place gives the path that it needs, and the user's files, with `@@` for the address.
PLACES = {
    "requirements": (WHEEL, {"requirements": ["corp @ @@"]}, {}),
    "a nameless archive": (ARCHIVE, {"requirements": ["@@"]}, {}),
    "constraints": (WHEEL, {"constraints": ["corp @ @@"]}, {}),
    "overrides": (ARCHIVE, {"overrides": ["corp @ @@"]}, {}),
    "sources": ("simple/", {"sources": {"corp": "@@"}}, {}),
    "pypi": ("simple/", {"pypi": "@@"}, {}),
    "index": ("rocm/", {"index": "@@", "requirements": ["torch"]}, {}),
    "find-links": ("flat/", {"find-links": "@@", "requirements": ["torch"]}, {}),
    "cpu-index": ("cpu/", {"arch": "cpu", "cpu-index": "@@", "requirements": ["torch"]}, {}),
    "an entry": ("corp.git", {"build": [{"name": "corp", "git": "@@", "rev": "main"}]}, {}),
    "a line": (WHEEL, {}, {"r.txt": "corp @ @@"}),
    "a repository": ("corp.git", {}, {"r.txt": "-e git+@@@main#egg=corp"}),
    "a repository with an entry": (
        "corp.git",
        {"build": [{"name": "corp"}]},
        {"r.txt": "corp @ git+@@@main"},
    ),
    "--index-url": ("simple/", {}, {"r.txt": "--index-url=@@\ncorp"}),
    "--extra-index-url": ("simple/", {}, {"r.txt": "--extra-index-url '@@'\ncorp"}),
    "--find-links": ("flat/", {}, {"r.txt": "-f @@\ncorp"}),
    "-r": ("r.txt", {}, {"r.txt": "-r @@"}),
    "[project]": (WHEEL, {}, projects.project("app", ["corp @ @@"])),
    "uv's index": ("simple/", {}, projects.project("app", ["corp"], more=UV + 'index-url = "@@"')),
    "uv's source": (
        ARCHIVE,
        {},
        projects.project("app", ["corp"], more=UV + 'sources.corp.url = "@@"'),
    ),
    "Poetry's source": (
        "simple/",
        {"requirements": ["."]},
        {
            "pyproject.toml": POETRY
            + 'corp = {version = "*", source = "a"}\n[[tool.poetry.source]]\nname = "a"\nurl = "@@"'
        },
    ),
}


def can_stand(form, place):
    """Whether a query or a whole variable makes an address that any tool would take there."""
    path = PLACES[place][0]
    if "query" in form:
        return path in (WHEEL, ARCHIVE, "flat/", "r.txt")
    return form != "whole variable" or place not in ("[project]", "Poetry's source")


CASES = [case for case in itertools.product(FORMS, PLACES) if can_stand(*case)]
SECRETS = st.text(string.ascii_letters + string.digits + "-_~", min_size=4, max_size=12)


def serve_everything(upstream, folder, owner):
    """Serve `corp` and torch in every way, under a private folder."""
    corp, archive = wheel("corp", "1.0"), projects.source("corp")
    torch = builds.torch("2.9.0+rocm6.2")
    projects.publish(upstream)
    for path, style, files in [
        ("simple", "pytorch", [corp, projects.backend()]),  # its links hold the whole path
        ("rocm", "bare", [torch]),
        ("cpu", "bare", [wheel("torch", "2.9.0+cpu", tag=builds.tag())]),
        ("flat", "flat", [corp, torch]),
    ]:
        upstream.index(f"/{GENERAL}/private/{folder}{path}/", style).add(*files)
    for name, data in (WHEEL, corp.data), (ARCHIVE, archive.data), ("r.txt", b"tiny"):
        projects.serve_file(upstream, folder + name, data)
    projects.commit(owner, projects.project("corp"))
    projects.serve_repository(owner, f"{folder}corp")


def plant(user, form, place, secret):
    """Write the user's files with the secret in one place, and return their names."""
    host = f"{user.upstream.url.removeprefix('http://')}/{GENERAL}"
    path, keys, files = PLACES[place]
    address = FORMS[form].format(secret=secret, host=host, path=path)
    user.env |= {"TOKEN": secret, "BASE": f"http://{host}/private/{secret}"}
    default = "." if "pyproject.toml" in files else "-r r.txt" if files else "corp"
    keys = {"requirements": [default]} | ({} if "find-links" in keys else {"index": "none"}) | keys
    files = {"rocmlock.toml": user.settings(**keys).read("rocmlock.toml"), **files}
    user.write_all({name: text.replace("@@", address, 1) for name, text in files.items()})
    return {user.root / name for name in files}


def leaks(homes, typed, outputs, secret):
    """Return each output and file, other than those that the user typed, that holds the secret."""
    spellings = [secret.encode(), base64.b64encode(f"me:{secret}".encode()).rstrip(b"=")]
    files = (p for home in homes for p in home.rglob("*") if p.is_file() and not p.is_symlink())
    contents = {path: bytes(path) + path.read_bytes() for path in files if path not in typed}
    contents |= {text: text.encode() for text in outputs}
    return [place for place, data in contents.items() if any(s in data for s in spellings)]


def try_to_leak(folder, form, place, secret):
    upstream = Upstream()
    user, owner, colleague = (User(folder / name, upstream) for name in ("a", "b", "c"))
    try:
        serve_everything(upstream, f"{secret}/" * ("path" in form or "whole" in form), owner)
        if "login" in form:
            projects.require_login(upstream, f"me:{secret}")
        typed = plant(user, form, place, secret) | plant(colleague, form, place, secret)
        done = [user("lock", "--build", "-v")]
        done += [user("sbom"), user("bundle", "create", "b.tar"), user("status")]
        colleague.checks_out(user)
        # Their mirror is empty, so the files come from upstream. A native wheel cannot.
        done.append(colleague("fetch", status=int("entry" in place)))
        upstream.hook = lambda request: setattr(request, "status", 400)
        colleague.env["ROCMLOCK_MIRROR"] += "-empty"
        done.append(colleague("lock", "--upgrade", "--build", status=1))
    finally:
        upstream.stop()
    outputs = [one.stdout + one.stderr for one in done]
    assert leaks([user.home, colleague.home], typed, outputs, secret) == []


def test_a_token_in_a_path_is_stored_as_it_is_written(user, upstream):
    url = projects.serve_file(upstream, f"hunter2/{WHEEL}", wheel("corp", "1.0").data)
    written = url.replace("hunter2", "${TOKEN}")
    user.write("r.txt", f"corp @ {written}")
    user.settings(["-r r.txt"], index="none")("lock", env={"TOKEN": "hunter2"})
    assert user.facts("corp")["source"] == written
    assert quote(written, safe=":") in user("sbom").stdout
    assert leaks([user.home], set(), [], "hunter2") == []
    assert leaks([user.home], set(), [], "{TOKEN}") != []


@settings(max_examples=6)
@given(case=st.sampled_from(CASES), secret=SECRETS)
def test_a_planted_secret_is_found_nowhere(tmp_path_factory, case, secret):
    try_to_leak(tmp_path_factory.mktemp("secret"), *case, f"s3cr{secret}")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("form", "place"),
    [
        pytest.param(*case, marks=[pytest.mark.long] if n % 5 else [])
        for n, case in enumerate(CASES)
    ],
)
def test_no_place_keeps_any_form_of_secret(tmp_path, form, place):
    try_to_leak(tmp_path, form, place, "s3cret-Value")


def test_a_login_in_an_entry_or_a_projects_name_is_not_stored(user, upstream):
    projects.publish(upstream)
    check = "import os; assert ':hunter2@' in os.environ['SITE']"
    upstream.pypi.add(projects.source("corp", build=check.replace("hunter2", "hunt' 'er2")))
    address = "https://me:hunter2@files.test/x"
    entry = {"name": "corp", "env": {"SITE": address}, "toolchain": address}
    user.settings(["corp"], build=[entry], project=address)
    done = [user("lock", "-v"), user("bundle", "create", "b.tar"), user("sbom"), user("history")]
    outputs = [one.stdout + one.stderr for one in done]
    assert leaks([user.home], {user.root / "rocmlock.toml"}, outputs, "hunter2") == []
