"""Nights of torch in each of its packagings."""

import hashlib
import itertools
from datetime import date, timedelta

from tests.support.wheels import (
    ARCHS,
    core_metadata,
    cuda_library,
    gpu_library,
    sdist,
    split_library,
    wheel,
)

TRITON = "3.1.0+cf34004b8a"
DEVICES = ("gfx942", "gfx950", "gfx1030", "gfx1151")
LINUX = "manylinux_2_28_x86_64"
MAC = "macosx_11_0_arm64"


def days(first, count):
    start = date.fromisoformat(first)
    return [f"{start + timedelta(n):%Y%m%d}" for n in range(count)]


def tag(python="3.11", platform=LINUX):
    cp = "cp" + python.replace(".", "")
    return f"{cp}-{cp}-{platform}"


def commit_of(version):
    return hashlib.sha1(version.encode()).hexdigest()


def torch(version, requires=(), *, python="3.11", library=None, mark="", more=None, **options):
    files = {
        "torch/__init__.py": f"__version__ = {version!r}\nMARK = {mark!r}\n",
        "torch/version.py": f"git_version = {commit_of(version)!r}\n",
        "torch/lib/libtorch_hip.so": library or gpu_library(ARCHS),
        **(more or {}),
    }
    return wheel(
        "torch", version, requires, files=files, mark=mark, **{"tag": tag(python)} | options
    )


def triton(name="pytorch-triton-rocm", version=TRITON, python="3.11", **options):
    files = {"triton/__init__.py": f"NAME = {name!r}\n", f"triton/{name[:7]}.txt": ""}
    return wheel(name, version, tag=tag(python, "linux_x86_64"), files=files, **options)


def ordinary(pypi):
    """What every torch here needs from the general index."""
    pypi.add(wheel("filelock", "3.16.1"), wheel("numpy", "2.1.3"))


def fat(upstream, nights, rocm="6.2", *, lag=0, pythons=("3.11",), padding=0, **options):
    """PyTorch's nightlies up to rocm7.2. torchaudio lacks the last `lag` nights."""
    index = upstream.pytorch(rocm, **options)
    ordinary(upstream.pypi)
    index.add(wheel("numpy", "1.26.3"))
    for python in pythons:
        if triton(python=python).filename not in index.files:
            index.add(triton(python=python, padding=padding))
        for number, night in enumerate(nights):
            local, pin = f"dev{night}+rocm{rocm}", f"torch==2.6.0.dev{night}"
            needs = ["filelock", f'pytorch-triton-rocm=={TRITON}; platform_system == "Linux"']
            size = {"tag": tag(python), "padding": padding}
            index.add(torch(f"2.6.0.{local}", needs, **size))
            index.add(wheel("torchvision", f"0.20.0.{local}", [pin, "numpy"], **size))
            if number < len(nights) - lag:
                index.add(wheel("torchaudio", f"2.5.0.{local}", [pin], **size))
    return index


def cpu(upstream, nights, pythons=("3.11",)):
    """PyTorch's CPU builds of the nights that `fat` has. They need no Triton."""
    index = upstream.index("/download.pytorch.org/whl/nightly/cpu/", "pytorch")
    index.add(triton("triton", "3.2.0+git35c6c7c6"))  # every index of the channel lists it
    for python, night in itertools.product(pythons, nights):
        local, pin = f"dev{night}+cpu", f"torch==2.6.0.dev{night}"
        index.add(wheel("torch", f"2.6.0.{local}", ["filelock"], tag=tag(python)))
        index.add(wheel("torchvision", f"0.20.0.{local}", [pin, "numpy"], tag=tag(python)))
    return index


def cuda(upstream, nights, label="cu130"):
    """PyTorch's CUDA builds of the nights that `fat` has. The runtime is the general index's."""
    index = upstream.index(f"/download.pytorch.org/whl/nightly/{label}/", "pytorch")
    index.add(triton("pytorch-triton", "3.2.0+git35c6c7c6"), _cuda_runtime(upstream, "13.0.3"))
    needs = ["filelock", "cuda-toolkit[nccl]==13.0.3", "pytorch-triton==3.2.0+git35c6c7c6"]
    for night in nights:
        local, pin = f"dev{night}+{label}", f"torch==2.6.0.dev{night}"
        index.add(_cuda_torch(f"2.6.0.{local}", needs))
        index.add(wheel("torchvision", f"0.20.0.{local}", [pin, "numpy"], tag=tag()))
    return index


