"""The emitted lines, built by buildah and by Docker."""

import shutil

import pytest
from uv import find_uv_bin

from tests.support.builds import fat, torch, triton
from tests.support.user import TARGET
from tests.support.wheels import core_metadata, wheel

SHOW = "RUN python3 -c \"import torch, triton; print('got', torch.__version__, repr(torch.MARK), triton.NAME)\""
NEWEST = "got 2.6.0.dev20241122+rocm6.2 '' pytorch-triton-rocm"


def preinstall(user, *files, pip="pip"):
    for file in files:
        user.write(f"old/{file.filename}", file.data)
    return f"COPY old /old\nRUN {pip} install --no-index --no-deps /old/*.whl"


def test_the_pruned_nightly_story(user, nightly, upstream, engine):
    pin = "torch==2.6.0.dev20241113+rocm6.2"
    user("init", pin, "torchvision", "--rocm", "6.2", "--arch", "MI300X", "--python", "3.11")
    user("lock")
    plain = (
        "pip",
        "download",
        "--no-deps",
        "--no-cache-dir",
        "--index-url",
        nightly.url,
        "-d",
        user.home,
        pin,
    )
    user.sh(*plain)
    nightly.delete("2024111[1-8]")
    assert "No matching distribution" in user.sh(*plain, status=1).stderr
    upstream.log.clear()
    log = user.build(after=f"{SHOW}\nRUN pip check && ! find / -xdev -name 'torch*.whl' | grep .")
    assert "got 2.6.0.dev20241113+rocm6.2" in log
    assert upstream.log == []


def test_the_lines_outlast_a_bump(user, nightly, snapshot):
    user.settings()("lock", "--night", "20241113")
    lines = user("dockerfile").stdout
    user("lock", "--night", "latest")
    assert user("dockerfile").stdout == lines
    snapshot("dockerfile", lines)
    assert "ENV" not in user("dockerfile", "--no-constraints").stdout


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_rivals_and_other_bytes_are_replaced(user, nightly, engine, installer):
    user.settings(["torch"])("lock")
    old = [torch("2.6.0.dev20241122+rocm6.2", mark="old", more={"torch/stale.py": ""})]
    old += [triton("triton", "3.0.0"), wheel("torchvision", "0.19.0", ["torch==2.4.0"])]
    shutil.copy(find_uv_bin(), user.root / "uv")
    log = user.build(
        preinstall(user, *old) + "\nCOPY uv /usr/local/bin/" * (installer == "uv"),
        f"{SHOW}\nRUN pip check && ! pip show torchvision && ! find /opt/venv -name stale.py | grep .",
        user("dockerfile", "--installer", installer).stdout,
    )
    assert NEWEST in log


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_what_was_made_for_the_old_torch_is_removed_or_named(user, nightly, engine, installer):
    user.settings(["torch"], provided=["certifi==2023.7.22"])("lock")
    site = {
        "torch/stale.py": "",
        "torch-2.4.0-py3.11.egg-info/PKG-INFO": core_metadata("torch", "2.4.0"),
        "torch-2.4.0-py3.11.egg-info/top_level.txt": "torch\n",
        "torchvision-0.19-py3.11.egg/torchvision.py": "",
        "torchvision-0.19-py3.11.egg/EGG-INFO/PKG-INFO": core_metadata("torchvision", "0.19"),
        "easy-install.pth": "./torchvision-0.19-py3.11.egg\n",
        "certifi-2023.07.22.dist-info/METADATA": core_metadata("certifi", "2023.07.22"),
        "gone-1.dist-info/REQUESTED": "",
    }
    user.write_all(site, "site")
    shutil.copy(find_uv_bin(), user.root / "uv")
    old = [
        wheel("amd-torch-device-gfx942", "2.4.0", ["torch"]),
        wheel("flash-attn", "2", ["torch"], files={"flash_attn_2.so": "x"}),
        wheel("timm", "1", ["torch"]),
    ]
    folder = "/opt/venv/lib/python3.11/site-packages"
    before = f"{preinstall(user, *old)}\nCOPY site {folder}/\nRUN python3 -c 'import torchvision'"
    before += "\nCOPY uv /usr/local/bin/" * (installer == "uv")
    before += f"\nRUN rm -r {folder}/gone-1.dist-info" * (installer == "uv")  # uv refuses it
    after = f"RUN cd {folder} && echo left: $(ls -d amd* flash*info timm*info torch?ision* torch/stale*)"
    log = user.build(
        before, f"{after}\n{SHOW}", user("dockerfile", "--installer", installer).stdout
    )
    assert NEWEST in log and "left: flash_attn-2.dist-info timm-1.dist-info\n" in log
    assert "the image's flash-attn was compiled for the torch" in log and "image's timm" not in log


@pytest.mark.parametrize(
    ("patterns", "is_safe"),
    [
        (None, False),
        ("*.pyc\n# .rocmlock\n", False),
        (".*\n!.rocmlock\n", False),
        ("\ufeff/.rocmlock/\r\n", True),
        ("**/.rocmlock\n", True),
        ("*\n!locks\n", True),
    ],
)
def test_a_context_that_holds_the_wheels_is_a_warning(user, patterns, is_safe):
    if patterns:
        user.write(".dockerignore", patterns)
    stderr = " ".join(user.settings()("dockerfile").stderr.split())
    assert ("add the line .rocmlock to .dockerignore" not in stderr) == is_safe


