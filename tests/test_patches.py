"""[[patch]] through a lock's life: a derived wheel wherever the original would be."""

import hashlib
import shutil

import pytest

from rocmlock.lockfile import folder, formats
from tests.support import builds, projects
from tests.support.patched import contents, derived, sha256
from tests.support.sbom import Sbom
from tests.support.user import TARGET
from tests.support.wheels import cuda_library, gpu_library, wheel

NIGHTS = builds.days("2024-11-11", 5)
CODE = "def answer():\n    # to be mended\n    return 41\n"
FIX = """\
--- a/torch/maths.py
+++ b/torch/maths.py
@@ -1,3 +1,3 @@
 def answer():
     # to be mended
-    return 41
+    return 42
"""
RUNTIME = "torch/lib/libhsa-runtime64.so"
PATCH = {"name": "torch", "diff": "patches/fix.diff", "remove": [f"{RUNTIME}*"]}
PROBE = (
    "import os, torch.maths as m;"
    "print(m.answer(), *sorted(os.listdir(os.path.dirname(m.__file__) + '/lib')))"
)
PATCHED, PLAIN = "42 libtorch_hip.so", "41 libhsa-runtime64.so libtorch_hip.so"


def publish(upstream, night, code=CODE, runtime=RUNTIME):
    files = {"torch/maths.py": code, runtime: "runtime"}
    torch = builds.torch(f"2.6.0.dev{night}+rocm6.2", ["filelock"], more=files)
    upstream.pytorch("6.2").add(torch)
    return torch


@pytest.fixture
def original(upstream):
    builds.ordinary(upstream.pypi)
    return publish(upstream, NIGHTS[0])


@pytest.fixture
def patched(user, original):
    user.write("patches/fix.diff", FIX)
    user.settings(["torch"], patch=[PATCH])("lock")
    return user


def test_the_derived_wheel_is_locked_beside_its_original(patched, original, new_user):
    [entry], facts = patched.packages()["torch"]["wheels"], patched.facts("torch")
    assert "url" not in entry and facts["source"] == "patched" and facts["rocm"]
    assert facts["archs"] == {"gfx942": "verified"}
    assert facts["patched"]["original"]["sha256"] == original.sha256
    assert (patched.mirror / "files" / original.sha256 / original.filename).is_file()
    assert RUNTIME not in contents(derived(patched))
    assert patched.python(PROBE) == PATCHED
    assert hashlib.sha256(patched.fetched("torch-*")).hexdigest() == sha256(patched)

    locked = patched.lock_bytes()
    assert "patching" not in patched("lock", "--upgrade").stderr
    assert patched.lock_bytes() == locked
    patched("status"), patched("mirror", "verify")

    other = new_user().settings(["torch"], patch=[PATCH])
    other.write("patches/fix.diff", "\ufeff" + FIX.replace("\n", "\r\n"))
    other("lock", umask=0o077)
    assert other.lock_bytes() == locked


def test_it_is_no_candidate_for_another_lock(patched, original, new_user, upstream):
    upstream.pytorch("6.2").delete("torch-*")
    other = new_user().settings(["torch"])
    other("lock", "--offline", "--mirror", patched.mirror)
    assert sha256(other) == original.sha256


@pytest.mark.slow
def test_an_edit_makes_the_lock_stale_and_diff_shows_it(patched, original, upstream):
    patched.commit()
    patched.python(PROBE)
    patched.write("patches/fix.diff", FIX.replace("42", "43"))
    assert "other settings: patches" in patched.fails("lock", "--check")
    assert "other settings: patches" in patched.fails("sync")
    publish(upstream, NIGHTS[1])
    preview = patched("lock", "--dry-run")
    assert "now applies patches/fix.diff" in preview.stdout and "does not try" in preview.stderr
    assert NIGHTS[0] in patched.lock("--offline")["torch"]
    assert patched.python(PROBE) == "43 libtorch_hip.so"

    table = patched("diff").stdout
    assert "no longer applies patches/fix.diff" in table and "source" not in table
    assert "`patch now applies patches/fix.diff" in patched("diff", "--markdown").stdout
    [change] = patched.json("diff")["targets"][0]["changes"]
    assert change["kind"] == "patch" and change["new"]["original"]["sha256"] == original.sha256
    assert change["new"]["patches"][0]["remove"] == PATCH["remove"]

    patched.settings(["torch"])
    assert f"no longer removes {RUNTIME}*" in patched("lock").stdout
    assert sha256(patched) == original.sha256 and patched.python(PROBE) == PLAIN


