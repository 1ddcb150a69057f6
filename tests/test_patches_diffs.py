"""The diffs and globs that a [[patch]] takes, and the zips that it is applied to."""

import io
import random
import subprocess
import zipfile

import pytest

from rocmlock.wheel import unified_diff
from rocmlock.wheel.zip_layout import check_headers
from tests.support.patched import contents, derived, sha256
from tests.support.wheels import File, wheel

LINES = "".join(f"line {number}\n" for number in range(20)).encode()
OLD = {
    "pkg/__init__.py": LINES,
    "pkg/gone.py": b"gone\n",
    "pkg/emptied.py": b"soon empty\n",
    "pkg/moved.py": LINES.upper(),
    "pkg/open end.txt": b"one\ntwo",
    "pkg/caf\xe9.txt": b"caf\xe9\n\x0c\n",
    "pkg/dos.txt": b"one\r\ntwo\r\n",
}
NEW = {
    "pkg/__init__.py": LINES.replace(b"line 2\n", b"-- two\n").replace(b"line 19\n", b"end"),
    "pkg/sub/added.py": b"added\n",
    "pkg/emptied.py": b"",
    "pkg/renamed.py": LINES.upper() + b"more\n",
    "pkg/open end.txt": b"one\ntwo\nthree\n",
    "pkg/caf\xe9.txt": b"caf\xe9s\n\x0c\n",
    "pkg/dos.txt": b"one\r\n2\r\n",
}
HUNK = "@@ -1 +1 @@\n-gone\n+here\n"


def diff_of(path, hunk=HUNK):
    return f"--- a/{path}\n+++ b/{path}\n{hunk}"


def with_patches(user, *patches):
    tables = [{"name": "pkg", **patch} for patch in patches]
    return user.settings(["pkg"], index="none", patch=tables)


@pytest.fixture
def package(upstream):
    upstream.pypi.add(wheel("pkg", "1.0", files=OLD))


def test_every_tools_diff_gives_the_same_wheel(user, package):
    user.write_all(OLD, "a").write_all(NEW, "b").write_all(OLD, "git")
    script = """
        TZ=America/Lima diff -ruN a b > ruN.diff
        git diff --no-index --no-prefix --no-renames a b > no-index.diff
        cd git; git init -q; git add -A; git commit -qm old
        rm -r pkg; cp -r ../b/pkg .; git add -A
        git diff --cached > ../git.diff
        git commit -qm 'Mend it' -m '- a list'; git format-patch -1 --stdout > ../mail.diff
    """
    user.sh("sh", "-c", script)
    plain = (user.root / "git.diff").read_bytes()
    user.write("crlf.diff", b"\xef\xbb\xbf" + plain.replace(b"\n", b"\r\n"))
    user.write("german.diff", plain.replace(b"No newline at", b"Kein Zeilenumbruch").rstrip())
    hashes = set()
    for name in ("ruN", "no-index", "git", "mail", "crlf", "german"):
        with_patches(user, {"diff": f"{name}.diff"})("lock")
        assert contents(derived(user, "pkg")) == NEW, name
        hashes.add(sha256(user, "pkg"))
    # The bytes are pinned, since a lost wheel must come out the same under any later release.
    assert hashes == {"6d3b81b00bc85c5569825dcee58caf6a629f6a1b49b6b71468b6a3a4b5665afc"}


def test_patches_of_one_package_apply_in_order(user, package):
    user.write("1.diff", f"--- a/pkg/gone.py.orig\n+++ b/pkg/gone.py\n{HUNK}".encode("utf-16"))
    mode = "diff --git a/pkg/gone.py b/pkg/gone.py\nold mode 100644\nnew mode 100755\n"
    user.write("2.diff", mode + diff_of("pkg/gone.py", "@@ -1 +1 @@\n-here\n+there\n"))
    patches = [{"diff": "1.diff", "remove": ["./pkg/*.txt", "**/[_em]*.py"]}, {"diff": "2.diff"}]
    with_patches(user, *patches)("lock")
    assert contents(derived(user, "pkg")) == {"pkg/gone.py": b"there\n"}
    with zipfile.ZipFile(derived(user, "pkg")) as archive:
        assert archive.getinfo("pkg/gone.py").external_attr >> 16 == 0o100755
    assert "2.diff: pkg/gone.py does not" in with_patches(user, *patches[::-1]).fails("lock")


