"""Locking PyTorch's fat nightlies: what is chosen, what is downloaded, and what stays."""

import re
import shutil
import tomllib
from collections import Counter

import pytest
from packaging.pylock import Pylock

from tests.support import builds
from tests.support.builds import days, fat, tag, torch
from tests.support.user import TARGET, TRIO
from tests.support.wheels import core_metadata, wheel

PINNED = ["torch==2.6.0.dev20241113+rocm6.2", "torchvision"]


def test_the_lock_folder(user, nightly, snapshot):
    done = user.settings()("lock")
    folder = user.root / "locks" / TARGET
    Pylock.from_dict(tomllib.loads((folder / "pylock.toml").read_text()))
    names = "pylock.toml", "requirements.txt", "constraints.txt", "remove.txt"
    snapshot("lock-folder", "".join(f"=== {name}\n{(folder / name).read_text()}" for name in names))
    snapshot("lock-new", done.stdout)
    for package in user.packages().values():
        [file] = package["wheels"]
        assert (user.mirror / "files" / file["hashes"]["sha256"] / file["name"]).exists()


@pytest.mark.slow
def test_pruned_pins_stay(user, nightly, upstream):
    user.settings(PINNED)("lock")
    user.settings()("lock")
    before, pins = user.lock_bytes(), user.pins()
    nightly.delete("2024111[1-8]")
    upstream.log.clear()
    user("lock")
    user("fetch")
    assert user.python("import torch; print(torch.__version__)") == "2.6.0.dev20241113+rocm6.2"
    assert (user.lock_bytes(), upstream.log) == (before, [])

    upstream.pypi.add(wheel("extra", "1.0", ["torch", "numpy"]), wheel("numpy", "2.2.0"))
    assert user.settings(["torch", "torchvision", "extra"]).lock() == pins | {"extra": "1.0"}
    assert user.lock("-P", "numpy")["numpy"] == "2.2.0"
    asked = {request.path.partition("rocm6.2")[2] for request in upstream.log}
    assert asked <= {"", "/", "/numpy/"}  # whether the index has a build of its own


def test_a_night_that_is_gone(user, nightly, snapshot):
    nightly.delete("2024111[1-8]")
    snapshot("error-night-gone", user.settings(PINNED).fails("lock"))


def test_a_pruned_pin_comes_from_the_mirror(user, new_user, nightly):
    pins = user.settings(PINNED).lock()
    nightly.delete("2024111[1-8]")
    assert new_user().settings(PINNED).lock("--mirror", user.mirror) == pins


def test_a_new_requirement_does_not_move_torch(user, nightly, upstream):
    user.settings()("lock", "--night", "20241113")
    upstream.pypi.add(wheel("eager", "1.0", ["torch>=2.6.0.dev20241120"]))
    error = user.settings(["torch", "torchvision", "eager"]).fails("lock")
    assert "eager 1.0 requires torch>=2.6.0.dev20241120" in error
    assert "--upgrade-package torch" in error
    assert user.lock("--upgrade-package", "torch")["torch"] == "2.6.0.dev20241122+rocm6.2"


def test_editing_a_pin_moves_it(user, nightly):
    user.settings(PINNED)("lock")
    pins = user.settings(["torch==2.6.0.dev20241115", "torchvision"]).lock()
    assert pins["torchvision"] == "0.20.0.dev20241115+rocm6.2"


@pytest.mark.slow
def test_only_the_winners_are_downloaded_once_across_a_matrix(user, upstream):
    for rocm in ("6.2", "6.3"):
        fat(
            upstream,
            days("2024-11-01", 25),
            rocm,
            lag=20,
            pythons=("3.11", "3.12"),
            padding=300_000,
        )
    keys = {
        "rocm": ["6.2", "6.3"],
        "arch": ["gfx90a", "gfx942", "gfx950"],
        "python": ["3.11", "3.12"],
    }
    done = user.settings(TRIO, **keys)("lock")
    assert "held back from 2024-11-25 to 2024-11-05 by torchaudio" in done.stderr
    assert user.pins("rocm6.3-gfx950-py3.12")["torchvision"] == "0.20.0.dev20241105+rocm6.3"
    winners = {path.name: path.stat().st_size for path in user.mirror.glob("files/*/*")}
    assert upstream.downloaded() == sorted(
        name for name in winners if not name.startswith("triton-")
    )
    assert all(upstream.served()[name] <= winners[name] + 32_768 for name in upstream.downloaded())
    asked = Counter((r.method, r.path, r.headers.get("Range")) for r in upstream.log)
    assert asked.most_common(1)[0][1] == 1


