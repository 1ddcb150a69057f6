"""Indexes that the project's files name, and those that only this machine's pip knows."""

import re

import pytest

from tests.support import builds, projects
from tests.support.networks import Authority, configure_pip
from tests.support.projects import project, publish, require_login
from tests.support.upstream import GENERAL, Upstream
from tests.support.wheels import wheel


@pytest.fixture
def private(upstream):
    index = upstream.index(f"/{GENERAL}/private/", "bare", hashes=True)
    index.add(wheel("corp", "1.0", ["six"], mark="ours"))
    return index


@pytest.fixture
def namesake(user, upstream, tmp_path):
    """A newer `corp` on the general index. Returns the file that its build would leave."""
    ran, user.env["ROCMLOCK_SANDBOX"] = tmp_path / "namesake-ran", "off"
    publish(upstream, "six 1.17")
    upstream.pypi.add(projects.source("corp", "9.0", build=f"open({str(ran)!r}, 'w')"))
    return ran


def listing(user, *lines, **keys):
    user.write("requirements.txt", "\n".join(lines))
    return user.settings(["-r requirements.txt"], **{"index": "none"} | keys)


def paste(user, line):
    user.write("rocmlock.toml", f"{user.read('rocmlock.toml')}{line}\n")


def test_index_url_takes_the_place_of_the_general_index(user, new_user, private, namesake):
    error = listing(user, f"--index-url {private.url}", "corp").fails_cleanly("lock")
    assert f"{private.url} has no six" in error
    paste(user, re.search(r'sources\.six = "pypi"', error)[0])
    assert user.lock() == {"corp": "1.0", "six": "1.17"}
    assert user.facts("corp")["source"] == private.url and not namesake.exists()
    assert new_user().checks_out(user).python("import corp; print(corp.MARK)") == "ours"


UV_INDEX = '[[tool.uv.index]]\nurl = "{}"\n'
POETRY_SOURCES = (
    '[[tool.poetry.source]]\nname = "corp"\nurl = "{}"\n[[tool.poetry.source]]\nname = "PyPI"\n'
)


@pytest.mark.parametrize(
    ("requirements", "files"),
    [
        (["-r r.txt"], {"r.txt": "corp\n--extra-index-url {}"}),
        (["-r r.txt"], {"r.txt": "--extra-index={} --trusted-host 127.0.0.1\ncorp"}),
        (["corp", "-c c.txt"], {"c.txt": "--extra-index-url '{}'"}),
        (["corp"], {"pyproject.toml": UV_INDEX}),
        (["corp"], {"uv.toml": 'extra-index-url = ["{}"]'}),
        (["."], project("app", ["corp"], more=UV_INDEX)),
        (["."], project("app", ["corp"], more=POETRY_SOURCES)),
        (["./lib"], {f"lib/{n}": t for n, t in project("lib", ["corp"], more=UV_INDEX).items()}),
    ],
)
def test_the_first_index_that_has_a_name_is_the_only_one(
    user, private, namesake, requirements, files
):
    user.write_all({name: text.replace("{}", private.url) for name, text in files.items()})
    assert user.settings(requirements, index="none").lock() == {"corp": "1.0", "six": "1.17"}
    assert not namesake.exists() and user.facts("six")["source"] == "pypi"


def test_a_supplemental_source_comes_after_the_general_index(user, upstream, private):
    publish(upstream, "six 1.17")
    private.add(wheel("six", "9"))
    source = f'[[tool.poetry.source]]\nname = "a"\nurl = "{private.url}"\npriority = "supplemental"'
    user.write_all(project("app", ["corp"], more=source))
    assert user.settings(["."], index="none").lock() == {"corp": "1.0", "six": "1.17"}


