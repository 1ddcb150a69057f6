"""One full bundle and then small ones, in and out of order, intact and damaged."""

import shutil
import tarfile

import pytest

from tests.support.builds import slim
from tests.support.bundles import members, refused, state
from tests.support.in_process import InProcessUser
from tests.support.upstream import Upstream
from tests.support.user import User, flip_byte
from tests.support.wheels import wheel

NIGHTS = ["20260901", "20260908", "20260915"]


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """The folder of 1.tar, 2.tar and 3.tar. Week two also adds a requirement."""
    upstream = Upstream()
    slim(upstream, NIGHTS)
    upstream.pypi.add(wheel("six", "1.17"))
    outside = User(tmp_path_factory.mktemp("outside"), upstream)
    outside.settings(["-r requirements.txt"], rocm="7.14")
    for week, night in enumerate(NIGHTS, 1):
        outside.write("requirements.txt", "torch\ntorchvision\n" + ("six\n" if week > 1 else ""))
        outside("lock", "--night", night)
        outside.commit(f"week{week}")
        since = ["--since", f"week{week - 1}"] if week > 1 else []
        outside("bundle", "create", outside.home / f"{week}.tar", *since)
    upstream.stop()
    return outside.home


def test_three_weeks_cross_and_each_image_builds(weeks, user, buildah):
    user.prefix = ["unshare", "-n"]
    for week, night in enumerate(NIGHTS, 1):
        user.sh("sh", "-c", f"cat {weeks}/{week}.tar | rocmlock bundle import - --overwrite")
        check = "import torch, torchvision, rocm_sdk; print('got', torch.__version__)"
        log = user.build(after=f'RUN pip check && python3 -c "{check}"')
        assert f"got 2.14.0.dev{night}+rocm7.14" in log


@pytest.mark.slow
def test_a_small_bundle_holds_only_the_new_files(weeks):
    full, small = (
        {name.split("/")[2] for name in members(weeks / tar) if name.startswith("files/")}
        for tar in ("1.tar", "2.tar")
    )
    shared = {"filelock", "backend", "triton", "triton_rocm"}
    assert small.isdisjoint(full) and "six-1.17-py3-none-any.whl" in small
    assert {name.split("-")[0] for name in full} - {n.split("-")[0] for n in small} <= shared


@pytest.mark.slow
def test_the_order_of_the_weeks(weeks, user):
    error = refused(user, weeks / "2.tar")
    assert "filelock-3.16.1-py3-none-any.whl" in error and "--since week1" in error
    assert not user.mirror.exists() and not list(user.root.iterdir())
    user("bundle", "import", weeks / "1.tar")
    error = refused(user, weeks / "3.tar", "--overwrite")
    assert "six-1.17" in error and "filelock" not in error
    error = refused(user, weeks / "2.tar")
    assert "requirements.txt" in error and "--overwrite" in error
    user("bundle", "import", weeks / "2.tar", "--overwrite")
    user.sh("sh", "-c", f"cat {weeks}/3.tar | rocmlock bundle import -")
    assert NIGHTS[2] in user.python("import torch, six; print(torch.__version__)", "--offline")

    flip_byte(user.mirrored(f"torch-*{NIGHTS[2]}*"))
    user("bundle", "import", weeks / "3.tar")
    assert user.json("mirror", "verify", "--offline")["faults"] == []
    assert "--allow-older" in refused(user, weeks / "2.tar")
    assert "--allow-older" in refused(user, weeks / "1.tar", "--overwrite")
    user("bundle", "import", weeks / "2.tar", "--allow-older")
    assert NIGHTS[1] in user.pins()["torch"]


@pytest.mark.slow
def test_going_back_outside_is_no_old_bundle_but_a_former_target_is(user, upstream):
    upstream.pypi.add(wheel("six", "1.16"), wheel("six", "1.17"))
    inside = InProcessUser(user.home / "inside", upstream)
    steps = [("a", "1.16"), ("b", "1.16"), ("b", "1.17"), ("b", "1.16")]
    for number, (name, version) in enumerate(steps):
        user.settings([f"six=={version}"], index="none", name=name)("lock")
        user("bundle", "create", user.home / f"{number}.tar")
        if number:
            inside("bundle", "import", user.home / f"{number}.tar", "--overwrite")
            assert inside.pins() == {"six": version}
    assert "is older" in refused(inside, user.home / "0.tar", "--overwrite")


