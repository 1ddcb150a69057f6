"""Locking a Python with `interpreter`. These archives cannot run; test_locked_python.py has one that can."""

import shutil
import tarfile

import pytest
from pbs_installer import get_download_link

from rocmlock.errors import Error
from rocmlock.wheel.python_archive import read_python
from tests.support import pythons
from tests.support.builds import days, fat
from tests.support.bundles import members
from tests.support.pythons import link, locked, tiny
from tests.support.sbom import Sbom
from tests.support.user import days_ago, flip_byte
from tests.support.wheels import wheel

OLD, NEW = tiny("3.11.8"), tiny("3.11.9", built="20260201")


@pytest.fixture
def small(user, upstream):
    """Returns a function that writes the settings of a project with one wheel."""
    upstream.pypi.add(wheel("six", "1.17"))
    return lambda **keys: user.settings(["six"], index="none", **keys)


@pytest.mark.slow
def test_it_is_a_file_in_the_mirror_like_any_other(user, new_user, small, upstream):
    pythons.serve(user, OLD)
    small(interpreter=OLD.url.replace("://", "://ann:s3cret@"))
    assert "+ (interpreter) 3.11.8" in user("lock").stdout
    [file] = locked(user)["files"]
    assert (file["sha256"], file["url"]) == (OLD.sha256, OLD.url)
    assert not any(b"s3cret" in data for data in user.lock_bytes().values())

    flip_byte(user.mirrored("cpython-*"))
    assert [fault["repaired"] for fault in user.json("mirror", "verify")["faults"]] == [True]
    upstream.blobs.clear()
    user("mirror", "copy", user.mirror, user.home / "copy")
    user.mirrored("cpython-*").unlink()
    assert "the mirror lacks the interpreter" in user.fails("status", "--check", "--offline")
    assert "--upgrade-package interpreter" in user.fails("fetch")
    user("mirror", "verify", "--from", user.home / "copy")
    assert user.mirrored("cpython-*").read_bytes() == OLD.data
    assert user.json("status")["targets"][0]["assets"] == {"interpreter": "3.11.8"}

    python = Sbom(user).components["cpython"]
    assert (python["type"], python["version"]) == ("platform", "3.11.8")
    assert python["hashes"] == [{"alg": "SHA-256", "content": OLD.sha256}]

    user("bundle", "create", user.home / "b.tar")
    inside = new_user()
    inside("bundle", "import", user.home / "b.tar")
    shutil.rmtree(inside.root / "locks")
    inside("lock", "--offline")
    assert inside.lock_bytes() == user.lock_bytes()
    wheels = inside.root / inside("fetch", "--offline").stdout.strip()
    assert (wheels / ".layers/python" / OLD.filename).read_bytes() == OLD.data


@pytest.mark.slow
def test_it_moves_on_upgrade_and_not_with_the_night(user, upstream):
    fat(upstream, days("2024-11-11", 2))
    pythons.list_as_standalone(days_ago(user, 100), tiny("3.12.1"), OLD)
    user.settings(["torch"], interpreter="standalone")("lock", "--night", "2024-11-11")
    assert locked(user)["label"] == "3.11.8+20260101"
    user.commit("sent")

    pythons.list_as_standalone(user, NEW, OLD)
    user("lock", "--night", "latest")
    user("bundle", "create", user.home / "night.tar", "--since", "sent")
    assert not any(name.endswith(".tar.gz") for name in members(user.home / "night.tar"))
    before = user.lock_bytes()
    assert "+ (interpreter) 3.11.9+20260201" in user("lock", "--upgrade", "--dry-run").stdout
    assert user.mirrored("cpython-*").name == OLD.filename

    days_ago(user, 99)
    [change] = user.json("lock", "--upgrade")["targets"][0]["changes"]
    assert (change["name"], change["kind"]) == ("(interpreter)", "version")
    assert (change["old"]["sha256"], change["new"]["version"]) == (OLD.sha256, "3.11.9+20260201")
    assert (
        "| (interpreter) | `3.11.8+20260101` | `3.11.9+20260201` |"
        in user("diff", "--markdown").stdout
    )
    assert user.json("history")["locks"][0]["changed"] == ["(interpreter)"]
    user("bundle", "create", user.home / "new.tar", "--since", "sent")
    assert f"files/{NEW.sha256}/{NEW.filename}" in members(user.home / "new.tar")
    user("rollback")
    assert user.lock_bytes() == before

    user("lock", "--upgrade-package", "interpreter", "--offline")
    assert locked(user)["label"] == "3.11.9+20260201"
    user("lock", "--upgrade-package", "interpreter==3.11.8")
    assert user.lock_bytes() == before
    user("lock", "--upgrade")
    pythons.list_as_standalone(user, OLD)  # a colleague whose pbs-installer is older
    assert "unchanged" in user("lock", "--upgrade").stdout

    user.commit()
    user.sh("git", "tag", "-d", "sent")
    days_ago(user, 0)("mirror", "gc", "--keep-days", "30", "--delete")
    assert user.mirrored("cpython-*").name == NEW.filename