def test_a_pin_stays_only_while_its_index_is_the_first_that_has_it(user, upstream, private):
    publish(upstream, "six 1.17", "corp 1.0", "other 1")
    assert listing(user, "corp").lock() == {"corp": "1.0"}
    lines = [f"--extra-index-url {private.url}", "corp"]
    assert "other settings: options" in listing(user, *lines).fails("lock", "--check")
    error = user.fails_cleanly("lock", "--offline")
    assert "can tell whether it has corp" in error and "lock without --offline" in error
    user("lock")
    assert (user.facts("corp")["source"], user.facts("six")["source"]) == (private.url, "pypi")
    user("lock", "--upgrade", "--offline")

    private.add(wheel("six", "1.16"))
    del private.links["corp"]  # it is pruned, and its namesake must not take its place
    assert listing(user, *lines, "other").lock() == {"corp": "1.0", "other": "1", "six": "1.16"}
    assert user.python("import corp; print(corp.MARK)") == "ours"


@pytest.mark.parametrize("status", [401, 403])
def test_an_index_that_refuses_is_not_passed_over(user, upstream, private, namesake, status):
    require_login(upstream, "me:pw")
    check = upstream.hook
    upstream.hook = lambda r: (check(r), r.status and setattr(r, "status", status))
    error = listing(user, f"--extra-index-url {private.url}", "corp").fails_cleanly("lock")
    assert "~/.netrc" in error and not namesake.exists()
    user.write("../.netrc", "machine 127.0.0.1 login me password pw")
    assert user.lock() == {"corp": "1.0", "six": "1.17"}


def test_a_bucket_that_lists_its_projects_may_answer_403_for_others(user, upstream, namesake):
    bucket = upstream.index("/bucket.test/simple/", "bare")
    bucket.add(wheel("corp", "1.0", ["six"]))
    pins = listing(user, f"--extra-index-url {bucket.url}", "corp").lock()
    assert pins == {"corp": "1.0", "six": "1.17"}


@pytest.mark.slow
def test_find_links_adds_candidates(user, upstream):
    publish(upstream, "a 2", "b 1", "c 1")
    for file in (wheel("a", "1"), wheel("b", "2"), wheel("c", "1", mark="ours")):
        user.write(f"list/wheels/{file.filename}", file.data)
    user.write("list/r.txt", "-f wheels\na\nb\nc")
    assert user.settings(["-r list/r.txt"], index="none").lock() == {"a": "2", "b": "2", "c": "1"}
    assert user.python("import c; print(c.MARK)") == "ours"

    user.write("list/r.txt", "-f wheels\n--no-index\na\nb")
    assert user.lock() == {"a": "1", "b": "2"}
    user.write("list/r.txt", "-f wheels\n--no-index\na\nd")
    assert "--no-index is set, and no --find-links has d" in user.fails_cleanly("lock")
    user.write("list/wheels/d-1-py3-none-any.whl", wheel("d", "1").data)
    assert user.lock() == {"a": "1", "d": "1"}

    user.write("list/r.txt", "-f whels\nc")
    assert "line 1: there is nothing at list/whels" in user.fails_cleanly("lock")
    user.write("list/r.txt", "c")
    assert user.lock() == {"c": "1"}


def test_addresses_for_the_stack_are_passed_over_and_named(user, upstream, nightly):
    addresses = [
        "https://download.pytorch.org/whl/cpu",
        "https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2",
        f"{upstream.url}/kernels.test/whl/cu128",
    ]
    own = "--index-url https://download.pytorch.org/whl/nightly/rocm6.2"
    lines = [own, *(f"--extra-index-url {url}" for url in addresses), "torch", "numpy"]
    stderr = listing(user, *lines, index="pytorch-nightly")("lock").stderr
    assert re.findall(r"passed over (\S+)/;", stderr) == addresses
    assert user.pins()["numpy"] == "2.1.3"
    assert not [r for r in upstream.log if re.search("cpu|radeon|cu128", r.path)]


def test_the_pypi_key_stays_behind_an_index_url(user, upstream, private, namesake):
    listing(user, f"-i {private.url}", "corp", pypi=upstream.pypi.url)
    assert user.lock() == {"corp": "1.0", "six": "1.17"}


