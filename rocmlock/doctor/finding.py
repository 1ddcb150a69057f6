"""The result of one check."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

#: Only "failed" means that the machine cannot run the lock.
Status = Literal["ok", "warning", "failed", "skipped"]

KERNEL_LOG = "sudo dmesg | grep -iE 'amdgpu|kfd'"


@dataclass(frozen=True)
class Finding:
    """What a check found, and how to mend it."""

    status: Status
    summary: str
    facts: Sequence[str] = ()
    hint: str = ""
    #: Shell commands that carry out the hint.
    commands: Sequence[str] = ()

    @property
    def has_failed(self) -> bool:
        return self.status == "failed"


def some(names: Iterable[str], most: int = 5) -> str:
    """Return the first few names in sorted order, and how many others there are."""
    ordered = sorted(names)
    others = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + others
