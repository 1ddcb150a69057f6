"""The files of a lock folder that pip reads. Each follows from the lock alone."""

from collections import defaultdict

from rocmlock.lockfile.lock import ANY, Lock
from rocmlock.rocm import routing

_HEADER = "# Written by `rocmlock lock` from pylock.toml. Do not edit."


def pip_files(lock: Lock) -> dict[str, str]:
    files = {
        "requirements.txt": _requirements(lock),
        "constraints.txt": _constraints(lock),
        "remove.txt": [
            "# Uninstall these first: they would overwrite or outlive it.",
            *lock.remove,
        ],
    }
    return {name: "\n".join([_HEADER, *lines]) + "\n" for name, lines in files.items()}


def _provided_pins(lock: Lock) -> dict[str, str]:
    return {name: version for name, version in lock.asked.provided.items() if version != ANY}


def _requirements(lock: Lock) -> list[str]:
    # preflight.py reads these two kinds of comment.
    lines = [f"# python: {lock.asked.python}"]
    lines += [f"# provided: {name}=={version}" for name, version in _provided_pins(lock).items()]
    dependents = defaultdict(list)
    for package in lock.packages:
        for name in package.dependencies:
            dependents[name].append(package.name)
    for package in lock.packages:
        file, via = package.file, ["the settings"] * package.direct + dependents[package.name]
        lines += [f"{file.name}=={file.version} \\", f"    --hash=sha256:{file.sha256}"]
        if len(via) == 1:
            lines.append(f"    # via {via[0]}")
        elif via:
            lines += ["    # via", *(f"    #   {name}" for name in via)]
    return lines


def _constraints(lock: Lock) -> list[str]:
    pins = {name: pin for name, pin in _provided_pins(lock).items() if routing.is_rocm_only(name)}
    pins |= {file.name: file.version for file in lock.wheels if file.name in lock.pinned}
    # No release has this version. `<0` would also do, but breaks unrelated hashed uv installs.
    pins |= dict.fromkeys(lock.barred, "0+barred")
    comment = "# For later installs, so that they cannot replace what is locked for the GPU."
    return [comment, *(f"{name}=={pins[name]}" for name in sorted(pins))]
