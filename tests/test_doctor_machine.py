"""`doctor` on the driver, the devices and the GPUs, in mount namespaces.

These checks need no lock, so most tests make none, and `lock` fails in them.
"""

import shutil

import pytest

from tests.support import machines, tools
from tests.support.machines import (
    IGPU,
    MI300X,
    RENDER,
    RX_6700,
    RX_7900,
    Report,
    on_machine,
    pci_gpu,
)

pytestmark = pytest.mark.usefixtures("root")

WSL = {"gpus": (), "kernel": "6.6.87.2-microsoft-standard-WSL2"}
BRIDGE = {"usr/lib/libdxcore.so": ""}
BLACKLIST = {"etc/modprobe.d/blacklist-amdgpu.conf": "blacklist amdgpu\n"}
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
ROCR, HIP, CUDA = (f"{layer}_VISIBLE_DEVICES" for layer in ("ROCR", "HIP", "CUDA"))

# name: (the machine, the check that fails, what it says)
BROKEN = {
    "no GPU": ({"gpus": ()}, "driver", ["has no AMD GPU"]),
    "blacklisted": (
        {"gpus": (), "files": pci_gpu() | BLACKLIST, "cmdline": "ro nomodeset"},
        "driver",
        ["not loaded", "with nomodeset", "amdgpu.conf blacklists it", "sudo modprobe amdgpu"],
    ),
    "passed through": ({"gpus": (), "files": pci_gpu("vfio-pci")}, "driver", ["bound to vfio-pci"]),
    "driver older than the GPU": (
        {"gpus": (), "files": pci_gpu() | {"sys/module/amdgpu/refcnt": "0"}},
        "driver",
        ["offers no GPU", "dmesg"],
    ),
    "job without GPUs": (
        {"then": "chmod 0 /sys/class/kfd/*/*/*/1/properties; export SLURM_JOB_ID=7"},
        "driver",
        ["was given none", "--gpus=1"],
    ),
    "WSL without a GPU": (WSL, "driver", ["WSL, and it has no /dev/dxg", "Adrenalin"]),
    "container in WSL": (
        WSL | {"devices": ["dxg"], "container": True},
        "driver",
        ["no libdxcore.so", "--device /dev/dxg"],
    ),
    "not in the group": ({"groups": ()}, "access", ["the group render", "usermod -aG render"]),
    "joined since login": (
        {"groups": (), "files": {"etc/group": f"render:x:{RENDER}:root\n"}},
        "access",
        ["after this login began", "log out"],
    ),
    "render node of another group": (
        {"then": "chgrp 44 /dev/dri/*"},
        "access",
        ["/dev/dri/renderD128 needs the group 44"],
    ),
    "no udev rule": (
        {"then": "chmod 600 /dev/kfd"},
        "access",
        ["no group of users may open /dev/kfd", "chmod g+rw"],
    ),
    "no device file": ({"devices": ()}, "access", ["/dev/kfd is missing", "udevadm"]),
    "device that does not answer": (
        {"devices": ["dri/renderD128"], "then": "mkdir /dev/kfd"},
        "access",
        ["cannot open /dev/kfd", "dmesg"],
    ),
    "container without --device": (
        {"devices": (), "container": True},
        "access",
        ["started without /dev/kfd", "--device /dev/kfd --device /dev/dri"],
    ),
    "container without /dev/dri": (
        {"devices": ["kfd"], "container": True},
        "access",
        ["started without /dev/dri/renderD128"],
    ),
    "container without the group": (
        {"groups": (), "container": True},
        "access",
        [f"--group-add {RENDER}"],
    ),
    "rootless container": (
        {"container": True, "then": "chgrp 65534 /dev/kfd"},
        "access",
        ["keep-groups"],
    ),
    "pod": (
        {"devices": (), "then": "export KUBERNETES_SERVICE_HOST=127.0.0.1"},
        "access",
        ["amd.com/gpu: 1"],
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_machine(user, name):
    machine, check, words = BROKEN[name]
    report = Report(on_machine(machines.settings(user), **machine))
    assert report.troubles == {"lock": "failed", check: "failed"}
    assert [word for word in words if word not in report[check]] == [], report[check]


def test_a_device_that_a_cgroup_withholds(user):
    # An immutable file answers EPERM, as the device controller does.
    tools.need(shutil.which("chattr"), "chattr")
    report = Report(on_machine(machines.settings(user), then="chattr +i /dev/kfd"))
    assert report["access"].startswith("failed: the cgroup of this job or container withholds")


def test_a_container_with_one_of_the_gpus_counts_only_that(user):
    machine = {"devices": ["kfd", "dri/renderD129"], "container": True}
    report = Report(on_machine(machines.settings(user), [IGPU, MI300X], **machine), env={HIP: "0"})
    assert report["access"] == "ok: can open /dev/kfd and 1 of 2 render nodes"
    assert report["gpus"] == f"ok: gfx942, as locked\n{HIP}=0"


def test_a_sound_wsl(user):
    report = Report(on_machine(machines.settings(user), **WSL, devices=["dxg"], files=BRIDGE))
    assert report.troubles == {"lock": "failed"}
    assert report["access"] == "ok: can open /dev/dxg"


@pytest.mark.parametrize(
    ("arch", "gpus", "env", "says"),
    [
        ("gfx1100", [IGPU, RX_7900], {}, "failed: ROCm sees gfx1036, gfx1100, and the lock is"),
        ("gfx1100", [IGPU, RX_7900], {HIP: "0"}, "failed: ROCm sees gfx1036, and"),
        ("gfx1100", [RX_7900, IGPU], {}, "warning: ROCm sees gfx1100, gfx1036"),
        ("gfx1100", [IGPU, RX_7900], {OVERRIDE: "11.0.0"}, "passes a gfx1036 off as a gfx1100"),
        ("gfx1030", [RX_6700], {}, "failed: ROCm sees gfx1031, and the lock is for gfx1030"),
        ("gfx1100", [RX_7900], {OVERRIDE: "10.3.0"}, "passes a gfx1100 off as a gfx1030"),
        ("gfx1100", [RX_7900], {f"{OVERRIDE}_1": "11.0.2"}, "_1 passes a gfx1100 off as a gfx1102"),
        ("gfx1100", [RX_7900], {OVERRIDE: "gfx1100"}, "is not a version like 11.0.0"),
        ("gfx942", [MI300X], {CUDA: ""}, f"failed: {CUDA} hides every GPU"),
        ("gfx942", [MI300X], {ROCR: "1"}, f"failed: {ROCR} hides every GPU"),
        ("gfx942", [MI300X] * 2, {ROCR: "1", HIP: "1"}, f"count the 1 GPU that {ROCR} leaves"),
    ],
)
def test_the_commands_mend_what_rocm_sees(user, arch, gpus, env, says):
    report = Report(on_machine(machines.settings(user, arch=arch), gpus), env=env)
    assert says in report["gpus"]
    assert report.after_commands_of("gpus")["gpus"].startswith("ok: ")


def test_a_gpu_may_be_chosen_by_its_uuid(user):
    on_machine(machines.settings(user), [RX_7900, MI300X])
    assert Report(user, env={ROCR: "GPU-abcd000000000001"})["gpus"].startswith("ok: gfx942,")


def test_a_gpu_that_no_target_is_for(user):
    on_machine(machines.settings(user, arch=["gfx90a", "gfx942", "cpu"]), [RX_7900])
    assert 'add "gfx1100" to `arch`' in Report(user)["gpus"]
    machines.settings(user, arch=["gfx90a", "gfx942", "gfx1100", "cpu"])
    assert Report(user)["gpus"] == "ok: gfx1100, as locked"


def test_the_cpu_twin_does_not_hide_a_gpu_that_is_down(user):
    machines.settings(user, arch=["gfx942", "cpu"])
    assert Report(on_machine(user, ()))["driver"] == "ok: not needed for this target"
    report = Report(on_machine(user, (), files=pci_gpu()))
    assert report.troubles["driver"] == "warning"
    target = report["driver"].split()[-1]
    assert "amdgpu is not loaded" in Report(user, target)["driver"]
