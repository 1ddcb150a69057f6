"""Each test does what one of the resolver's hints says, and the lock then succeeds.

The hints about a locked torch, CUDA packages, `no-build`, the glibc floor and several blockers at
once are followed in the files on those subjects.
"""

import re
from functools import partial

import pytest
from packaging.requirements import Requirement

from rocmlock.errors import Error
from rocmlock.project.target import RootRequirement
from rocmlock.resolver import pubgrub
from tests.support.builds import days, fat, split, tag, torch, triton
from tests.support.memory import MemoryProvider
from tests.support.projects import commit, project, publish, serve_file, source
from tests.support.wheels import wheel

STABLE = {"index": "pytorch-stable"}
NEWEST = "2.6.0.dev20241122+rocm6.2"


def refused(user, hint, *flags, status=1):
    """Return the error of a `lock` that fails with this hint."""
    error = user.fails("lock", *flags, status=status)
    assert hint in " ".join(error.partition("\nhint: ")[2].split()), error
    return error


def test_without_an_index_list_a_dependency_as_provided(user, upstream):
    upstream.pypi.add(wheel("app", "1", ["torch"]))
    refused(user.settings(["app"], index="none"), "or list torch under `provided`")
    assert user.settings(["app"], index="none", provided=["torch"]).lock() == {"app": "1"}


def test_without_an_index_move_a_requirement_to_provided(user, upstream):
    upstream.pypi.add(wheel("app", "1"))
    user.settings(["app", "torch"], index="none")
    refused(user, "or move torch from the requirements to `provided`")
    assert user.settings(["app"], index="none", provided=["torch"]).lock() == {"app": "1"}


def test_pin_a_yanked_version(user, upstream):
    upstream.pypi.add(wheel("lib", "1"), attributes=' data-yanked=""')
    refused(user.settings(["lib"]), "pin it exactly")
    assert user.settings(["lib==1"]).lock() == {"lib": "1"}


@pytest.mark.slow
def test_choose_an_arch_that_has_a_device_extra(user, upstream):
    split(upstream, ["10.1.0a20260901"], lines=[13])
    keys = {"rocm": "10.1", "index": "amd-nightly"}
    error = refused(user.settings(["torch"], arch="gfx1010", **keys), "choose another arch")
    arch = re.search(r"it has (gfx\w+)", error)[1]
    assert f"amd-torch-device-{arch}" in user.settings(["torch"], arch=arch, **keys).lock()


def test_ask_for_a_version_with_valid_metadata(user, upstream):
    upstream.pypi.add(wheel("lib", "1", ["other>=1.8.*"]), wheel("lib", "2"))
    refused(user.settings(["lib==1"]), "pip refuses this wheel too; ask for another version")
    assert user.settings(["lib==2"]).lock() == {"lib": "2"}


def test_change_python_for_requires_python_and_for_tags(user, upstream):
    upstream.pypi.add(wheel("pure", "1", python=">=3.12"), wheel("native", "1", tag=tag("3.12")))
    error = refused(user.settings(["pure", "native"]), "apply each fix above")
    assert (
        'fix: set python = "3.12", or ask' in error
        and "fix: change `python` or `platform`" in error
    )
    assert user.settings(["pure", "native"], python="3.12").lock() == {"pure": "1", "native": "1"}


def test_compile_or_constrain_a_version_whose_wheels_need_a_newer_glibc(user, new_user, upstream):
    publish(upstream, "lib 1")
    upstream.pypi.add(wheel("lib", "2", tag=tag(platform="manylinux_2_34_x86_64")))
    upstream.pypi.add(source("lib", "2"))
    error = refused(user.settings(["lib"], platform="rhel8"), "or constrain it to `lib<2`")
    user.paste_entries(error)
    assert user.lock() == {"lib": "2"}
    assert (
        new_user().settings(["lib"], platform="rhel8", constraints=["lib<2"]).lock()["lib"] == "1"
    )


def test_remove_the_entry_of_a_package_without_an_sdist(user, upstream):
    upstream.pypi.add(wheel("lib", "1"))
    refused(user.settings(["lib"], build=[{"name": "lib"}]), "remove the entry")
    assert user.settings(["lib"]).lock() == {"lib": "1"}