def test_since_counts_only_what_the_site_was_sent(user, upstream):
    upstream.pypi.add(wheel("six", "1.17"), wheel("idna", "3.0"))
    user.commit("empty")
    other = [{"name": "b", "requirements": ["idna"]}]
    user.settings(["six"], index="none", name="a", target=other)("lock")
    user.commit()
    user.settings(["six", "idna"], index="none", name="a", target=other)("lock")
    tar = user.home / "b.tar"

    def carried(*arguments):
        user("bundle", "create", tar, *arguments)
        return {name.split("/")[2][:3] for name in members(tar) if name.startswith("files/")}

    assert carried("--since", "HEAD") == set()
    assert carried("a", "--since", "HEAD") == {"idn"}
    assert carried("--since", "empty") == {"six", "idn"}
    assert "`typo`" in user.fails("bundle", "create", tar, "--since", "typo")


def flipped_at(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]


def test_damage_late_in_a_bundle_mirrors_nothing(weeks, user):
    user("bundle", "import", weeks / "1.tar")
    data = (weeks / "2.tar").read_bytes()
    with tarfile.open(weeks / "2.tar") as tar:
        last = [member for member in tar if member.isfile()][-1]
    for offset in (last.offset_data, data.index(b'"created": ') + 12):
        (user.home / "bad.tar").write_bytes(flipped_at(data, offset))
        assert "does not have its hash" in refused(user, user.home / "bad.tar", "--overwrite")


@pytest.mark.exhaustive
def test_a_flipped_byte_changes_nothing_or_does_not_matter(user, upstream, tmp_path):
    upstream.pypi.add(wheel("six", "1.17"), wheel("idna", "3.0"), wheel("attrs", "25.1"))
    user.settings(["six"], index="none")("lock")
    user.commit()
    user("bundle", "create", tmp_path / "full.tar")
    user.settings(["six", "idna", "attrs"], index="none")("lock")
    user("bundle", "create", tmp_path / "small.tar", "--since", "HEAD")
    data = (tmp_path / "small.tar").read_bytes()
    inside = InProcessUser(tmp_path / "inside", upstream)
    inside.env["TEST_NOW"] = "2000000000"
    inside("bundle", "import", tmp_path / "full.tar")
    shutil.copytree(inside.home, tmp_path / "before")
    before = state(inside)

    def status_of(bundle):
        """Import, and return the status and the result. The site is then put back."""
        (tmp_path / "b.tar").write_bytes(bundle)
        done = inside("bundle", "import", tmp_path / "b.tar", "--overwrite", status=None)
        if (after := state(inside)) != before:
            shutil.rmtree(inside.home)
            shutil.copytree(tmp_path / "before", inside.home)
        return done.returncode, after

    right, statuses = status_of(data), set()
    assert right[0] == 0 and right[1] != before
    # The stride shares no factor with tar's block size or with 8, so each field and bit gets a turn.
    for offset in range(0, len(data), 97):
        result = status_of(flipped_at(data, offset))
        assert result in (right, (1, before)), offset
        statuses.add(result[0])
    assert statuses == {0, 1}


@pytest.mark.slow
def test_into_a_bucket(weeks, user, front):
    user.env |= front.env
    user("bundle", "import", weeks / "1.tar")
    stored = front.stored()
    data = (weeks / "2.tar").read_bytes()
    (user.home / "bad.tar").write_bytes(data[: data.rindex(b"PK\5\6")])
    assert "damaged" in refused(user, user.home / "bad.tar", "--overwrite")
    assert front.stored() == stored
    user("bundle", "import", weeks / "2.tar", "--overwrite")
    assert "--allow-older" in refused(user, weeks / "1.tar", "--overwrite")
    assert user.json("mirror", "verify", "--offline")["faults"] == []