def test_no_night_has_all_three(user, nightly, snapshot):
    nightly.delete("torchvision.*2024112|torchaudio.*2024111")
    snapshot("error-no-night", user.settings(TRIO).fails("lock"))


def test_torchvision_pins_the_torch_of_the_day_before(user, upstream):
    index = upstream.pytorch("6.2")
    for earlier, night in [("20241111", "20241112"), ("20241112", "20241113")]:
        index.add(torch(f"2.6.0.dev{night}+rocm6.2"))
        index.add(
            wheel("torchvision", f"0.20.0.dev{night}+rocm6.2", [f"torch==2.6.0.dev{earlier}"])
        )
    pins = {"torch": "2.6.0.dev20241112+rocm6.2", "torchvision": "0.20.0.dev20241113+rocm6.2"}
    assert user.settings().lock() == pins


def test_a_companion_that_does_not_pin_takes_the_nearest_night(user, upstream):
    index = fat(upstream, days("2024-11-11", 8), lag=4)
    for night in ("20241111", "20241115", "20241118"):
        index.add(wheel("torchao", f"0.7.0.dev{night}+rocm6.2", ["torch"]))
    upstream.pypi.add(wheel("torchao", "0.9.0"), wheel("xformers", "0.0.28"))
    pins = user.settings([*TRIO, "torchao", "xformers"]).lock()
    assert (pins["torch"], pins["torchao"]) == (
        "2.6.0.dev20241114+rocm6.2",
        "0.7.0.dev20241115+rocm6.2",
    )
    assert user.facts("xformers")["source"] == "pypi"
    assert "the ROCm index has no xformers" in user("lock", "-P", "xformers").stderr


def test_torch_never_comes_from_pypi(user, nightly, upstream):
    upstream.pypi.add(wheel("torch", "2.9.0"))
    nightly.add(wheel("torch", "2.9.0"), wheel("torch", "2.9.0.dev20241123+cpu"))
    pins = user.settings().lock()
    assert (pins["torch"], pins["numpy"]) == ("2.6.0.dev20241122+rocm6.2", "2.1.3")
    nightly.delete(r"torch-2\.9")
    error = user.settings(["torch==2.9.0"]).fails("lock")
    assert "it has 2.6.0.dev20241122+rocm6.2" in error
    assert "the index lists 2024-11-11 to 2024-11-22" in error


def test_cuda_is_refused_with_the_chain(user, nightly, upstream, snapshot):
    upstream.pypi.add(
        wheel("trainer", "1.0", ["xgboost", "nvidia-ml-py"]),
        wheel("xgboost", "1.0"),
        wheel("xgboost", "2.1", ["nvidia-nccl-cu12"]),
        wheel("nvidia-nccl-cu12", "2.0"),
        wheel("nvidia-ml-py", "12.0"),
    )
    snapshot("error-cuda", user.settings(["trainer"]).fails("lock"))
    assert not list(user.mirror.glob("files/*"))
    done = user.settings(["trainer"], exclude=["nvidia-nccl-cu12"])("lock")
    assert (
        "`exclude` will make `pip check` fail: xgboost 2.1 requires nvidia-nccl-cu12" in done.stderr
    )
    assert user.pins() == {"trainer": "1.0", "xgboost": "2.1", "nvidia-ml-py": "12.0"}
    assert "nvidia-nccl-cu12==0+barred" in user.read(f"locks/{TARGET}/constraints.txt")


def test_another_rocm_versions_wheel_is_skipped(user, upstream):
    index = fat(upstream, ["20250501"], "6.4")
    index.add(wheel("torchvision", "0.20.0.dev20250502+rocm6.3", ["torch"], tag=tag()))
    index.add(wheel("torchvision", "0.20.0.dev20250502+rocm6.4.1", ["torch"], tag=tag()))
    assert user.settings(rocm=6.4).lock()["torchvision"] == "0.20.0.dev20250501+rocm6.4"