def macos(upstream, nights):
    """PyTorch's builds for a Mac, which lie among the CPU builds and have no label."""
    index = upstream.index("/download.pytorch.org/whl/nightly/cpu/", "pytorch")
    for night in nights:
        index.add(_mac_torch(f"2.6.0.dev{night}", ["filelock"]))
        needs = [f"torch==2.6.0.dev{night}", "numpy"]
        index.add(wheel("torchvision", f"0.20.0.dev{night}", needs, tag=tag(platform=MAC)))
    return index


def pypi_torch(upstream, version, cuda_version):
    """A release as PyPI has it: for CUDA on Linux, with a marker on each of those requirements."""
    _cuda_runtime(upstream, cuda_version)
    for_linux = f"cuda-toolkit[nccl]=={cuda_version}", "triton==3.5.0"
    needs = ["filelock", *(f'{one}; platform_system == "Linux"' for one in for_linux)]
    upstream.pypi.add(_cuda_torch(version, needs), _mac_torch(version, needs))
    upstream.pypi.add(triton("triton", "3.5.0"))
    _, minor, patch = version.split(".")
    vision = f"0.{int(minor) + 15}.{patch}", [f"torch=={version}", "numpy"]
    upstream.pypi.add(*(wheel("torchvision", *vision, tag=tag(platform=p)) for p in (LINUX, MAC)))


def _cuda_torch(version, needs):
    files = {"torch/__init__.py": f"__version__ = {version!r}", "torch/cuda.so": cuda_library()}
    return wheel("torch", version, needs, tag=tag(), files=files)


def _mac_torch(version, needs):
    files = {"torch/__init__.py": f"__version__ = {version!r}", "torch/_C.so": b"\xcf\xfa\xed\xfe"}
    return wheel("torch", version, needs, tag=tag(platform=MAC), files=files)


def _cuda_runtime(upstream, version):
    nccl = wheel("nvidia-nccl", version, tag=f"py3-none-{LINUX}")
    needs = [f'nvidia-nccl=={version}; extra == "nccl"']
    upstream.pypi.add(nccl, wheel("cuda-toolkit", version, needs, extras=["nccl"]))
    return nccl


# A build backend with the habits that make real wheels differ between machines: it follows the
# umask, the clock and the order of a set.
BACKEND = """
import os, pathlib, runpy, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    made = runpy.run_path("recipe.py")
    stem, tag = made["STEM"], made.get("TAG", "py3-none-any")
    files = {**made["FILES"], f"{stem}.dist-info/METADATA": made["METADATA"]}
    files[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: {tag}\\n"
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\\n" for name in [*files, record])
    with zipfile.ZipFile(f"{wheel_directory}/{stem}-{tag}.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for name in sorted(files, key=lambda _: os.urandom(4)):
            path = pathlib.Path("out", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[name] if isinstance(files[name], bytes) else files[name].encode())
            wheel.write(path, name)
    return f"{stem}-{tag}.whl"
"""
PYPROJECT = '[build-system]\nrequires = ["backend>=1"]\nbuild-backend = "backend"\n'


def backend(version="1.0"):
    return wheel("backend", version, files={"backend.py": BACKEND})


def pure_sdist(name, version, requires=()):
    stem = name.replace("-", "_")
    recipe = (
        f"STEM = '{stem}-{version}'\nFILES = {{'{stem}.py': 'BUILT = True'}}\n"
        f"METADATA = {core_metadata(name, version, requires)!r}"
    )
    return sdist(name, version, {"pyproject.toml": PYPROJECT, "recipe.py": recipe})


def rocm_sdist(version, families=DEVICES, *, per_family=False, requires_itself=False):
    """Like AMD's: the build takes its GPU from the environment, and refuses an unknown one."""
    suffix = "-@" * per_family
    requires = [f"rocm=={version}"] * requires_itself + [f"rocm-sdk-core=={version}"]
    requires.append(f'rocm-sdk-libraries{suffix}=={version}; extra == "libraries"')
    requires.append(f'rocm-sdk-device-@=={version}; extra == "device"')
    extras = ["libraries", "device"]
    for arch in () if per_family else families:
        extras.append(f"device-{arch}")
        requires += [
            f'rocm-sdk-device-{arch}=={version}; extra == "device-{e}"' for e in (arch, "all")
        ]
    metadata = core_metadata(
        "rocm", version, requires, extras + ["device-all"] * (not per_family)
    ).decode()
    recipe = (
        "import os\nfamily = os.environ['ROCM_SDK_TARGET_FAMILY']\n"
        f"assert family in {families!r}, family\nSTEM = 'rocm-{version}'\n"
        f"FILES = {{'rocm_sdk/__init__.py': '', 'rocm_sdk/__main__.py': ''}}\n"
        f"METADATA = {metadata!r}.replace('@', family)"
    )
    files = {"PKG-INFO": metadata.replace("@", families[-1]), "pyproject.toml": PYPROJECT}
    return sdist("rocm", version, {**files, "recipe.py": recipe})


