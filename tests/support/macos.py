"""Runs a Python module as if on a Mac: `python macos.py MODULE ARGUMENTS`.

Python says that it is on macOS, and has none of the calls, modules and files that only Linux has.
The kernel and the file system are still Linux's, and so are the programs that the module starts.
"""

import ctypes
import fcntl
import os
import platform
import runpy
import select
import signal
import socket
import ssl
import subprocess
import sys
import sysconfig
import types

_LINUX_ONLY = {
    os: """O_DIRECT O_NOATIME O_PATH O_TMPFILE copy_file_range eventfd fdatasync getrandom
        getresuid getxattr listxattr memfd_create pidfd_open pipe2 posix_fadvise posix_fallocate
        removexattr sched_getaffinity setns setxattr splice unshare waitid""",
    fcntl: "F_GETPIPE_SZ F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_SETPIPE_SZ FICLONE",
    select: "epoll",
    signal: "SIGRTMIN pidfd_send_signal sigtimedwait sigwaitinfo",
    socket: "SOCK_CLOEXEC SO_PEERCRED TCP_CORK TCP_KEEPIDLE TCP_QUICKACK TCP_USER_TIMEOUT",
}
_LINUX_FUNCTIONS = ("renameat2", "prctl", "capset", "syncfs", "gnu_get_libc_version")
_LINUX_FOLDERS = ("/proc/", "/sys/", "/dev/shm")


def as_on_a_mac(user, version="14"):
    """Make the user's next `rocmlock` commands run on this version of macOS."""
    user.program, user.prefix = "rocmlock", [sys.executable, __file__]
    user.env["TEST_MACOS"] = version
    return user


def _refuse_linux(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] in _LINUX_FUNCTIONS:
        raise AttributeError(arguments[1])
    if event in ("open", "os.listdir", "os.scandir"):
        if str(arguments[0]).startswith(_LINUX_FOLDERS):
            raise FileNotFoundError(2, "No such file or directory", arguments[0])


def _stat(path, *, real=os.stat, **options):
    _refuse_linux("open", [path])
    return real(path, **options)


def _no_confstr(name):
    raise ValueError("unrecognized configuration name")


def _tell_uv(version):
    """uv is no Python program, so its flag has to say which wheels it may install."""
    start = subprocess.Popen.__init__

    def start_for_mac(self, command, *arguments, **options):
        if os.path.basename(command[0]) == "uv" and "install" in command:
            command = [*command, "--python-platform", "aarch64-apple-darwin"]
            options["env"] = {**options["env"], "MACOSX_DEPLOYMENT_TARGET": f"{version}.0"}
        start(self, command, *arguments, **options)

    subprocess.Popen.__init__ = start_for_mac


def simulate(version):
    sysconfig.get_config_vars()  # while it can still find this Python's build settings
    ctypes.CDLL(None)
    darwin = f"{version + 9 if version < 26 else version - 1}.1.0"
    uname = os.uname_result(("Darwin", os.uname().nodename, darwin, "Darwin Kernel", "arm64"))
    sys.platform, os.uname, os.confstr = "darwin", lambda: uname, _no_confstr
    os.stat, platform._uname_cache = _stat, None
    platform.mac_ver = lambda: (f"{version}.1", ("", "", ""), "arm64")
    platform.libc_ver = lambda: ("", "")
    for module, names in _LINUX_ONLY.items():
        for name in names.split():
            vars(module).pop(name, None)
    sys.modules["landlockpy"] = None
    # These two call Apple's frameworks.
    sys.modules["_scproxy"] = types.SimpleNamespace(
        _get_proxies=dict, _get_proxy_settings=lambda: {"exclude_simple": False}
    )
    trust = types.SimpleNamespace(SSLContext=lambda protocol: ssl.create_default_context())
    sys.modules["truststore"] = sys.modules["pip._vendor.truststore"] = trust
    _tell_uv(version)
    sys.addaudithook(_refuse_linux)


if __name__ == "__main__":
    del sys.path[0], sys.argv[0]
    simulate(int(os.environ.get("TEST_MACOS", "14")))
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