def test_a_release_pin_takes_the_local_version(user, upstream):
    upstream.pytorch("6.2.4", "", hashes=True).add(
        torch("2.6.0+rocm6.2.4"), torch("2.7.0+rocm6.2.4")
    )
    pins = user.settings(["torch==2.6.0"], rocm="6.2.4", index="pytorch-stable").lock()
    assert pins == {"torch": "2.6.0+rocm6.2.4"}


def test_a_sidecar_that_fails_its_hash_is_ignored(user, upstream):
    index, version = fat(upstream, ["20241113"], sidecars=True), "2.6.0.dev20241113+rocm6.2"
    index.add(torch(version, ["numpy"]), sidecar=core_metadata("torch", version, ["nowhere"]))
    assert user.settings(["torch"]).lock() == {"torch": version, "numpy": "2.1.3"}


def test_a_stale_sidecar_means_resolving_again(user, upstream):
    index, version = fat(upstream, ["20241113"], sidecars=True), "2.6.0.dev20241113+rocm6.2"
    real = torch(version, ["numpy"])
    real.metadata = core_metadata("torch", version, ["filelock"])
    index.add(real)
    assert user.settings(["torch"]).lock() == {"torch": version, "numpy": "2.1.3"}


def test_without_ranges_a_whole_download_is_kept(user, upstream):
    fat(upstream, ["20241113"], padding=100_000)
    upstream.ranges = False
    user.settings()("lock")
    assert (
        upstream.served()[user.mirrored("torch-*").name] == user.mirrored("torch-*").stat().st_size
    )


@pytest.mark.slow
def test_new_bytes_under_a_locked_name(user, new_user, nightly):
    user.settings(["torch"])("lock")
    before, old = user.lock_bytes(), nightly.file("torch-.*1122")
    new = torch("2.6.0.dev20241122+rocm6.2", mark="again")
    nightly.add(new)
    user("lock")
    assert user.lock_bytes() == before
    assert user.python("import torch; print(repr(torch.MARK))") == "''"

    error = new_user().checks_out(user).fails("fetch")
    assert old.sha256 in error and new.sha256 in error
    assert f"sha256 {old.sha256[:12]} -> {new.sha256[:12]}" in user("lock", "--upgrade").stdout
    assert user.python("import torch; print(torch.MARK)") == "again"


def test_one_name_with_other_bytes_on_two_indexes(user, upstream):
    for channel in ("nightly/", "test/"):
        upstream.pytorch("6.2", channel).add(torch("2.6.0+rocm6.2", mark=channel))
    user.settings(["torch"], target=[{"name": "test", "index": "pytorch-test"}])("lock")
    assert len(list(user.mirror.glob("files/*/torch-2.6.0+rocm6.2-*"))) == 2
    assert user.python("import torch; print(torch.MARK)", "test") == "test/"


def test_a_file_that_moved_host_is_found_by_name(user, new_user, upstream):
    index = fat(upstream, ["20241113"])
    user.settings(["torch"])("lock")
    before, file = user.lock_bytes(), index.file("^torch-")
    index.delete("^torch-")
    index.style = "r2"
    index.add(file)
    other = new_user().checks_out(user)
    other("lock")
    assert other.mirrored("torch-*").read_bytes() == file.data
    user("lock", "--upgrade")
    assert user.lock_bytes() == other.lock_bytes() == before


def test_an_old_glibc_names_the_tag_and_the_key(user, nightly, snapshot):
    snapshot("error-glibc", user.settings(["torch"], platform="manylinux2014_x86_64").fails("lock"))


def test_a_python_without_wheels(user, nightly):
    assert "it has cp311" in user.settings(python="3.14").fails("lock")


def test_a_rocm_version_without_an_index(user, nightly, upstream):
    upstream.pytorch("6.2.4"), upstream.pytorch("10.0")
    assert "has an index: 6.2, 6.2.4, 10.0" in user.settings(rocm="6.5").fails("lock")


def test_a_dependencys_own_address_is_not_followed(user, upstream):
    upstream.pypi.add(wheel("a", "1", ["b @ git+https://example.invalid/b@v1"]))
    assert "add `b @ git+https://example.invalid/b@v1` to" in user.settings(["a"]).fails("lock")


