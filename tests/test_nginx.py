"""A mirror's folder behind real nginx."""

import sys

import pytest

from tests.support.builds import fat
from tests.support.nginx import running_nginx

TORCH = "torch-2.6.0.dev20241113+rocm6.2-cp311-cp311-manylinux_2_28_x86_64.whl"


@pytest.mark.tools
def test_a_wheel_goes_through_nginx_into_pip_and_fetch(user, new_user, upstream, tmp_path):
    wheel, _ = fat(upstream, ["20241113"], padding=100_000).files[TORCH]
    user.settings(["torch"])("lock")
    [page] = (user.mirror / "pages").iterdir()
    reader = new_user().checks_out(user)
    upstream.log.clear()
    with running_nginx(user.mirror, tmp_path / "nginx") as url:
        reader.sh(
            *(sys.executable, "-m", "pip", "install", "--target", "site", "--no-index"),
            *("--python-version", "3.11", "--only-binary", ":all:", "--no-deps"),
            *("--require-hashes", "--find-links", f"{url}/pages/{page.name}"),
            *("-r", reader.lock_folder() / "requirements.txt"),
        )
        wheels = reader.root / reader("fetch", "--mirror", url).stdout.strip()
        reader("mirror", "copy", url, reader.mirror)
    assert "2.6.0.dev20241113+rocm6.2" in reader.read("site/torch/__init__.py")
    assert (wheels / TORCH).read_bytes() == wheel.data
    assert reader.mirrored(TORCH).read_bytes() == wheel.data
    assert upstream.log == []
    log = (tmp_path / "nginx/access.log").read_text().splitlines()
    served = [line for line in log if "/torch-2" in line and f" 200 {len(wheel.data)} " in line]
    assert ['"pip/' in line for line in served] == [True, False, False]
