"""Short labels for some of a project's targets, such as `rocm6.2` or `gfx942-py3.12`."""

import itertools
from collections.abc import Collection, Iterator, Mapping

from rocmlock.lockfile.lock import Lock


def label(targets: Collection[str], locks: Mapping[str, Lock]) -> str:
    """Return words that stand for exactly these targets among `locks`, or "" for all of them."""
    wanted = set(targets)
    if wanted == locks.keys():
        return ""
    meanings: dict[str, set[str]] = {}
    for name, lock in locks.items():
        for word in (name, *_words(lock)):
            meanings.setdefault(word, set()).add(name)
    # A whole name means its own target, even where another target has the same settings.
    meanings |= {name: {name} for name in locks}
    usable = [word for word, names in meanings.items() if names <= wanted]
    words = []
    while wanted:
        words.append(max(usable, key=lambda word: (len(meanings[word] & wanted), -len(word))))
        wanted -= meanings[words[-1]]
    return ", ".join(words)


def _words(lock: Lock) -> Iterator[str]:
    """Yield each combination of a lock's ROCm version, one of its GPUs, and its Python."""
    inputs = lock.inputs
    axes = (f"rocm{inputs.rocm}", ""), (*inputs.archs, ""), (f"py{inputs.python}", "")
    for parts in itertools.product(*axes):
        if any(parts):
            yield "-".join(filter(None, parts))