def test_constraints_overrides_and_sources(user, nightly, upstream):
    other = upstream.index("/other.test/", "bare")
    other.add(wheel("private", "1.0", ["filelock<3"]))
    upstream.pypi.add(
        wheel("private", "9.0"), wheel("a", "1"), wheel("a", "2"), wheel("unused", "1")
    )
    keys = {"constraints": ["a<2", "unused==1"], "overrides": ["filelock>=3"]}
    keys["sources"] = {"private": other.url, "numpy": "rocm"}
    done = user.settings(["private", "a", "numpy"], **keys)("lock")
    assert user.pins() == {"private": "1.0", "a": "1", "filelock": "3.16.1", "numpy": "1.26.3"}
    assert "`overrides` will make `pip check` fail: private 1.0 requires filelock<3" in done.stderr
    assert "filelock==3.16.1" in user.read(f"locks/{TARGET}/constraints.txt")


def test_an_ordinary_conflict(user, upstream, snapshot):
    upstream.pypi.add(*(wheel("a", v, ["c<2"]) for v in "123"), wheel("b", "1", ["c>=2"]))
    upstream.pypi.add(wheel("c", "1"), wheel("c", "2"))
    snapshot("error-conflict", user.settings(["a", "b"]).fails("lock"))


def test_markers_come_from_the_target(user, upstream):
    needs = [
        'old; python_version < "3.10"',
        'mac; sys_platform == "darwin"',
        'arm; platform_machine == "aarch64"',
    ]
    needs.append('odd; platform_version ~= "x"')
    upstream.pypi.add(wheel("a", "1", needs), wheel("a", "2", python=">=3.9.1"), wheel("old", "1"))
    upstream.pypi.add(wheel("arm", "1", tag="cp39-abi3-manylinux2014_aarch64"))
    user.settings(["a", 'b; os_name == "nt"'], python="3.9", platform="manylinux_2_28_aarch64")
    assert user.lock() == {"a": "1", "old": "1", "arm": "1"}


@pytest.mark.slow
def test_upgrades(user, nightly, upstream):
    user.settings()("lock", "--night", "2024-11-13")
    upstream.pypi.add(wheel("numpy", "2.2.0"), wheel("filelock", "3.17.0"))
    before = user.pins()
    assert user.lock("-P", "NumPy") == before | {"numpy": "2.2.0"}
    pins = user.lock("-P", "torchvision")
    assert (pins["torch"], pins["filelock"]) == ("2.6.0.dev20241122+rocm6.2", "3.16.1")
    assert user.lock("--upgrade")["filelock"] == "3.17.0"
    assert "did you mean `numpy`" in user.fails("lock", "-P", "nunpy", status=2)


def test_a_new_target_starts_from_the_nearest_lock(user, nightly, upstream):
    before = user.settings().lock()
    fat(upstream, ["20250301"], "6.2.4")
    upstream.pypi.add(wheel("numpy", "2.2.0"))
    done = user.settings(rocm="6.2.4")("lock")
    moved = {name for name, version in user.pins("rocm6.2.4").items() if before[name] != version}
    assert moved == {"torch", "torchvision"}
    assert f"was {TARGET}" in done.stdout
    assert f"locks/{TARGET} has no target" in user.fails("lock", "--check")
    shutil.rmtree(user.root / "locks" / TARGET)
    user("lock", "--check")


def test_check_is_offline_and_writes_nothing(user, nightly, upstream):
    assert "has no lock" in user.settings().fails("lock", "--check")
    user("lock")
    before = user.lock_bytes()
    upstream.log.clear()
    user.settings(["TorchVision", " torch "], arch="MI300X")("lock", "--check")
    assert "other settings: requirements" in user.settings(TRIO).fails("lock", "--check")
    assert "other settings: requirements" in user.fails("sync")
    assert (user.lock_bytes(), upstream.log) == (before, [])

    for name, data in before.items():
        user.write(name, data.replace(b"\n", b"\r\n"))
    user.settings()("lock", "--check")
    user.write(f"locks/{TARGET}/requirements.txt", "torch\n")
    assert "edited files: requirements.txt" in user.fails("lock", "--check")
    user("lock")
    assert user.lock_bytes() == before


def test_lock_tops_up_the_mirror(user, nightly):
    user.settings()("lock")
    before = sorted(user.mirror.glob("files/*/*"))
    shutil.rmtree(user.mirror)
    user("lock")
    assert sorted(user.mirror.glob("files/*/*")) == before