@pytest.mark.filterwarnings("ignore:open_text is deprecated")
def test_standalone_takes_the_address_and_hash_that_pbs_installer_knows(user, small, upstream):
    _, (url, sha256) = get_download_link("3.11", "x86_64", "linux")
    upstream.put("/" + url.removeprefix("https://").replace("%2B", "+"), OLD.data)
    pythons.serve(small(interpreter="standalone"))
    error = user.fails_cleanly("lock", env={"PBS_INSTALLER_BASE_URL": upstream.url})
    assert f"expected sha256 {sha256}" in error and f"upstream sha256 {OLD.sha256}" in error
    assert "no known archive of Python 3.11.99" in small(
        interpreter="standalone", python="3.11.99"
    ).fails("lock")


@pytest.mark.slow
@pytest.mark.parametrize(("theirs", "kept"), [(None, "3.11.9"), (tiny("3.11.10"), "3.11.10")])
def test_a_merge_keeps_the_python_that_moved_furthest(user, small, upstream, theirs, kept):
    def bump(version, archive):
        upstream.pypi.add(wheel("six", version))
        if archive:
            upstream.put("/pythons.test/latest.tar.gz", archive.data)
        user("lock", *(["--upgrade"] if archive else ["--upgrade-package", "six"]))

    small(interpreter=f"{upstream.url}/pythons.test/latest.tar.gz")
    bump("1.18", OLD)
    user.merge(ours=lambda: bump("1.20", NEW), theirs=lambda: bump("1.19", theirs))
    assert f"kept interpreter {kept}, not" in user("lock").stderr
    assert locked(user)["label"] == kept


@pytest.mark.slow
def test_two_builds_of_one_version_are_for_the_user_to_merge(user, small, upstream):
    def bump(built):
        upstream.put("/pythons.test/latest.tar.gz", tiny(built=built).data)
        user("lock", "--upgrade")

    small(interpreter=f"{upstream.url}/pythons.test/latest.tar.gz")
    bump("1")
    user.merge(ours=lambda: bump("2"), theirs=lambda: bump("3"))
    assert "`rocmlock lock -P interpreter`" in user.fails_cleanly("lock")
    user("lock", "-P", "interpreter")
    assert locked(user)["files"][0]["sha256"] == tiny(built="2").sha256


@pytest.mark.slow
def test_a_twin_shares_it_and_a_rollback_to_other_settings_restores_it(user, small, upstream):
    address = f"{upstream.url}/pythons.test/latest.tar.gz"
    upstream.put("/pythons.test/latest.tar.gz", OLD.data)
    small(interpreter=address)("lock")
    first = user.json("history")["locks"][0]["id"]
    upstream.put("/pythons.test/latest.tar.gz", NEW.data)
    small(interpreter=address, arch=["gfx942", "cpu"])("lock")
    assert locked(user, "-cpu")["label"] == "3.11.8"
    small(interpreter=address, arch=["gfx942", "cpu"], constraints=["six<2"])("lock", "--upgrade")
    assert locked(user, "-cpu")["label"] == locked(user, "-gfx942")["label"] == "3.11.9"
    user("rollback", "--to", first)
    assert locked(user, "-gfx942")["label"] == "3.11.8"


def test_a_local_archive_counts_by_its_bytes_and_only_while_it_is_there(user, small):
    archive = user.write("vendor/python.tar.gz", tiny().data)
    small(interpreter="vendor/python.tar.gz")("lock")
    flip_byte(archive)
    assert "another archive" in user.fails("lock", "--check")
    archive.write_bytes(NEW.data + bytes(512))
    assert "the archive of interpreter" in user.fails("fetch")
    assert "sha256" in user("lock").stdout
    archive.unlink()
    layer = user.root / user("fetch").stdout.strip() / ".layers/python"
    assert [path.name for path in layer.iterdir()] == ["python.tar.gz"]

    assert "other settings: interpreter" in small(interpreter="system").fails("fetch")
    assert "- (interpreter) 3.11.9" in user("lock").stdout
    user("fetch")
    assert not layer.exists() and not (user.lock_folder() / "layer-python.txt").exists()