def test_why_and_the_sbom_show_it(patched, original):
    why = patched("why", "torch").stdout
    assert ", patched\n" in why and "applies patches/fix.diff" in why and RUNTIME in why
    sbom = Sbom(patched)
    torch = sbom.components["torch"]
    [ancestor] = torch["pedigree"]["ancestors"]
    assert ancestor["hashes"][0]["content"] == original.sha256
    assert torch["hashes"][0]["content"] == sha256(patched) and "externalReferences" not in torch
    assert [patch["diff"] for patch in torch["pedigree"]["patches"]] == [
        {"url": "patches/fix.diff"},
        {"text": {"content": f"remove {RUNTIME}*\n"}},
    ]
    assert sbom.facts("torch")["patch"].endswith(hashlib.sha256(FIX.encode()).hexdigest())


def test_it_follows_a_bump_until_it_no_longer_fits(patched, upstream):
    first = patched.lock_bytes()
    assert "unchanged" in patched("lock", "--upgrade", "--dry-run").stdout
    publish(upstream, NIGHTS[1], "import os\n\n" + CODE)
    assert "applies patches/fix.diff" in patched("lock", "--upgrade").stdout
    assert contents(derived(patched))["torch/maths.py"].endswith(b"return 42\n")

    second = patched.lock_bytes()
    publish(upstream, NIGHTS[2], CODE.replace("41", "40"))
    publish(upstream, NIGHTS[3], CODE.replace("41", "42"))
    publish(upstream, NIGHTS[4], runtime="torch/lib/other.so")
    for night, cause in (
        ("2024-11-13", "patches/fix.diff: torch/maths.py does not have the lines"),
        ("2024-11-14", "patches/fix.diff: torch/maths.py has this change already"),
        ("2024-11-15", f"`{RUNTIME}*` matches no file"),
    ):
        error = patched.fails("lock", "--night", night)
        assert cause in error and f"night {night}" in error
        assert patched.lock_bytes() == second
    patched("rollback")
    assert patched.lock_bytes() == first


def test_a_rollback_takes_the_patches_of_today(patched, upstream):
    publish(upstream, NIGHTS[1])
    patched.write("patches/fix.diff", FIX.replace("42", "43"))
    patched("lock", "--upgrade")
    assert "has the patches that the settings give it now" in patched("rollback").stderr
    assert NIGHTS[0] in patched.pins()["torch"]
    assert contents(derived(patched))["torch/maths.py"].endswith(b"return 43\n")


def test_a_merge_takes_one_sides_night_and_the_others_patch(patched, upstream):
    def edit():
        patched.write("patches/fix.diff", FIX.replace("42", "43"))
        patched("lock")

    publish(upstream, NIGHTS[1])
    patched.merge(edit, lambda: patched("lock", "--upgrade"))
    assert NIGHTS[1] in patched.lock()["torch"]
    assert contents(derived(patched))["torch/maths.py"].endswith(b"return 43\n")


