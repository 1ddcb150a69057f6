"""Checks of the machine itself: its driver, its device files, and the GPUs that ROCm will see."""

import errno
import grp
import os
import platform
import pwd
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rocmlock.accelerators import cuda
from rocmlock.accelerators.gpus import HostGpu, arch_of_version, host_gpus
from rocmlock.doctor.finding import KERNEL_LOG, Finding
from rocmlock.progress import plural

_KFD, _DXG = "/dev/kfd", "/dev/dxg"
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_ROCR, _HIP, _CUDA = (f"{layer}_VISIBLE_DEVICES" for layer in ("ROCR", "HIP", "CUDA"))
_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv", "/.singularity.d/runscript")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST")
_AMD_VENDOR = "0x1002"
#: The PCI classes of display controllers and of processing accelerators.
_GPU_CLASSES = ("0x03", "0x12")
#: RDNA 2 has one instruction set. In the other generations, an override is a gamble.
_RUNS_GFX1030 = re.compile(r"gfx103[1-6]")
#: What a group looks like that a user namespace does not map.
_UNMAPPED_GROUP = 65534


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What the kernel says of this machine, and the variables that a command would get."""

    environ: Mapping[str, str]
    kernel: str
    is_container: bool
    #: All that the driver reports, whether or not this process may use them.
    gpus: Sequence[HostGpu]

    @classmethod
    def here(cls, environ: Mapping[str, str]) -> "Machine":
        is_marked = any(map(os.path.isfile, _CONTAINER_FILES))
        return cls(
            environ=environ,
            kernel=_text("/proc/sys/kernel/osrelease") or platform.release(),
            is_container=is_marked or any(map(environ.get, _CONTAINER_VARIABLES)),
            gpus=host_gpus(),
        )

    @property
    def is_wsl(self) -> bool:
        """Whether Windows has the driver, and Linux reaches the GPU through /dev/dxg."""
        return "microsoft" in self.kernel.lower() and not self.gpus

    @property
    def description(self) -> str:
        parts = [f"{platform.system()} {self.kernel}"]
        with suppress(OSError):
            parts.insert(0, platform.freedesktop_os_release()["PRETTY_NAME"])
        return ", ".join(parts + ["in a container"] * self.is_container)

    @property
    def presented_archs(self) -> list[str]:
        """The archs that ROCm takes its GPUs for."""
        return [_presented_arch(gpu, self.environ) or gpu.arch for gpu in self.gpus]


def check_driver(machine: Machine) -> Finding:
    """Check that the kernel has a driver, and that the driver has a GPU to compute on."""
    if machine.is_wsl:
        return _check_wsl(machine)
    if machine.gpus:
        version = _text("/sys/module/amdgpu/version") or "of the kernel"
        return Finding("ok", f"amdgpu {version}, with {plural(len(machine.gpus), 'GPU')}")
    if any(_refusal(str(file), os.O_RDONLY) for file in _topology_files()):
        summary = "the driver has GPUs, but this job or container was given none"
        return Finding("failed", summary, hint=_how_to_get_devices(machine))
    drivers = _drivers_of_pci_gpus()
    if not drivers:
        hint = "use a machine that has one (under Slurm, `srun --gpus=1`), or "
        return Finding("failed", "this machine has no AMD GPU", hint=hint + 'add "cpu" to `arch`')
    where = "on the host, " if machine.is_container else ""
    if others := sorted(drivers - {"amdgpu", ""}):
        summary = f"the AMD GPU is bound to {others[0]}, and not to amdgpu"
        hint = f"{where}remove the setting that gives it to {others[0]}, and reboot"
        command = f"grep -r {re.split('[-_]', others[0])[0]} /etc/modprobe.d /proc/cmdline"
        return Finding("failed", summary, hint=hint, commands=[command])
    if os.path.isdir("/sys/module/amdgpu"):
        hint = f"{where}read why in the kernel's log; usually the kernel or its firmware is older "
        hint += "than the GPU, or the slot has no PCIe atomics"
        summary = "amdgpu is loaded, but offers no GPU to compute on"
        return Finding("failed", summary, hint=hint, commands=[KERNEL_LOG])
    hint = f"{where}load it; if that fails, install amdgpu-dkms for this kernel, and under Secure "
    return Finding(
        "failed",
        "this machine has an AMD GPU, but amdgpu is not loaded",
        _what_blocks_amdgpu(),
        hint + "Boot enrol its key",
        ["sudo modprobe amdgpu"],
    )


def check_nvidia_driver(machine: Machine) -> Finding:
    """Check that NVIDIA's driver has given this machine a device. The kernel check tries it."""
    if cuda.host_has_gpu():
        version = re.search(r"\d+\.[\d.]+", _text("/proc/driver/nvidia/version"))
        return Finding("ok", f"NVIDIA's {version[0] if version else 'driver'}, with a GPU")
    hint = 'install NVIDIA\'s driver, or use a machine that has one, or add "cpu" to `arch`'
    if machine.is_container:
        hint = "start the container with `--gpus all`"
    return Finding("failed", "no NVIDIA GPU is visible", hint=hint, commands=["nvidia-smi"])