def sdk(index, version, devices=DEVICES, **options):
    index.upstream.pypi.add(backend(), wheel("rocm", "0.1.0"), wheel("rocm-sdk-core", "99.0"))
    any_python = {"tag": "py3-none-linux_x86_64"}
    index.add(
        rocm_sdist(version, devices, **options), wheel("rocm-sdk-core", version, **any_python)
    )
    library = {"_rocm_sdk_libraries/lib/librocblas.so.5": split_library()}
    index.add(wheel("rocm-sdk-libraries", version, files=library, **any_python))
    for arch in devices:
        pack = {f"_rocm_sdk_libraries/.kpack/blas_lib_{arch}.kpack": "KPAK"}
        index.add(
            wheel(f"rocm-sdk-device-{arch}", version, files=pack, padding=50_000, **any_python)
        )


def slim(upstream, nights, rocm="7.14", pythons=("3.11",)):
    """PyTorch's nightlies from rocm7.14."""
    index = upstream.pytorch(rocm, style="r2", sidecars=True)
    ordinary(upstream.pypi)
    for python in pythons:
        index.add(
            triton("triton-rocm", "3.8.0+git96316ce5", python), triton("triton", "3.9.0", python)
        )
    for night in nights:
        sdk(index, f"{rocm}.0a{night}")
        needs = [
            f"rocm[device-all,libraries]=={rocm}.*",
            "triton-rocm==3.8.0+git96316ce5",
            "filelock",
        ]
        local = f"dev{night}+rocm{rocm}"
        for python in pythons:
            index.add(torch(f"2.14.0.{local}", needs, python=python))
            pin = [f"torch==2.14.0.dev{night}"]
            index.add(wheel("torchvision", f"0.29.0.{local}", pin, tag=tag(python)))
    return index


def split(
    upstream, builds, path="/nightly.repo.amd.com/rocm/whl-next/", lines=(12, 13), style="bare"
):
    """AMD's layout, for SDK versions such as 10.1.0a20260901."""
    index = upstream.index(path, style)
    upstream.pypi.add(wheel("rocm-bootstrap", "0.1.0"), wheel("amd-torch-device-gfx942", "99.0"))
    extras = [f"device-{arch}" for arch in (*DEVICES, "all")]
    for build in builds:
        sdk(index, build)
        triton_version = f"3.7.1+git0263a6a6.rocm{build}"
        index.add(triton("triton", triton_version))
        index.add(wheel("torchaudio", f"2.11.0+rocm{build}", ["torch"], tag=tag()))
        for line in lines:
            versions = {
                "torch": f"2.{line}.0+rocm{build}",
                "torchvision": f"0.{line + 15}.0+rocm{build}",
            }
            devices = {
                name: [
                    f'amd-{name}-device-{arch}=={version}; extra == "device-{extra}"'
                    for arch in DEVICES
                    for extra in (arch, "all")
                ]
                for name, version in versions.items()
            }
            needs = [f"rocm[libraries]=={build}", f"triton=={triton_version}", "rocm-bootstrap"]
            needs.append(
                f'amd-torch-device-gfx115x=={versions["torch"]}; extra == "device-gfx1151"'
            )
            index.add(
                torch(
                    versions["torch"],
                    needs + devices["torch"],
                    library=split_library(),
                    extras=extras,
                )
            )
            index.add(wheel("amd-torch-device-gfx115x", versions["torch"], tag=tag()))
            needs = ["torch", *devices["torchvision"]]
            index.add(
                wheel("torchvision", versions["torchvision"], needs, tag=tag(), extras=extras)
            )
            for name, version in versions.items():
                for arch in DEVICES:
                    needs = [f"{name}=={version}", f"rocm-sdk-device-{arch}=={build}"]
                    pack = {f"{name}/.kpack/{name}_{arch}.kpack": "KPAK"}
                    index.add(
                        wheel(f"amd-{name}-device-{arch}", version, needs, tag=tag(), files=pack)
                    )
    return index