@pytest.mark.slow
def test_override_a_requirement_that_a_revision_does_not_meet(user, new_user, upstream):
    publish(upstream)
    upstream.pypi.add(wheel("app", "1", ["fork>=2"]))
    requirements = ["app", f"fork @ {commit(new_user(), project('fork'))}@main"]
    error = refused(user.settings(requirements), "replace that requirement with `overrides`")
    assert "is fork 1.0" in error and "app 1 requires fork>=2" in error
    assert user.settings(requirements, overrides=["fork"]).lock() == {"app": "1", "fork": "1.0"}


def test_name_the_mirror_that_has_a_missing_file(user, new_user):
    file = wheel("lib", "1")
    requirements = [f"lib @ dist/{file.filename}"]
    user.write(f"dist/{file.filename}", file.data)
    user.settings(requirements)("lock")
    other = new_user().settings(requirements)
    refused(other, "check the path, or name the mirror with --mirror")
    assert other.lock("--mirror", user.mirror) == {"lib": "1"}


@pytest.mark.slow
def test_lock_without_offline(user, upstream):
    upstream.pypi.add(wheel("lib", "1"))
    refused(user.settings(["lib"]), "lock without --offline", "--offline")
    assert user.lock() == {"lib": "1"}


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("private", "check its spelling, or name its index under `sources`"),
        ("torchaudio", "do without torchaudio, or name an index that has it under `sources`"),
    ],
    ids=["general", "rocm"],
)
def test_name_the_index_that_has_a_package(user, upstream, name, hint):
    upstream.pytorch("6.2").add(torch("2.6.0+rocm6.2"))
    other = upstream.index("/other.test/", "bare")
    other.add(wheel(name, "2.6.0+rocm6.2"))
    refused(user.settings([name]), hint)
    assert user.settings([name], sources={name: other.url}).lock()[name] == "2.6.0+rocm6.2"


def test_give_a_flat_page_as_find_links(user, upstream):
    flat = upstream.index("/other.test/", "flat")
    flat.add(torch("2.6.0+rocm6.2"))
    refused(user.settings(["torch"], index=flat.url), "give it as `find-links`")
    assert user.settings(["torch"], find_links=flat.url).lock() == {"torch": "2.6.0+rocm6.2"}


def test_set_rocm_to_a_version_that_has_an_index(user, nightly):
    error = refused(user.settings(["torch"], rocm="6.5"), "set `rocm` to a version that has")
    assert user.settings(["torch"], rocm=error.split()[-1]).lock()["torch"] == NEWEST


def test_check_that_the_index_may_be_read(user, upstream, nightly):
    upstream.hook = lambda request: setattr(request, "status", 403)
    refused(user.settings(["torch"]), "an index for ROCm 6.2, and that you may read it")
    upstream.hook = lambda request: None
    assert user.lock()["torch"] == NEWEST


def test_set_rocm_to_a_version_that_the_index_has(user, upstream):
    upstream.index("/stable.repo.amd.com/rocm/whl-next/", "bare").add(torch("2.13.0+rocm10.0.0"))
    error = refused(user.settings(["torch"], index="amd-stable"), "set `rocm` to one")
    rocm = re.search(r"that it has: (\S+)", error)[1]
    pins = user.settings(["torch"], index="amd-stable", rocm=rocm).lock()
    assert pins == {"torch": "2.13.0+rocm10.0.0"}


def test_choose_another_index_than_one_of_cpu_builds(user, upstream, nightly):
    upstream.pytorch("6.2", "").add(torch("2.6.0+cpu"))
    refused(user.settings(["torch"], **STABLE), "choose another index")
    assert user.settings(["torch"]).lock()["torch"] == NEWEST


def test_ask_for_another_version_of_a_companion(user, upstream):
    index = upstream.pytorch("6.2", "")
    index.add(torch("2.9.0+rocm6.2"))
    index.add(*(wheel("torchaudio", f"{line}.0+rocm6.2") for line in ("2.9", "2.11")))
    refused(user.settings(["torchaudio>=2.11"], **STABLE), "ask for another version of torchaudio")
    assert user.settings(["torchaudio"], **STABLE).lock()["torchaudio"] == "2.9.0+rocm6.2"


def test_loosen_a_constraint(user, upstream):
    publish(upstream, "lib 1", "lib 2")
    error = refused(user.settings(["lib>=2"], constraints=["lib<2"]), "loosen one of these")
    assert "asks for lib>=2" in error and "sets lib<2" in error
    assert user.settings(["lib"], constraints=["lib<2"]).lock() == {"lib": "1"}