def check_unneeded_driver(machine: Machine, gpu_target: str | None) -> Finding:
    """Say that a target needs no driver, and warn if it may stand in for one whose GPU is down."""
    if gpu_target and not machine.gpus and _drivers_of_pci_gpus():
        summary = "not needed, but this machine has an AMD GPU that is unusable"
        command = f"rocmlock doctor {gpu_target}"
        return Finding("warning", summary, hint="see why", commands=[command])
    return Finding("ok", "not needed for this target")


def _check_wsl(machine: Machine) -> Finding:
    has_bridge = any(os.path.exists(f"/usr/{lib}/libdxcore.so") for lib in ("lib", "lib/wsl/lib"))
    if os.path.exists(_DXG) and has_bridge:
        return Finding("ok", f"WSL: Windows has the driver, behind {_DXG}")
    summary = f"this is WSL, and it has no {'libdxcore.so' if os.path.exists(_DXG) else _DXG}"
    if machine.is_container:
        hint = f"start the container with `--device {_DXG}`, and mount WSL's libdxcore.so "
        return Finding("failed", summary, hint=hint + "and librocdxg.so in its /usr/lib")
    hint = "in Windows, install AMD's Adrenalin driver, use WSL 2, and update it"
    return Finding("failed", summary, hint=hint, commands=["wsl.exe --update"])


def _topology_files() -> Iterable[Path]:
    return Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties")


def _drivers_of_pci_gpus() -> set[str]:
    """Return the driver of each AMD GPU on the PCI bus. One without a driver gives ""."""
    return {
        (device / "driver").readlink().name if (device / "driver").is_symlink() else ""
        for device in Path("/sys/bus/pci/devices").glob("*")
        if _text(device / "vendor") == _AMD_VENDOR
        and _text(device / "class").startswith(_GPU_CLASSES)
    }


def _what_blocks_amdgpu() -> list[str]:
    flags = re.findall(r"\bnomodeset\b|\S*blacklist=\S*amdgpu\S*", _text("/proc/cmdline"))
    facts = [f"the kernel was started with {flag}" for flag in flags]
    for file in sorted(Path("/etc/modprobe.d").glob("*.conf")):
        if re.search(r"^\s*blacklist\s+amdgpu\b", _text(file), re.M):
            facts.append(f"{file} blacklists it")
    return facts


def check_access(machine: Machine) -> Finding:
    """Check that this process can open the device files."""
    main = _DXG if machine.is_wsl else _KFD
    refused = {node: why for node in map(_render_node, machine.gpus) if (why := _refusal(node))}
    usable = len(machine.gpus) - len(refused)
    if why := _refusal(main):
        return _explain_refusals(machine, {main: why, **refused})
    if machine.is_wsl:
        return Finding("ok", f"can open {main}")
    # A container or a job is often given only some GPUs, and ROCm passes over the others.
    if denied := {node: why for node, why in refused.items() if why == errno.EACCES}:
        return _explain_refusals(machine, denied)
    if not usable:
        return _explain_refusals(machine, refused)
    share = f"{usable} of " if refused else ""
    return Finding("ok", f"can open {main} and {share}{plural(len(machine.gpus), 'render node')}")


def _explain_refusals(machine: Machine, refused: Mapping[str, int]) -> Finding:
    """Explain why the first of these devices cannot be opened, given each one's errno."""
    device, why = next(iter(refused.items()))
    if why == errno.EACCES:
        return _explain_permissions(machine, [one for one in refused if refused[one] == why])
    if why == errno.ENOENT and machine.is_container:
        summary = f"this container was started without {device}"
        return Finding("failed", summary, hint=_how_to_get_devices(machine))
    if why == errno.ENOENT:
        summary = f"{device} is missing, though the driver is loaded"
        hint = "have udev make it; in a service, turn `PrivateDevices` off"
        return Finding("failed", summary, hint=hint, commands=["sudo udevadm trigger"])
    if why == errno.EPERM:
        summary = f"the cgroup of this job or container withholds {device}"
        return Finding("failed", summary, hint=_how_to_get_devices(machine))
    summary = f"cannot open {device}: {os.strerror(why)}"
    hint = "the driver is in a bad state; read the kernel's log, and reboot"
    return Finding("failed", summary, hint=hint, commands=[KERNEL_LOG])