def test_a_wrong_archive_or_setting_changes_nothing(user, small):
    small()("lock")
    for archive, why in [
        (tiny("3.12.1"), "holds Python 3.12.1, and rocm6.2-gfx942-py3.11 needs 3.11"),
        (tiny(machine=pythons.AARCH64), "is for aarch64 Linux"),
        (tiny(more={"python/../../x": b""}), "would land outside its folder"),
    ]:
        pythons.serve(small(interpreter=archive.url), archive)
        assert why in " ".join(user.fails_cleanly("lock").split())
        assert not list(user.mirror.glob("records/*/interpreter"))
    assert "check `interpreter`" in small(interpreter=NEW.url).fails_cleanly("lock")
    assert "--offline is set" in user.fails_cleanly("lock", "--offline")
    assert "is no archive of a Python" in small(interpreter="/usr/bin/python3").fails(
        "lock", status=2
    )
    assert "`provided`" in small(interpreter="standalone", provided=["numpy"]).fails(
        "lock", status=2
    )


def test_a_python_that_does_not_run_here_is_not_left_behind(user, small):
    pythons.serve(small(interpreter=OLD.url), OLD)("lock")
    assert "Python 3.11.8" in user.fails("sync")
    assert not list(user.home.glob(".local/share/rocmlock/pythons/*/"))
    assert not list(user.root.glob(".rocmlock/*/venv/bin"))


def test_targets_share_dockerfile_lines_only_if_all_or_none_have_it(user, small):
    small(interpreter="standalone", target=[{"python": "3.12", "interpreter": "system"}])
    assert "has `interpreter`" in user.fails("dockerfile", "--matrix", status=2)
    small(interpreter="standalone", target=[{"python": "3.12"}])
    assert "${ROCMLOCK_TARGET}/layer-python.txt" in user("dockerfile", "--matrix").stdout


def test_the_hint_for_a_missing_python_offers_the_setting(user, small):
    small(python="3.39")("lock")
    assert 'interpreter = "standalone"' in user.fails("sync")


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"/python/x": b""}, "outside its folder"),
        ({"other/x": b""}, "not a plain path"),
        ({"python/./a": link("bin")}, "not a plain path"),
        ({"python": link("python2")}, "twice"),
        ({"python/a": link("/bin")}, "leads outside"),
        ({"python/a": link("../python/bin")}, "leads outside"),
        ({"python/a": link("."), "python/b": link("a/..")}, "leads outside"),
        ({"python/a": link("bin"), "python/a/x": b""}, "through a link"),
        ({"python/a/x": b"", "python/a": link("bin")}, "twice"),
        ({"python/a": link("a")}, "in a circle"),
        ({"python/a": link("../x", tarfile.LNKTYPE)}, "outside its folder"),
        ({"python/a": link("python/bin/python3", tarfile.LNKTYPE)}, "hard link to no file"),
        ({"python/a": link("", tarfile.FIFOTYPE)}, "a device or a pipe"),
        ({"python/rocmlock-sha256": link("bin/python3")}, "are taken"),
        ({"python/bin/python3": None}, "has no python/bin/python3"),
        ({"python/bin/python3.11": b"#!/bin/sh\n"}, "no program for Linux"),
        ({"python/include/python3.11/patchlevel.h": None}, "no patchlevel.h"),
        ({"python/lib/python3.11/os.py": None}, "no standard library"),
        ({"python/lib/python3.11/_sysconfigdata__linux_x86_64-linux-musl.py": b""}, "musl"),
    ],
)
def test_an_unsafe_or_foreign_archive_is_refused(tmp_path, more, why):
    (tmp_path / "a").write_bytes(tiny(more=more).data)
    with pytest.raises(Error, match=why):
        read_python(tmp_path / "a", "a.tar.gz")


def test_what_an_archive_holds_is_read_from_it(tmp_path):
    def read(data):
        (tmp_path / "a").write_bytes(data)
        return read_python(tmp_path / "a", "a.tar.gz")

    inner_link = {"python/lib/deep/a": link("../../bin/./python3")}
    assert read(tiny("3.13.1t", more=inner_link).data)[:2] == ("3.13.1t", "x86_64")
    assert read(tiny("3.15.0rc1", pythons.AARCH64).data)[:2] == ("3.15.0rc1", "aarch64")
    for data, why in (
        (b"<html>", "gzip"),
        (OLD.data[:-20], "damaged"),
        (OLD.data[:-8] + bytes(8), "CRC"),
    ):
        with pytest.raises(Error, match=why):
            read(data)
