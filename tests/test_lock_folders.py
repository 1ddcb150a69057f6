"""Builds run as root in a copy of the lock's folder, so every file in it counts."""

import pytest

from tests.support import releases
from tests.support.user import TARGET

FOLDER = f"locks/{TARGET}"


@pytest.fixture
def locked(user, nightly):
    user.settings()("lock")
    return user


def test_an_edited_preflight_fails_every_check_and_is_written_again(locked):
    before, name = locked.lock_bytes(), f"{FOLDER}/preflight.py"
    locked.write(name, before[name] + b"print('more')\n")
    for command in (["lock", "--check"], ["fetch"], ["sync"], ["status", "--check", "--offline"]):
        assert "edited files: preflight.py\nhint: run `rocmlock lock`" in locked.fails(*command)
    locked("lock")
    assert locked.lock_bytes() == before
    locked.write(name, before[name] + b"# \xff\n")
    locked("lock")
    assert locked.lock_bytes() == before


def test_an_earlier_releases_folder_passes_with_either_line_ending(user, nightly, release):
    releases.inherit(user, release, "trio")
    user("lock", "--check")
    for name, data in user.lock_bytes().items():
        user.write(name, data.replace(b"\n", b"\r\n"))
    user("lock", "--check")


def test_a_link_in_place_of_a_file_is_replaced_and_never_written_through(locked):
    path = locked.lock_folder() / "preflight.py"
    elsewhere = path.rename(locked.root / "mine.py")
    path.symlink_to(elsewhere)
    assert "edited files: preflight.py" in locked.fails("lock", "--check")
    elsewhere.write_text("mine")
    locked("lock")
    assert not path.is_symlink() and elsewhere.read_text() == "mine"
    locked("lock", "--check")


def test_a_foreign_file_is_named_and_never_deleted(locked):
    folder = locked.lock_folder()
    locked.write_all(dict.fromkeys(["re.py", "uv.toml", "layer-x.txt", "pip/a.py"], "x"), FOLDER)
    (folder / "notes.md").symlink_to("nowhere")
    names = ["layer-x.txt", "notes.md", "pip", "re.py", "uv.toml"]
    listed = "".join(f"  {FOLDER}/{name}\n" for name in names)
    for command in (["lock", "--check"], ["lock"], ["fetch"]):
        assert listed in locked.fails(*command)
    assert listed in locked.settings(["torch"]).fails("lock")
    assert len(locked.json("history")["locks"]) == 1
    for name in names:
        (folder / name).rename(locked.home / name)
    locked("lock")


def test_notes_stay_and_another_locks_layer_goes(locked):
    notes = dict.fromkeys(["README.md", "OWNERS", ".gitattributes", "pylock.toml.orig"], "x")
    locked.write_all(notes, FOLDER)("lock", "--check")
    before = locked.lock_bytes()
    locked.write(f"{FOLDER}/layer-group-old.txt", before[f"{FOLDER}/layer-rest.txt"])
    assert "layer-group-old.txt" in locked.fails("lock", "--check")
    locked("lock")
    assert locked.lock_bytes() == before