def test_debians_python_with_a_constraint_of_its_own(user, nightly, upstream, engine):
    upstream.pypi.add(wheel("six", "1.17.0"))
    user.settings(["torch", "six"])("lock")
    before = (
        "ENV PATH=/usr/bin:/bin PIP_CONSTRAINT=/c.txt\n"
        "RUN echo torch==2.4.0 > /c.txt && printf '[install]\\nconstraint=/c.txt\\n' > /etc/pip.conf"
    )
    log = user.build(
        before, f"{SHOW}\nRUN python3 -c \"import six; print('six', six.__version__)\""
    )
    assert NEWEST in log and "six 1.17.0" in log


def test_later_steps_cannot_replace_torch_or_triton(user, nightly, engine):
    user.settings(["torch"])("lock")
    for file in (
        wheel("eager", "1", ["torch>=2.7"]),
        wheel("torch", "2.9.0"),
        wheel("kernels", "1", ["triton>=3", "torch"]),
        triton("triton", "3.5.0"),
        triton("triton-rocm", "3.5.0"),
    ):
        user.write(f"later/{file.filename}", file.data)
    pip = "pip install --no-index -f /later"
    log = user.build(
        after=f"COPY later /later\nRUN ! {pip} eager && ! {pip} triton-rocm && {pip} kernels && pip check\n{SHOW}"
    )
    assert "The user requested (constraint) torch==2.6.0.dev20241122+rocm6.2" in log
    assert NEWEST in log


def test_a_wrong_python_or_a_stale_folder_says_so(user, upstream, engine):
    fat(upstream, ["20241113"], pythons=("3.11", "3.12"))
    user.settings(python="3.12", name="t")("lock")
    assert "this lock is for Python 3.12, but the image has Python 3.11" in user.build(status=1)
    user.settings(name="t")("lock")
    options = user.wheels_context()
    fat(upstream, ["20241114"])
    user("lock", "--night", "latest")
    log = user.build(options=options, status=1)
    assert "has no wheel of torch-2.6.0.dev20241114" in log and "run `rocmlock fetch`" in log
    (user.home / "empty").mkdir()
    log = user.build(options=["--build-context", f"rocmlock-wheels={user.home}/empty"], status=1)
    assert ".layers/sdk" in log


def test_a_build_argument_selects_the_target(user, upstream, engine):
    fat(upstream, ["20241113"]), fat(upstream, ["20250301"], "6.3")
    user.settings(rocm=["6.2", "6.3"], arch="gfx942+gfx950")("lock")
    other = "rocm6.3-gfx942+gfx950-py3.11"
    context = f"rocmlock-wheels={user('fetch', other).stdout.strip()}"
    options = ["--build-arg", f"ROCMLOCK_TARGET={other}", "--build-context", context]
    log = user.build(after=SHOW, lines=user("dockerfile", "--matrix").stdout, options=options)
    assert "got 2.6.0.dev20250301+rocm6.3" in log


def test_provided_packages_are_left_alone_and_checked(user, nightly, upstream, engine):
    version = "2.6.0.dev20241113+rocm6.2"
    user.write("image.txt", f"torch=={version}\n")
    upstream.pypi.add(wheel("kernels", "1", ["triton"]), wheel("eager", "1", ["torch>=2.7"]))
    provided = ["-r image.txt", "triton"]
    pins = user.settings(["torchvision", "kernels"], provided=provided).lock()
    assert pins == {"torchvision": "0.20.0.dev20241113+rocm6.2", "numpy": "2.1.3", "kernels": "1"}
    assert f"expects the image to provide torch {version}" in user.build(status=1)
    base = preinstall(user, torch(version, mark="base"), triton("triton", "3.0.0"))
    assert f"got {version} 'base' triton" in user.build(base, SHOW)

    error = user.settings(["eager"], provided=provided).fails("lock")
    assert f"would conflict with torch {version}, which is listed under `provided`" in error
    assert "torch" in user.settings(["torch"], provided=provided).lock()


def test_update_touches_only_the_lines_between_the_markers(user, nightly):
    user.settings()
    head, tail = (
        b"\xef\xbb\xbfFROM x\r\n# caf\xe9 \r\n  #ROCMLOCK:begin \r\n",
        b"# rocmlock:end\r\nCMD x",
    )
    path = user.write("Dockerfile", head + b"RUN old\r\n" + tail)
    assert "- RUN old" in user.fails("dockerfile", "--update", "Dockerfile", "--check")
    user("dockerfile", "--update", "Dockerfile")
    middle = "".join(user("dockerfile").stdout.splitlines(keepends=True)[1:-1])
    assert path.read_bytes() == head + middle.replace("\n", "\r\n").encode() + tail
    user("dockerfile", "--update", "Dockerfile", "--check")

    user.write("Dockerfile", "FROM x\nRUN true\nRUN pip install \\\n torch\n")
    assert "the RUN at Dockerfile, lines 3 to 4" in user.fails(
        "dockerfile", "--update", "Dockerfile"
    )
    user.write("Dockerfile", "FROM x\n# rocmlock:begin\n")
    assert "keep one of each" in user.fails("dockerfile", "--update", "Dockerfile")


@pytest.mark.parametrize(
    "url", ["https://u:hunter2@h/m", "http://h/$(id)", "http://h/\nRUN x", "s3://b/p"]
)
def test_a_mirror_url_stays_text(user, url):
    assert "hunter2" not in user.settings().fails("dockerfile", "--mirror-url", url, status=2)
    assert TARGET in user("dockerfile", "--mirror-url", "http://h/m").stdout
