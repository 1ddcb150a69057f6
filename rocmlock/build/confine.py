"""Confines this process with Landlock, and then becomes a command.

`sandbox.py` runs it as `python -I -S confine.py RULES COMMAND…`. It imports nothing of rocmlock, so
that it starts quickly.
"""

import ctypes
import json
import os
import sys
from typing import Any

_CAPABILITY_VERSION_3 = 0x20080522


def confine(rules: dict[str, Any]) -> None:
    """Deny all that this Landlock ABI can deny, but for what the rules allow."""
    sys.path.append(rules["library"])
    import landlockpy
    from landlockpy import AccessFS, AccessNet

    abi = rules["abi"]
    everything = landlockpy.fs_for_abi(abi)
    reading = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
    of_files = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.EXECUTE | AccessFS.TRUNCATE
    of_files |= AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX
    with landlockpy.Ruleset(
        handled_fs=everything,
        handled_net=AccessNet.NONE if rules["network"] else landlockpy.net_for_abi(abi),
        scoped=landlockpy.scope_for_abi(abi),
        best_effort=False,  # the default would drop a right in silence
    ) as ruleset:
        for paths, rights in (
            (rules["listable"], AccessFS.READ_DIR),
            (rules["readable"], reading),
            (rules["writable"], everything),
        ):
            for path in paths:
                ruleset.allow_path(path, rights if os.path.isdir(path) else rights & of_files)
        ruleset.restrict()


def drop_capabilities() -> None:
    """Give up root's powers, with which a process could read its parent's variables in /proc.

    No program gets them back, because Landlock has set `no_new_privs`.
    """
    header, none = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(header, none):
        raise OSError(ctypes.get_errno(), "cannot drop the capabilities")


if __name__ == "__main__":
    confine(json.loads(sys.argv[1]))
    drop_capabilities()
    try:
        os.execv(sys.argv[2], sys.argv[2:])
    except OSError as failure:
        sys.exit(f"cannot run {sys.argv[2]}: {failure.strerror}")
