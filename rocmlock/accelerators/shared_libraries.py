"""Whose a shared library is, by its name, and which of a distribution's packages has it.

A library that these tables do not know is still looked for. They only sort and explain the result.
"""

import re
from typing import Literal

from rocmlock.accelerators.stamps import release

PackageManager = Literal["apt", "dnf"]

_ROCM = re.compile(r"lib(amdhip|amd_(comgr|smi)|hip|hsa|migraphx|MIOpen|rccl|roc(?!ksdb))")
_TORCH = re.compile(r"lib(torch|c10)(_\w+)?\.so")
_OTHER_VENDOR = re.compile(r"lib(cuda|cublas|cudnn|cupti|nccl|nvrtc|nvinfer|sycl|ze_loader)")
_MEDIA = re.compile(r"lib(av(codec|device|filter|format|util)|sox)\.so")

#: AMD's repository renamed its packages after this version.
_LAST_WITH_THESE_NAMES = (7, 2)
_NAMED_AS_LIBRARY = (
    "hipblas hipblaslt hipfft hiprand hipsolver hipsparse hipsparselt migraphx rccl rocblas rocfft "
    "rocprofiler-register rocprofiler-sdk rocrand rocsolver rocsparse"
)
_AMD_PACKAGES = {
    **{f"lib{name}": name for name in _NAMED_AS_LIBRARY.split()},
    "libamd_comgr": "comgr",
    "libamd_smi": "amd-smi-lib",
    "libamdhip64": "hip-runtime-amd",
    "libhiprtc": "hip-runtime-amd",
    "libhsa-runtime64": "hsa-rocr",
    "libMIOpen": "miopen-hip",
    "librocm_smi64": "rocm-smi-lib",
    "libroctracer64": "roctracer",
    "libroctx64": "roctracer",
}
# library: (its package for apt, its package for dnf)
_SYSTEM_PACKAGES = {
    "libatomic.so.1": ("libatomic1", "libatomic"),
    "libbz2.so.1": ("libbz2-1.0", "bzip2-libs"),
    "libdrm.so.2": ("libdrm2", "libdrm"),
    "libdrm_amdgpu.so.1": ("libdrm-amdgpu1", "libdrm"),
    "libdw.so.1": ("libdw1", "elfutils-libs"),
    "libelf.so.1": ("libelf1", "elfutils-libelf"),
    "libgcc_s.so.1": ("libgcc-s1", "libgcc"),
    "libgfortran.so.5": ("libgfortran5", "libgfortran"),
    "libgomp.so.1": ("libgomp1", "libgomp"),
    "libibverbs.so.1": ("libibverbs1", "libibverbs"),
    "liblzma.so.5": ("liblzma5", "xz-libs"),
    "libmpi.so.40": ("openmpi-bin", "openmpi"),
    "libnuma.so.1": ("libnuma1", "numactl-libs"),
    "libopenblas.so.0": ("libopenblas0", "openblas-serial"),
    "libquadmath.so.0": ("libquadmath0", "libquadmath"),
    "libstdc++.so.6": ("libstdc++6", "libstdc++"),
    "libz.so.1": ("zlib1g", "zlib"),
    "libzstd.so.1": ("libzstd1", "libzstd"),
}


def is_rocm(library: str) -> bool:
    return _ROCM.match(library) is not None


def is_torch(library: str) -> bool:
    return _TORCH.match(library) is not None


def marks_plugin(library: str) -> bool:
    """Whether what links to it is only tried: for another maker's GPU, or one FFmpeg of several."""
    return bool(_OTHER_VENDOR.match(library) or _MEDIA.match(library))


def package_with(library: str, manager: PackageManager, rocm: str) -> str | None:
    """Return the package that has a library, if that is known. ROCm's are in AMD's repository."""
    if library in _SYSTEM_PACKAGES:
        for_apt, for_dnf = _SYSTEM_PACKAGES[library]
        return for_apt if manager == "apt" else for_dnf
    if release(rocm)[:2] > _LAST_WITH_THESE_NAMES:
        return None
    return _AMD_PACKAGES.get(library.partition(".so")[0])