def test_exclude_newer_binds_a_declared_index(user, private, namesake):
    listing(user, f"--extra-index-url {private.url}", "corp", exclude_newer="2026-01-01")
    error = user.fails_cleanly("lock")
    assert "gives no upload times for corp" in error
    paste(user, re.search(r"sources\.corp = .*", error)[0])
    user.upstream.pypi.times["six-1.17-py3-none-any.whl"] = "2025-01-01T00:00:00Z"
    assert user.lock() == {"corp": "1.0", "six": "1.17"}


@pytest.mark.slow
@pytest.mark.parametrize("choice", [0, 1])
def test_a_namesake_on_pips_extra_index_stops_the_lock_before_any_build(
    user, upstream, private, namesake, choice
):
    require_login(upstream, "me:hunter2")
    private.add(upstream.pypi.file("six"))
    configure_pip(user, extra_index_url=private.url.replace("//", "//me:hunter2@"))
    error = user.settings(["corp", "six"], index="none").fails_cleanly("lock")
    assert not namesake.exists() and not [name for name in upstream.served() if "corp" in name]
    lines = re.findall(r"^  (sources\..*)", error, re.M)
    assert lines == [f'sources.corp = "{private.url}"', 'sources.corp = "pypi"']
    paste(user, lines[choice])
    assert user.lock() == {"corp": ["1.0", "9.0"][choice], "six": "1.17"}


def test_a_package_that_only_pips_find_links_has_gets_its_line(user, upstream):
    publish(upstream, "six 1.17")
    folder = user.write("../wheels/corp-1-py3-none-any.whl", wheel("corp", "1").data).parent
    user.env["PIP_FIND_LINKS"] = str(folder)
    error = user.settings(["corp", "six"], index="none").fails_cleanly("lock")
    [line] = re.findall(r"^  (sources\..*)", error, re.M)
    paste(user, line)
    assert user.lock() == {"corp": "1", "six": "1.17"}


def test_an_extra_index_of_pips_that_cannot_be_read_stops_the_lock(user, upstream, private):
    publish(upstream, "six 1.17")
    require_login(upstream, "me:pw")
    user.settings(["six"], index="none")
    error = user.fails_cleanly("lock", env={"PIP_EXTRA_INDEX_URL": private.url})
    assert "cannot tell which packages" in error and "take it out of pip's settings" in error
    assert user.lock() == {"six": "1.17"}


@pytest.mark.parametrize("page", ["", "links.html"])
def test_a_source_may_be_a_flat_page(user, new_user, upstream, page):
    flat = upstream.index("/files.test/corp/", "flat")
    flat.add(wheel("corp", "1.0"))
    upstream.put("/files.test/corp/links.html", upstream.page(flat.path).encode())
    error = user.settings(["corp"], sources={"corp": f"{flat.url}typo"}).fails_cleanly("lock")
    assert "check the address in sources.corp" in error
    assert user.settings(["corp"], sources={"corp": flat.url + page}).lock() == {"corp": "1.0"}
    assert new_user().checks_out(user).installed() == {"corp"}


def test_a_companion_from_a_declared_index_is_an_ordinary_package(user, nightly, private):
    private.add(wheel("torchao", "0.1"))
    listing(user, f"--extra-index-url {private.url}", "torchao", index="pytorch-nightly")
    assert user.lock() == {"torchao": "0.1"} and "rocm" not in user.facts("torchao")


def test_a_twin_does_not_search_its_siblings_index(user, upstream, nightly):
    builds.cpu(upstream, builds.days("2024-11-22", 1))
    lines = f"--index-url {nightly.url}", "torch", "numpy"
    listing(user, *lines, index=nightly.url, arch=["gfx942", "cpu"])("lock")
    assert user.facts("numpy", "-cpu")["source"] == user.facts("numpy", "-gfx")["source"] == "pypi"


def test_a_files_trusted_host_is_honoured(user, tmp_path):
    server = Upstream(Authority(tmp_path).tls)
    server.pypi.add(wheel("a", "2"))
    try:
        assert "TLS failed" in listing(user, f"-i {server.pypi.url}", "a").fails("lock")
        listing(user, f"-i {server.pypi.url} --trusted-host 127.0.0.1", "a")
        assert user.lock() == {"a": "2"}
    finally:
        server.stop()