def test_see_the_nights_for_the_choices(user, nightly):
    refused(user.settings(["torch"]), "see `rocmlock nights`", "--night", "2024-01-01")
    night = min(re.findall(r"2024-11-\d\d", user("nights").stdout))
    assert user.lock("--night", night)["torch"] == f"2.6.0.dev{night.replace('-', '')}+rocm6.2"


def test_change_rocm_to_that_of_a_pin(user, upstream, nightly):
    fat(upstream, ["20241113"], "6.1")
    pin = "2.6.0.dev20241113+rocm6.1"
    refused(user.settings([f"torch=={pin}"]), "change `rocm`, or drop the pin")
    assert user.settings([f"torch=={pin}"], rocm="6.1").lock()["torch"] == pin


def test_drop_a_pruned_pin_and_take_the_next_night(user, nightly):
    nightly.delete("2024111[1-8]")
    error = refused(user.settings(["torch==2.6.0.dev20241113"]), "or drop the pin")
    _, *command = error.split("`")[-2].split()
    user.settings(["torch"])(*command)
    assert user.pins()["torch"] == "2.6.0.dev20241119+rocm6.2"


def test_write_a_plain_name_so_that_the_night_can_move(user, nightly):
    flags = "--night", "20241122"
    refused(user.settings(["torch==2.6.0.dev20241113"]), "write plain `torch`", *flags, status=2)
    assert user.settings(["torch"]).lock(*flags)["torch"] == NEWEST


def test_ask_for_one_of_the_versions_on_offer(user, upstream):
    upstream.pypi.add(wheel("lib", "1"), wheel("lib", "2", tag=tag("3.12")))
    error = refused(user.settings(["lib>=3"]), "ask for one of those")
    assert "it has 1\n" in error
    assert user.settings(["lib==1"]).lock() == {"lib": "1"}


def test_override_a_missing_version_that_a_package_requires(user, upstream, nightly):
    upstream.pypi.add(wheel("plugin", "1", ["torch==2.1.0"]))
    refused(user.settings(["plugin"]), "put one of those in `overrides`")
    assert user.settings(["plugin"], overrides=[f"torch=={NEWEST}"]).lock()["torch"] == NEWEST


def test_no_version_is_offered_that_would_be_refused_next(user, upstream):
    upstream.pypi.add(wheel("lib", "2", tag=tag("3.12")))
    error = refused(user.settings(["lib>=3"]), "change `python` or `platform`")
    assert "has no lib>=3" in error and "lib 2 has no wheel for Python 3.11" in error
    assert user.settings(["lib==2"], python="3.12").lock() == {"lib": "2"}


def test_drop_rival_tritons(user, nightly):
    nightly.add(triton("triton-rocm"))
    user.settings(["torch", "triton-rocm", "pytorch-triton-rocm"])
    refused(user, "drop them from the requirements")
    assert "pytorch-triton-rocm" in user.settings(["torch"]).lock()


def test_drop_a_package_that_shares_no_night(user, upstream):
    fat(upstream, days("2024-11-11", 2)).delete("torchvision.*1111|torchaudio.*1112")
    refused(user.settings(["torchvision", "torchaudio"]), "drop a package or a pin")
    assert user.settings(["torchaudio"]).lock()["torch"] == "2.6.0.dev20241111+rocm6.2"


def test_override_what_a_package_asks_for(user, upstream):
    publish(upstream, "c 1", "c 2")
    upstream.pypi.add(wheel("a", "1", ["c<2"]), wheel("b", "1", ["c>=2"]))
    refused(user.settings(["a", "b"]), "replace what a package asks for with `overrides`")
    assert user.settings(["a", "b"], overrides=["c>=2"]).lock()["c"] == "2"


def test_require_a_package_to_replace_the_images(user, upstream):
    upstream.pypi.add(wheel("app", "1", ["numpy>=2"]), wheel("numpy", "2.1"))
    image = {"provided": ["numpy==1.26"]}
    refused(user.settings(["app"], **image), "name numpy in `requirements`")
    assert user.settings(["app", "numpy"], **image).lock() == {"app": "1", "numpy": "2.1"}