def _explain_permissions(machine: Machine, devices: Sequence[str]) -> Finding:
    device, files = devices[0], [os.stat(one) for one in devices if os.path.exists(one)]
    lacking = sorted({file.st_gid for file in files} - {os.getegid(), *os.getgroups()})
    names = ",".join(map(_group_name, lacking))
    if machine.is_container and _UNMAPPED_GROUP in lacking:
        summary = f"{device} belongs to a group that this rootless container lacks"
        hint = "join that group on the host, and start podman with `--group-add keep-groups`"
        return Finding("failed", summary, hint=hint)
    if not files or files[0].st_mode & 0o060 != 0o060 or (lacking == [0]):
        mode = f" ({stat.filemode(files[0].st_mode)})" if files else ""
        commands = [f"sudo chgrp render {device}", f"sudo chmod g+rw {device}"]
        hint = "give it to the group render, and keep that with a udev rule"
        return Finding("failed", f"no group of users may open {device}{mode}", (), hint, commands)
    if not lacking:
        summary = f"{device} is refused, though you are in its group"
        hint = "SELinux or AppArmor may forbid it; for containers under SELinux, run on the host"
        return Finding("failed", summary, (), hint, ["sudo setsebool -P container_use_devices 1"])
    summary = f"{device} needs the group {names}, which you lack"
    if machine.is_container:
        # A name may stand for another number inside the container.
        flags = " ".join(f"--group-add {number}" for number in lacking)
        return Finding("failed", summary, hint=f"start the container with `{flags}`")
    if _groups_at_next_login() >= set(lacking):
        summary = f"you joined the group {names} after this login began"
        return Finding("failed", summary, hint="log out and in again, and restart any tmux server")
    command = f'sudo usermod -aG {names} "$USER"'
    return Finding("failed", summary, hint="join it, then log out and in again", commands=[command])


def _how_to_get_devices(machine: Machine) -> str:
    if machine.environ.get("SLURM_JOB_ID"):
        return "ask Slurm for a GPU with `--gpus=1`"
    if machine.environ.get("KUBERNETES_SERVICE_HOST"):
        return "give the pod the resource limit `amd.com/gpu: 1`"
    if machine.is_container:
        return f"start it with `--device {_KFD} --device /dev/dri`, or with Apptainer's `--rocm`"
    return "ask the scheduler for a GPU, or allow the devices in the service's `DeviceAllow`"


def _group_name(number: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(number).gr_name
    return str(number)


def _groups_at_next_login() -> set[int]:
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid())
        return set(os.getgrouplist(user.pw_name, user.pw_gid))
    return set()


def check_gpus(machine: Machine, locked: Collection[str], *, all_devices: bool) -> Finding:
    """Check the GPUs that the variables leave visible against the archs of the lock."""
    environ = machine.environ
    if machine.is_wsl:
        return Finding("skipped", "WSL does not tell which GPU it has")
    # Numbers count the GPUs that can be opened. If none can, `check_access` has said so.
    usable = [gpu for gpu in machine.gpus if not _refusal(_render_node(gpu))] or machine.gpus
    names = dict.fromkeys([_ROCR, _HIP, _CUDA, *(_override_of(gpu, environ) for gpu in usable)])
    finding = _check_variables(usable, environ) or _compare(usable, environ, locked, all_devices)
    return replace(finding, facts=[f"{name}={environ[name]}" for name in names if name in environ])


def _check_variables(usable: Sequence[HostGpu], environ: Mapping[str, str]) -> Finding | None:
    """Return a failure if a variable leaves ROCm without any GPU."""
    for gpu in usable:
        if not _presented_arch(gpu, environ):
            name = _override_of(gpu, environ)
            summary = f"{name} is not a version like 11.0.0"
            return Finding("failed", summary, (), "correct it, or remove it", [f"unset {name}"])
    if _visible(usable, environ):
        return None
    for_runtime = _selected(usable, environ.get(_ROCR))
    name, among = (_variable_of_hip(environ), for_runtime) if for_runtime else (_ROCR, usable)
    left = f" that {_ROCR} leaves" if for_runtime and _ROCR in environ else ""
    hint = f"its numbers start at 0, and count the {plural(len(among), 'GPU')}{left}"
    return Finding("failed", f"{name} hides every GPU", (), hint, [f"unset {name}"])


