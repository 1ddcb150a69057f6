"""Which packages belong to ROCm, which to CUDA, and how torch's companions pair with it."""

import re
from functools import cache

from packaging.version import Version

TORCH = "torch"
TRITON = "triton"
# All three install the module `triton` and overwrite each other silently.
FORMER_TRITON = "pytorch-triton-rocm"
TRITONS = ("triton-rocm", FORMER_TRITON, TRITON)
SDK_SELECTOR = "rocm"
#: `rocm-sdk init` unpacks this package's tar into that folder, and deletes the tar. It leaves a
#: file there that no RECORD names.
SDK_DEVEL, SDK_DEVEL_TREE = "rocm-sdk-devel", "_rocm_sdk_devel"

FRAMEWORKS = (TORCH, "torchvision", "torchaudio")
# Compiled against one torch, like torchvision and torchaudio. PyPI has CUDA builds under the very
# same versions, so it is asked only if the ROCm index has no build at all.
OTHER_COMPANIONS = (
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
#: Companions whose name belongs to an unrelated project on PyPI.
NAMESAKES = ("apex",)
JAXLIB = "jaxlib"
_JAX_PLUGIN = re.compile(r"jax-rocm\d+-plugin")
_JAX_BUILD = re.compile(r"jaxlib|jax-rocm\d+-(plugin|pjrt)")
#: What to use on ROCm in place of a CUDA build.
COUNTERPARTS = {
    "onnxruntime-gpu": "onnxruntime-migraphx or onnxruntime-rocm",
    "tensorflow": "tensorflow-rocm",
    "cupy": "cupy-rocm-7-0",
    "faiss-gpu": "faiss-cpu",
    "vllm": 'vllm from index = "vllm"',
}
_SDK = re.compile(r"rocm|rocm-sdk(-.+)?|rocm-profiler")
_DEVICE = re.compile(r"amd-torch(vision|audio)?-device-.+|amd-.+-device-gfx.+")
_NAMED_FOR_ROCM = re.compile(r"-(rocm\d*|migraphx)(-|$)")
_CUDA = re.compile(
    r"nvidia-(?!ml-py).+|cuda-(toolkit|bindings|python)|cupy-cuda.+|jax-cuda\d+-.+|.+-cu[1-9]\d"
)


@cache
def is_sdk(name: str) -> bool:
    return _SDK.fullmatch(name) is not None


@cache
def is_rocm_only(name: str) -> bool:
    """Whether PyPI holds a CUDA build or a placeholder under this name."""
    return name in FRAMEWORKS or name in TRITONS or is_sdk(name) or bool(_DEVICE.fullmatch(name))


def is_named_for_rocm(name: str) -> bool:
    """Whether a package's name says that it is the ROCm build of another, as onnxruntime-rocm's."""
    return _NAMED_FOR_ROCM.search(name) is not None


def needs_rocm(name: str) -> bool:
    """Whether a package's name says that it is of no use without ROCm."""
    is_shared = name in (*FRAMEWORKS, TRITON)
    is_amds = name in ("amd-aiter", "amd-cupy", "rocm-bootstrap")
    return is_amds or is_named_for_rocm(name) or (is_rocm_only(name) and not is_shared)


def is_jax_build(name: str) -> bool:
    """Whether a package is one of the parts of JAX that AMD compiles."""
    return _JAX_BUILD.fullmatch(name) is not None


def is_jax_plugin(name: str) -> bool:
    return _JAX_PLUGIN.fullmatch(name) is not None


def framework_module(name: str) -> str | None:
    """Return the module to import, if a package is torch, CuPy or the compiled part of JAX."""
    if is_jax_build(name):
        return "jax"
    if name.startswith("cupy-rocm") or name == "amd-cupy":
        return "cupy"
    return TORCH if name == TORCH else None


@cache
def is_often_rocm(name: str) -> bool:
    """Whether ROCm indexes are known to build a package that the general index has too."""
    return name in OTHER_COMPANIONS or name == "rocm-bootstrap" or is_jax_build(name)


def follows_torch(name: str) -> bool:
    """Whether a package is compiled against one build of torch."""
    return name != TORCH and (name in FRAMEWORKS or name in OTHER_COMPANIONS)


def is_cuda(name: str) -> bool:
    return _CUDA.fullmatch(name) is not None


def alias_version(version: Version) -> Version:
    """Return the version of the generated `triton`, whose local label tells it from PyPI's."""
    return version if version.local else Version(f"{version}+rocm")