def test_a_lost_derived_wheel_is_made_again(patched, new_user):
    path = derived(patched)
    data = path.read_bytes()
    path.unlink()
    patched("mirror", "verify", "--offline", status=None)
    assert path.read_bytes() == data

    other = new_user().checks_out(patched)
    other("fetch")
    assert other.fetched("torch-*") == data

    # A release that made other bytes of the same inputs would look like this.
    third = new_user().checks_out(patched)
    text = (third.lock_folder() / "pylock.toml").read_text().replace(sha256(patched), "0" * 64)
    folder.write_locks(third.root / "locks", [formats.parse(text, "pylock.toml")])
    assert "gave other bytes" in third.fails("fetch")
    third.settings(["torch", "numpy"], patch=[PATCH])
    assert "--upgrade-package torch" in third.fails("lock")
    third("lock", "--upgrade-package", "torch")
    assert sha256(third) == sha256(patched)


def test_gc_and_copy_keep_both_wheels(patched, original, tmp_path):
    old = derived(patched)
    patched.write("patches/fix.diff", FIX.replace("42", "43"))
    patched("lock"), patched.commit()
    patched("mirror", "gc", "--keep-days", "0", "--delete", env={"TEST_NOW": "4000000000"})
    assert not old.exists()
    patched("mirror", "copy", patched.mirror, tmp_path / "copy")
    copied = {path.parent.name for path in tmp_path.glob("copy/files/*/torch-*")}
    assert copied == {original.sha256, sha256(patched)}


def test_a_bundle_carries_the_diff_unchanged(patched, new_user, tmp_path):
    diff = FIX.replace("42", "42  # https://example.invalid/bug?id=${ID}&page=1")
    patched.write("patches/fix.diff", diff)
    patched("lock")
    assert "warning" not in patched("bundle", "create", tmp_path / "b.tar").stderr
    site = new_user()
    site("bundle", "import", tmp_path / "b.tar")
    assert site.read("patches/fix.diff") == diff
    assert site.python(PROBE, "--offline") == PATCHED


@pytest.mark.slow
def test_a_wheel_that_was_built_is_patched_and_restored(user, new_user, upstream):
    builds.ordinary(upstream.pypi)
    upstream.pypi.add(builds.backend(), builds.pure_sdist("legacy", "1.0"))
    user.write("new.diff", "--- /dev/null\n+++ b/legacy_fix.py\n@@ -0,0 +1 @@\n+FIXED = 1\n")
    user.settings(["legacy"], index="none")("lock")
    built = sha256(user, "legacy")
    user.settings(["legacy"], index="none", patch=[{"name": "Legacy", "diff": "new.diff"}])
    assert "building" not in user("lock").stderr
    assert user.facts("legacy")["patched"]["original"]["sha256"] == built
    assert "legacy==1.0" in (user.lock_folder() / "constraints.txt").read_text()
    [ancestor] = Sbom(user).components["legacy"]["pedigree"]["ancestors"]
    assert ancestor["pedigree"]["ancestors"][0]["name"] == "legacy"
    other = new_user().checks_out(user)
    other("fetch")
    assert other.fetched("legacy-*") == derived(user, "legacy").read_bytes()


def test_gpu_code_and_overlaps_are_read_again(user, upstream):
    files = {
        "ops/new.so": gpu_library(["gfx942"]),
        "ops/old.so": gpu_library(["gfx90a"]),
        "ops/cuda.so": cuda_library(),
        "ops/__init__.py": "x = 1\n",
    }
    upstream.pypi.add(wheel("ops", "1.0", files=files))
    upstream.pypi.add(wheel("rival", "1.0", files={"ops/__init__.py": "x = 2\n", "rival.py": ""}))

    def settings(*globs, rival=("ops",)):
        patches = [{"name": "ops", "remove": list(globs)}, {"name": "rival", "remove": list(rival)}]
        return user.settings(["ops", "rival"], index="none", patch=patches)

    assert "would overwrite" in settings("ops/old.so", rival=["rival.py"]).fails("lock")
    assert "has no code for gfx942" in settings("ops/new.so").fails("lock")
    assert "warning" not in settings("**/old.so", "*/cuda.*")("lock").stderr
    assert user.facts("ops")["archs"] == {"gfx942": "verified"}


