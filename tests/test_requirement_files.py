"""Requirement lines and files as pip takes them."""

import json

import pytest

from tests.support.projects import publish, serve_file
from tests.support.wheels import wheel


def test_a_changed_hash_takes_the_new_file(user, upstream):
    for mark in ("old", "new"):
        file = wheel("foo", "1.0", mark=mark)
        url = serve_file(upstream, file.filename, file.data)
        user.settings([f"foo @ {url}#sha256={file.sha256}"])
        assert "out of date" in user.fails("lock", "--check")
        user("lock")
        assert user.python("import foo; print(foo.MARK)") == mark
    error = user.settings([f"foo @ {url}#sha256={'0' * 64}"]).fails_cleanly("lock")
    assert "0" * 64 in error and file.sha256 in error


def test_exclude_and_a_false_override_drop_a_line_of_another_file(user, upstream):
    publish(upstream, "opencv-python 4", "numpy 2.1")
    upstream.pypi.add(wheel("vision", "1", ["opencv-python"]))
    user.write("theirs.txt", "opencv-python\nvision\n")
    assert user.settings(["-r theirs.txt"]).lock().keys() == {"opencv-python", "vision"}
    assert user.settings(["-r theirs.txt"], exclude=["opencv-python"]).lock() == {"vision": "1"}
    user.settings(["-r theirs.txt", "numpy"], overrides=["opencv-python; sys_platform == 'never'"])
    assert user.lock() == {"vision": "1", "numpy": "2.1"}


def test_files_with_a_byte_order_mark(user, upstream):
    encodings = {"little": "utf-16-le", "big": "utf-16-be", "eight": "utf-8"}
    for name, encoding in encodings.items():
        publish(upstream, f"{name} 1", f"{name} 2")
        user.write(f"{name}.txt", f"\ufeff{name}==1\r\n# café\r\n".encode(encoding))
    assert user.settings([f"-r {name}.txt" for name in encodings]).lock() == dict.fromkeys(
        encodings, "1"
    )


def test_a_glob_takes_every_match_and_must_have_one(user, upstream):
    publish(upstream, "a 1", "b 1", "c 1")
    user.write_all({"a.txt": "a", "b.txt": "b", "c.in": "c"}, "requirements")
    assert user.settings(["-r requirements/*.txt"]).lock() == {"a": "1", "b": "1"}
    user.write("requirements/c.txt", "c")
    assert "out of date" in user.fails("lock", "--check")
    error = user.settings(["a", "-r requirements/*.pip"]).fails_cleanly("lock", status=2)
    assert "rocmlock.toml" in error and "no file matches requirements/*.pip" in error


def test_a_variable_outside_a_login_must_be_set(user, upstream):
    file = wheel("foo", "1.0")
    url = serve_file(upstream, f"nightly/{file.filename}", file.data)
    user.write("requirements.txt", url.replace("nightly", "${CHANNEL}"))
    user.settings(["-r requirements.txt"])
    assert "line 1: the variable CHANNEL is not set" in user.fails("lock", status=2)
    assert user.lock(env={"CHANNEL": "nightly"}) == {"foo": "1.0"}


def test_a_specifier_that_names_a_pre_release_admits_them_as_in_pip(user, upstream):
    publish(upstream, "c 1.0", "c 2.0.0a1")
    report = user.sh("pip", "install", "--dry-run", "--quiet", "--report", "-", "c>=0.5a1").stdout
    [pips] = json.loads(report)["install"]
    assert user.settings(["c>=0.5a1"]).lock()["c"] == pips["metadata"]["version"] == "2.0.0a1"


@pytest.mark.slow
def test_a_wheel_whose_name_lacks_its_local_label(user, new_user, upstream):
    url = serve_file(upstream, "attn-2.8-py3-none-any.whl", wheel("attn", "2.8+gabc123").data)
    assert user.settings([f"attn @ {url}"]).lock() == {"attn": "2.8+gabc123"}
    user("lock", "--check")
    other = new_user().checks_out(user)
    assert (
        other.python("import attn; print(attn.__version__)", "--installer", "pip") == "2.8+gabc123"
    )


def test_a_file_that_is_included_many_times_is_read_once(user, upstream):
    publish(upstream, "a 1", "a 2")
    user.write_all({f"{n}.txt": f"-r {n + 1}.txt\n" * 3 for n in range(18)})
    user.write_all({"18.txt": "-c 19.txt\n-r 19.txt", "19.txt": "a<2"})
    assert user.settings(["-r 0.txt"]).lock() == {"a": "1"}