def _compare(
    usable: Sequence[HostGpu],
    environ: Mapping[str, str],
    locked: Collection[str],
    all_devices: bool,
) -> Finding:
    """Compare the visible GPUs with the lock. Only the first, which frameworks use, can fail."""
    visible, archs = _visible(usable, environ), {arch.partition("-")[0] for arch in locked}
    presented = {gpu: _presented_arch(gpu, environ) or gpu.arch for gpu in usable}
    is_other_generation = {gpu: gpu.arch[:-2] != presented[gpu][:-2] for gpu in usable}
    fitting = [gpu for gpu in usable if presented[gpu] in archs and not is_other_generation[gpu]]
    others, found = [gpu for gpu in visible if gpu not in fitting], _counted(visible, presented)
    if not others:
        return Finding("ok", f"{found}, as locked")
    gpu, override = others[0], _override_of(others[0], environ)
    is_fatal = gpu == visible[0] and (is_other_generation[gpu] or not all_devices)
    summary = f"ROCm sees {found}, and the lock is for {', '.join(locked)}"
    if gpu.arch in archs or is_other_generation[gpu]:
        summary = f"{override} passes a {gpu.arch} off as a {presented[gpu]}"
    if gpu.arch in archs:
        hint, commands = "the lock has that GPU's own code", [f"unset {override}"]
    elif fitting:
        numbers = ",".join(str(usable.index(one)) for one in fitting)
        hint = "show ROCm only the locked GPUs"
        commands = [f"unset {name}" for name in (_HIP, _CUDA) if name in environ]
        commands.append(f"export {_ROCR}={numbers}")
    elif "gfx1030" in archs and _RUNS_GFX1030.fullmatch(gpu.arch):
        hint = f"a {gpu.arch} runs gfx1030 code, if ROCm is told so"
        commands = [f"export {override}=10.3.0"]
    else:
        hint = f'add "{gpu.arch}" to `arch`, and lock again'
        commands = [f"unset {override}"] * (override in environ) + ["rocmlock lock"]
    return Finding("failed" if is_fatal else "warning", summary, (), hint, commands)


def _visible(usable: Sequence[HostGpu], environ: Mapping[str, str]) -> list[HostGpu]:
    """Return the GPUs that a framework gets. HIP chooses among those that the runtime leaves."""
    return _selected(_selected(usable, environ.get(_ROCR)), environ.get(_variable_of_hip(environ)))


def _variable_of_hip(environ: Mapping[str, str]) -> str:
    return _HIP if _HIP in environ else _CUDA


def _override_of(gpu: HostGpu, environ: Mapping[str, str]) -> str:
    """Return the name of the variable that can override a GPU's arch."""
    own = f"{_OVERRIDE}_{gpu.node}"
    return own if own in environ else _OVERRIDE


def _presented_arch(gpu: HostGpu, environ: Mapping[str, str]) -> str | None:
    """Return the arch that ROCm takes a GPU for, or None if it would refuse the override."""
    if (value := environ.get(_override_of(gpu, environ))) is None:
        return gpu.arch
    version = re.fullmatch(r"\s*(\d+)\.(\d+)\.(\d+)", value)
    return arch_of_version(*map(int, version.groups())) if version else None


def _selected(gpus: Sequence[HostGpu], value: str | None) -> list[HostGpu]:
    """Return the GPUs that a list of numbers and UUIDs names, up to its first wrong entry."""
    if value is None:
        return list(gpus)
    chosen: list[HostGpu] = []
    for word in (part.strip().lower() for part in value.split(",")):
        named = [
            gpu
            for number, gpu in enumerate(gpus)
            if word == str(number)
            or (word.startswith("gpu-") and f"gpu-{gpu.unique_id:016x}".startswith(word))
        ]
        if not named:
            break
        chosen += [gpu for gpu in named if gpu not in chosen]
    return chosen


def _counted(gpus: Iterable[HostGpu], presented: Mapping[HostGpu, str]) -> str:
    """Return text like `gfx1036, 2 x gfx1031 as gfx1030`."""
    names = (g.arch if presented[g] == g.arch else f"{g.arch} as {presented[g]}" for g in gpus)
    return ", ".join(f"{n} x {name}" if n > 1 else name for name, n in Counter(names).items())


def _render_node(gpu: HostGpu) -> str:
    return f"/dev/dri/renderD{gpu.render_minor}"


def _refusal(path: str, flags: int = os.O_RDWR) -> int | None:
    """Return the errno of opening a file, or None. Unlike `access`, that asks the driver too."""
    try:
        descriptor = os.open(path, flags | os.O_NONBLOCK)
        try:
            if flags == os.O_RDONLY:
                os.read(descriptor, 1)  # sysfs refuses only then
        finally:
            os.close(descriptor)
    except OSError as failure:
        return failure.errno
    return None


def _text(path: str | Path) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""
