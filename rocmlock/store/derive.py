"""Making the derived wheel of a [[patch]] from its original."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocmlock import disk
from rocmlock.accelerators.gpu_code.scan import GpuCode
from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.lock import PATCHED
from rocmlock.mirror.examine import examine
from rocmlock.mirror.records import Record
from rocmlock.project.patches import Patch
from rocmlock.store.files import FileStore
from rocmlock.wheel.archive import open_zip
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.edit import Misfit, WheelEdit

#: Shared libraries and kernel packs, the only files in which a scan looks for GPU code.
_MAY_HOLD_GPU_CODE = re.compile(r"\.so(\.|$)|\.kpack$")


class Derived(NamedTuple):
    file: Artifact
    #: The paths in which it differs from its original.
    touched: list[str]


def derive(source: Path, original: Artifact, patches: Sequence[Patch], path: Path) -> Derived:
    """Write a patched wheel, given a checked copy of its original. Raises Misfit."""
    with open_zip(source, original.filename) as wheel:
        edit = WheelEdit(wheel)
        for patch in patches:
            _apply(patch, edit)
        if not edit.touched:
            cause = f"{patches[-1].place}: the wheel's files come out as they were"
            raise Misfit(cause, hint="delete the patch; line ends alone cannot be changed")
        sha256 = edit.write(path)
    file = replace(original, sha256=sha256, size=path.stat().st_size, source=PATCHED, url=None)
    return Derived(file, edit.touched)


def _apply(patch: Patch, edit: WheelEdit) -> None:
    origin = patch.diff
    try:
        for change in patch.changes:
            edit.apply(change)
        origin = patch.place
        for glob in patch.remove:
            edit.remove(glob)
    except Misfit as misfit:
        raise Misfit(f"{origin}: {misfit.cause}", hint=misfit.hint) from None


def mirror_derived(store: FileStore, original: Artifact, patches: Sequence[Patch]) -> Record:
    """Patch a mirrored wheel, put the result beside it, and return its record. Raises Misfit.

    The original's record vouches for the members that were copied. So the wheel is unpacked again
    only if a patch has touched a file that may hold GPU code.
    """
    known = store.acquire(Candidate.locked(original))
    with disk.draft_in(store.mirror.transaction().incoming) as draft:
        file, touched = derive(store.local_copy(original), original, patches, draft)
        has_same_code = not any(map(_MAY_HOLD_GPU_CODE.search, touched))
        gpu_code = GpuCode(list(known.libraries), known.has_cuda) if has_same_code else None
        record = examine(draft, file, gpu_code=gpu_code)
        store.add_draft(draft, record)
    return record
