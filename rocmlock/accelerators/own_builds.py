"""Telling a ROCm index's own builds from its copies of the general index's files.

No list of names could keep up with what these indexes publish, so the evidence decides: a version
that the ROCm index has, and the general index has no wheel of, is that index's own build.
"""

from collections.abc import Sequence

from rocmlock.accelerators import packages
from rocmlock.accelerators.stamps import stamp_of
from rocmlock.index.candidate import Candidate


def own_builds(listed: Sequence[Candidate], general: Sequence[Candidate]) -> list[Candidate]:
    """Return those of a ROCm index's files for one package that are not copies."""
    copied = {file.version for file in general if file.is_wheel}
    return [
        file
        for file in listed
        if file.is_wheel
        # AMD publishes JAX's parts under the same versions as PyPI's, with other code.
        if file.version not in copied or packages.is_jax_build(file.name)
    ]


def is_stamped(file: Candidate) -> bool:
    """Whether a version says that it was built for ROCm."""
    stamp = stamp_of(file.name, file.version)
    return bool(stamp.rocm or stamp.build)


def displaces(own: Candidate, general: Candidate) -> bool:
    """Whether an own build is to be tried before the general index's best version."""
    if is_stamped(own):
        return True
    if own.version.is_prerelease:
        return False
    # A pure wheel without a label has no GPU code, so an old one is only a forgotten copy.
    is_plain = own.filename.endswith("-any.whl") and not own.version.local
    return not is_plain or own.version > general.version