def test_trust_a_dependencys_own_address(user, upstream):
    file = wheel("lib", "1")
    url = serve_file(upstream, file.filename, file.data)
    upstream.pypi.add(wheel("app", "1", [f"lib @ {url}"]))
    error = refused(user.settings(["app"]), "if you trust it, add")
    assert user.settings(["app", error.split("`")[1]]).lock() == {"app": "1", "lib": "1"}


@pytest.mark.slow
def test_change_a_requirement_that_the_built_version_does_not_meet(user, new_user, upstream):
    publish(upstream)
    owner = new_user()
    commit(owner, project("fork"), tag="v1")
    entry = {"name": "fork", "git": str(owner.root), "rev": "v1", "requires": ["tiny"]}
    refused(user.settings(["fork>=2"], build=[entry]), "change the requirement", "--build")
    assert user.settings(["fork"], build=[entry]).lock("--build") == {"fork": "1.0"}


def test_vouch_for_an_unstamped_triton(user, upstream):
    upstream.pytorch("6.2").add(triton("triton", "3.1.0"))
    refused(user.settings(["triton"]), 'set sources.triton = "rocm"')
    assert user.settings(["triton"], sources={"triton": "rocm"}).lock() == {"triton": "3.1.0"}


def test_exclude_a_cuda_package_that_someone_elses_file_requires(user, upstream):
    publish(upstream, "lib 1")
    user.write("requirements.txt", "lib\nnvidia-nccl-cu12\n")
    requirements = ["-r requirements.txt"]
    error = refused(user.settings(requirements), "remove it from the requirements, or")
    assert 'add exclude = ["nvidia-nccl-cu12"]' in error
    assert user.settings(requirements, exclude=["nvidia-nccl-cu12"]).lock() == {"lib": "1"}


@pytest.mark.slow
def test_ask_for_another_version_than_one_that_cannot_be_built(user, upstream):
    publish(upstream, "lib 2")
    upstream.pypi.add(source("lib", "1", dynamic=True, build="raise SystemExit('no luck')"))
    upstream.pypi.add(*(wheel("app", version, ["lib==1"]) for version in ("2", "3")))
    upstream.pypi.add(wheel("app", "1", ["lib"]))
    refused(user.settings(["lib", "app>=2"]), "another version")
    assert user.settings(["lib", "app==1"]).lock() == {"app": "1", "lib": "2"}


def test_narrow_a_search_that_the_resolver_gives_up(monkeypatch):
    monkeypatch.setattr(pubgrub, "Resolver", partial(pubgrub.Resolver, max_iterations=20))
    index = MemoryProvider()
    index.add("base", "1")
    for version in map(str, range(1, 60)):
        index.add("app", version, [f"lib=={version}"])
        index.add("lib", version, [f"base=={version}"])
    with pytest.raises(Error, match="gave up") as failure:
        index.solve(["app"])
    assert "`constraints`" in failure.value.hint
    narrowed = (RootRequirement(Requirement("app<3"), "the test"),)
    assert index.solve(["app"], constraints=narrowed) == {"app": "1", "lib": "1", "base": "1"}


def test_a_dependency_that_needs_a_newer_python(user, upstream):
    upstream.pypi.add(wheel("numpy", "2.4"), wheel("lib", "1", ["numpy>=2.5"]))
    upstream.pypi.add(wheel("numpy", "2.5"), attributes=' data-requires-python="&gt;=3.12"')
    error = refused(user.settings(["lib"]), 'set python = "3.12", or do without this lib')
    assert "numpy 2.5 requires Python >=3.12" in error
    upstream.pypi.add(wheel("lib", "0.9", ["other<1"]), wheel("other", "0.5"), wheel("other", "1"))
    error = user.settings(["lib", "other>=1"]).fails("lock")
    assert "lib 1 requires numpy>=2.5, and 2.5 requires Python >=3.12" in error
    assert user.settings(["lib", "other>=1"], python="3.12").lock()["numpy"] == "2.5"


def test_exclude_a_dependency_that_the_rocm_index_lacks(user, upstream, nightly):
    nightly.delete("torchaudio")
    upstream.pypi.add(wheel("speech", "1", ["torch", "torchaudio"]))
    error = refused(user.settings(["speech"]), 'add exclude = ["torchaudio"]')
    assert "rocm6.2/ has no torchaudio\n  speech 1 requires torchaudio" in error
    assert "speech" in user.settings(["speech"], exclude=["torchaudio"]).lock()