def test_offline_uses_the_mirror_alone(user, nightly, upstream):
    pins = user.settings().lock()
    shutil.rmtree(user.root / "locks")
    upstream.log.clear()
    assert user.lock("--offline") == pins
    assert "the mirror has no torchaudio" in user.settings(TRIO).fails("lock", "--offline")
    assert upstream.log == []


def test_a_failure_leaves_every_old_lock(user, nightly):
    user.settings()("lock", "--night", "20241113")
    before = user.lock_bytes()
    user.settings(python=["3.11", "3.12"]).fails("lock", "--upgrade")
    assert user.lock_bytes() == before


def test_the_default_mirror_says_where_it_is(user, nightly):
    del user.env["ROCMLOCK_MIRROR"]
    said = f"the mirror exists only on this machine, in {user.home}/.local/share/rocmlock/mirror"
    assert f"\n{said}" in user.settings()("lock").stderr
    assert said not in user("lock", "--upgrade").stderr
    assert f"warning: {said}" in user("lock", env={"CI": "true"}).stderr


@pytest.mark.slow
def test_the_flag_beats_the_variable_which_beats_the_key(user, nightly):
    user.settings(["numpy"], mirror="by-key")("lock", "--mirror", "by-flag")
    assert [p.name for p in user.root.glob("by-*")] == ["by-flag"] and not user.mirror.exists()
    user("lock")
    assert user.mirror.exists() and not (user.root / "by-key").exists()
    del user.env["ROCMLOCK_MIRROR"]
    user.sh("sh", "-c", "cd locks && rocmlock lock")
    assert (user.root / "by-key/files").exists()


def test_pips_own_configuration_names_the_general_index(user, upstream):
    builds.ordinary(upstream.pypi)
    user.env["PIP_CONFIG_FILE"] = str(
        user.write("pip.conf", f"[global]\nindex-url = {upstream.pypi.url}\n")
    )
    del user.env["PIP_INDEX_URL"]
    assert user.settings(["numpy"]).lock() == {"numpy": "2.1.3"}
    assert b"127.0.0.1" not in b"".join(user.lock_bytes().values())


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: "<<<<<<< HEAD\n" + text, "merge conflict markers (line 1)"),
        (lambda text: text[: len(text) // 2], "pylock.toml is "),
        (
            lambda text: text.replace("format = 3", "format = 4"),
            "lock format 4; this rocmlock reads up to 3",
        ),
        (lambda text: text.replace('name = "numpy-', 'name = "../numpy-'), "filename"),
        (lambda text: text.replace('"2.1.3"', '"2.1.3\\n--index-url x"'), "version"),
        (lambda text: re.sub(r"sha256 = \"\w", 'sha256 = "', text), "sha256"),
    ],
)
def test_a_damaged_lock(user, upstream, damage, said):
    builds.ordinary(upstream.pypi)
    user.settings(["numpy"])("lock")
    path = user.lock_folder() / "pylock.toml"
    path.write_text(damage(path.read_text()))
    assert said in user.fails("fetch")


def test_hostile_pages_and_wheels(user, upstream):
    pypi = upstream.pypi
    pypi.add(wheel("a", "1"))
    for number, href in enumerate(
        [
            "#top",
            "../",
            "a-9%0A--pre-py3-none-any.whl",
            "a-8-py3-none-any;id.whl",
            "file:///a-7-py3-none-any.whl",
            "http://[",
        ]
    ):
        pypi.links["a"][str(number)] = f'<a href="{href}">x</a>'
    assert "not a readable index page" in user.settings(["a"]).fails("lock")
    del pypi.links["a"]["5"]
    assert user.lock() == {"a": "1"}

    escaping, liar, junk = (
        wheel("b", "1", files={"../../b.py": ""}),
        wheel("other", "1"),
        wheel("d", "1"),
    )
    liar.project, liar.filename, junk.data = "c", "c-1-py3-none-any.whl", b"<html>" * 9
    pypi.add(escaping, liar, junk)
    assert "would land outside its folder" in user.settings(["b"]).fails("lock")
    assert "names another package" in user.settings(["c"]).fails("lock")
    assert "d-1-py3-none-any.whl is damaged" in user.settings(["d"]).fails("lock")