BAD_DIFFS = {
    "holds no unified diff": "1c1\n< gone\n---\n> here\n",
    "leads out of the wheel": diff_of("../pkg/gone.py"),
    "/site/pkg/gone.py leads out": f"--- /site/pkg/gone.py\n+++ /site/pkg/gone.py\n{HUNK}",
    "after its first part": f"--- gone.py\n+++ gone.py\n{HUNK}",
    "shorter than expected": diff_of("pkg/gone.py", "@@ -1,2 +1,2 @@\n-gone\n+here\n"),
    "line 6: the hunk is longer": diff_of("pkg/gone.py") + "+more\n",
    "line 6: this hunk cannot be read": diff_of("pkg/gone.py") + "@@ ... @@\n+more\n",
    "leaves out a difference": diff_of("pkg/gone.py") + "Only in b/pkg: new.py\n",
    "binary file": "Binary files a/pkg/x.so and b/pkg/x.so differ\n",
    "a link": "diff --git a/x b/x\nnew file mode 120000\n--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+/\n",
}
UNFIT_DIFFS = {
    "write a/pkg/gone.py": diff_of("src/pkg/gone.py"),
    "METADATA cannot be patched": diff_of("pkg-1.0.dist-info/METADATA"),
    "has pkg/gone.py already": "--- /dev/null\n+++ b/pkg/gone.py\n@@ -0,0 +1 @@\n+x\n",
    "more lines than the diff deletes": "--- a/pkg/dos.txt\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n",
    "without -U0": diff_of("pkg/gone.py", "@@ -1,0 +2 @@\n+x\n"),
    "come out as they were": diff_of("pkg/dos.txt", "@@ -1 +1 @@\n-one\r\n+one\n"),
}
BAD_TABLES = {
    "needs `name`, and `diff` or `remove`": {"remove": []},
    "did you mean `diff`?": {"dif": "x.diff"},
    "there is no file `x.diff`": {"diff": "x.diff"},
    "no glob inside a wheel": {"remove": "../*"},
}


def test_what_cannot_be_applied_is_refused(user, package):
    user.settings(["pkg"], index="none")("lock")
    for cause, table in BAD_TABLES.items():
        assert cause in with_patches(user, table).fails_cleanly("lock", status=2)
    for status, diffs in ((2, BAD_DIFFS), (1, UNFIT_DIFFS)):
        for cause, text in diffs.items():
            user.write("x.diff", text)
            assert cause in with_patches(user, {"diff": "x.diff"}).fails_cleanly(
                "lock", status=status
            )
    assert "cannot be patched" in with_patches(user, {"remove": "pkg*"}).fails_cleanly("lock")
    assert "did you mean `pkg/gone.py`" in with_patches(user, {"remove": "g*.py"}).fails("lock")


class Unseekable(io.BytesIO):
    """Makes zipfile write data descriptors."""

    def seek(self, *arguments):
        raise OSError


def rezipped(file, buffer, more=(), **options):
    with (
        zipfile.ZipFile(io.BytesIO(file.data)) as old,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w", **options) as member:
                member.write(old.read(name))
        for name, data in more:
            new.writestr(name, data)
    return File(file.project, file.filename, buffer.getvalue(), file.metadata)


def test_members_are_copied_as_they_are_and_a_careless_record_is_mended(user, upstream):
    more = [
        ("old/", ""),
        ("old/x.py", ""),
        ("pkg/un,listed", "x"),
        ("pkg-1.0.dist-info/RECORD.jws", ""),
    ]
    file = rezipped(wheel("pkg", "1.0", files=OLD), Unseekable(), more, force_zip64=True)
    upstream.pypi.add(file)
    with_patches(user, {"remove": "old/"})("lock")
    path = derived(user, "pkg")
    assert contents(path) == OLD | {"pkg/un,listed": b"x"}
    check_headers(path, path.name)
    with zipfile.ZipFile(io.BytesIO(file.data)) as old, zipfile.ZipFile(path) as new:
        kept = old.getinfo("pkg-1.0.dist-info/RECORD").header_offset
        assert path.read_bytes()[:kept] == file.data[:kept]
        assert not [name for name in new.namelist() if name.endswith(("/", ".jws"))]
    assert user.installed() == {"pkg"}


@pytest.mark.slow
def test_more_members_than_a_plain_zip_can_count(user, upstream):
    upstream.pypi.add(wheel("pkg", "1.0", files={f"pkg/{n}": "" for n in range(66_000)}))
    with_patches(user, {"remove": "pkg/1"})("lock")
    assert len(contents(derived(user, "pkg"))) == 65_999
    check_headers(derived(user, "pkg"), "pkg")


@pytest.mark.slow
def test_hunks_apply_exactly_where_gnu_patch_applies_them(tmp_path):
    rng = random.Random(0)

    def edited(lines, times):
        lines = list(lines)
        for _ in range(times):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randrange(3)] = rng.choices("abcd", k=rng.randrange(3))
        return lines

    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, **options)

    outcomes = set()
    for _ in range(300):
        old = rng.choices("abcd", k=rng.randrange(8, 40))
        end = rng.choice(["\n", "\n", ""])
        (tmp_path / "old").write_text("\n".join(old) + end)
        (tmp_path / "new").write_text("\n".join(edited(old, 3)) + end)
        (tmp_path / "x").write_bytes(later := ("\n".join(edited(old, 2)) + end).encode())
        labels = "--label", "a/x", "--label", "b/x"
        if not (diff := run("diff", f"-U{rng.randrange(1, 4)}", *labels, "old", "new").stdout):
            continue
        failed = run("patch", "-p1", "--fuzz=0", "--force", input=diff).returncode
        [change] = unified_diff.parse(diff.decode(), "x.diff")
        try:
            ours = unified_diff.apply(change.hunks, later)
        except unified_diff.Mismatch:
            ours = None
        assert ours == (None if failed else (tmp_path / "x").read_bytes()), (diff, later)
        outcomes.add(ours is None)
    assert outcomes == {True, False}