def test_a_twin_inherits_only_the_patches_of_ordinary_packages(user, original, upstream):
    builds.cpu(upstream, NIGHTS[:1])
    user.write("patches/fix.diff", FIX)
    ordinary = {"name": "filelock", "remove": "filelock/__init__.py"}
    user.settings(["torch"], arch=["gfx942", "cpu"], patch=[PATCH, ordinary])("lock")
    assert "patched" in user.facts("torch", TARGET) and "patched" not in user.facts("torch", "-cpu")
    assert sha256(user, "filelock", "-cpu") == sha256(user, "filelock", TARGET)
    user.write("patches/fix.diff", FIX.replace("42", "43"))
    user("lock", "--check", "cpu")

    own = {"name": "torch", "remove": "torch/__init__.py"}
    user.settings(["torch"], target=[{"arch": "cpu", "patch": [own]}])("lock")
    assert "patched" in user.facts("torch", "-cpu") and "patched" not in user.facts("torch", TARGET)


def test_a_patch_that_nothing_applies_is_an_error(user, original, upstream):
    def error(patch, requirements=("torch",), **keys):
        user.settings(requirements, patch=[{"name": patch, "remove": "*/__init__.py"}], **keys)
        return user.fails("lock")

    assert "did you mean `torch`?" in error("troch")
    assert "`provided`" in error("filelock", provided=["filelock"])
    builds.cpu(upstream, NIGHTS[:1])
    elsewhere = {"name": "filelock", "remove": "filelock"}
    assert "[[target]]" in error(
        "torch", arch=[], target=[{"arch": "gfx942", "patch": [elsewhere]}]
    )
    assert not user.lock_bytes()

    second = {"arch": "gfx90a", "requirements": ["numpy"]}
    user.settings(["torch"], patch=[{"name": "numpy", "remove": "numpy"}], target=[second])
    assert "gfx90a-py3.11 is still to be locked" in user("lock", "gfx942").stderr
    assert "warning" not in user("lock").stderr


def test_an_alias_and_a_folder_have_no_wheel_to_patch(user, upstream):
    builds.slim(upstream, ["20260901"])
    user.settings(rocm="7.14", patch=[{"name": "triton", "remove": "triton"}])
    assert 'name = "triton-rocm"' in user.fails("lock")
    projects.publish(upstream)
    user.write_all(projects.project("app"))
    user.settings(["-e ."], index="none", patch=[{"name": "app", "remove": "app"}])
    assert "is a folder" in user.fails("lock")


@pytest.mark.slow
def test_bisect_patches_each_night_and_skips_one_that_does_not_fit(patched, upstream):
    for number, night in enumerate(NIGHTS[1:], 1):
        publish(upstream, night, "" if number == 2 else CODE)
    check = f"import torch.maths; exit(torch.maths.answer() != 42 or '{NIGHTS[4]}' in torch.__version__)"
    done = patched("bisect", "--good", NIGHTS[0], "--bad", NIGHTS[4], "--", "python", "-c", check)
    assert "cannot patch" in done.stderr and "2024-11-13: skip" in done.stderr
    assert "2024-11-14" in done.stdout and "2024-11-15" in done.stdout


@pytest.mark.parametrize("over_http", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_lines_replace_the_same_version_in_an_image(patched, original, buildah, over_http):
    patched.write(original.filename, original.data)
    before = f"COPY {original.filename} /tmp/\nRUN python3 -m pip install --break-system-packages --no-deps --no-index /tmp/*.whl"
    after = f'RUN test "$(python3 -c "{PROBE}")" = "{PATCHED}"'
    if not over_http:
        patched.build(before, after)
        return
    shutil.rmtree(patched.root / ".rocmlock")
    server = patched.start("mirror", "serve", "--port", "0")
    lines = patched("dockerfile", "--mirror-url", server.stdout.readline().strip()).stdout
    patched.build(before, after, lines, options=[], network=True)
