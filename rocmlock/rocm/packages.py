"""Which packages belong to ROCm, which to CUDA, and how torch's companions pair with it."""

import re

from packaging.version import Version

TORCH = "torch"
TRITON = "triton"
# All three install the module `triton` and overwrite each other silently.
TRITONS = ("triton-rocm", "pytorch-triton-rocm", TRITON)
SDK_SELECTOR = "rocm"

FRAMEWORKS = (TORCH, "torchvision", "torchaudio")
# Like torchvision and torchaudio, these are compiled against one torch. But PyPI's build may do, so
# they come from the ROCm index when it has a build of them.
COMPANIONS = (
    "apex",
    "fbgemm-gpu",
    "fbgemm-gpu-genai",
    "mslk",
    "torchao",
    "torchcodec",
    "torchcomms",
    "torchtext",
    "xformers",
)
_ALSO_ON_ROCM_INDEXES = re.compile(r"rocm-bootstrap|jaxlib|jax-rocm\d+-(plugin|pjrt)")
_SDK = re.compile(r"rocm|rocm-sdk(-.+)?|rocm-profiler")
_DEVICE = re.compile(r"amd-torch(vision|audio)?-device-.+")
_CUDA = re.compile(
    r"nvidia-(?!ml-py).+|cuda-(toolkit|bindings|python)|cupy-cuda.+|jax-cuda\d+-.+|.+-cu1\d"
)


def is_sdk(name: str) -> bool:
    return _SDK.fullmatch(name) is not None


def is_rocm_only(name: str) -> bool:
    """Whether PyPI holds a CUDA build or a placeholder under this name."""
    return name in FRAMEWORKS or name in TRITONS or is_sdk(name) or bool(_DEVICE.fullmatch(name))


def prefers_rocm(name: str) -> bool:
    """Whether a package comes from the ROCm index when that has a build of it."""
    return name in COMPANIONS or _ALSO_ON_ROCM_INDEXES.fullmatch(name) is not None


def follows_torch(name: str) -> bool:
    """Whether a package is compiled against one build of torch."""
    return name != TORCH and (name in FRAMEWORKS or name in COMPANIONS)


def is_cuda(name: str) -> bool:
    return _CUDA.fullmatch(name) is not None


def alias_version(version: Version) -> Version:
    """Return the version of the generated `triton`, whose local label tells it from PyPI's."""
    return version if version.local else Version(f"{version}+rocm")


def pairs_with_torch(name: str, version: Version, torch: Version) -> bool:
    """Whether a companion's release line is the one that AMD builds with this torch."""
    line, torch_line = version.release[:2], torch.release[:2]
    if name == "torchvision" and torch.major == 2:
        return line == (0, torch.minor + 15)
    if name == "torchaudio":
        return line == torch_line or (line == (2, 11) and torch_line > line)
    return True
