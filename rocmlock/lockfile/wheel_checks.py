"""What the contents of a lock's wheels show that their metadata does not."""

from collections import Counter
from collections.abc import Iterator, Mapping

from rocmlock.errors import Error
from rocmlock.lockfile.compose import Closure, MirroredWheel
from rocmlock.progress import plural
from rocmlock.project.target import Target
from rocmlock.rocm.gpu_code.versions import loaded_under, rocm_versions


def wheel_warnings(
    target: Target, wheels: Mapping[str, MirroredWheel], closure: Closure
) -> Iterator[str]:
    """Yield warnings about the wheels' GPU code and files. Raise Error for a CUDA framework."""
    for name, wheel in sorted(wheels.items()):
        for library in wheel.libraries:
            if library.problem:
                yield f"{wheel.file}: cannot read {library.path}: {library.problem}"
        if name in target.allow_missing_arch:
            continue
        if wheel.has_cuda and not wheel.libraries:
            yield from _cuda_build(target, wheel, closure.chains[name])
        if target.gpus and wheel.libraries and not loaded_under(wheel.libraries, target.rocm):
            has = ", ".join(f"{major}.{minor}" for major, minor in rocm_versions(wheel.libraries))
            yield f"{wheel.file} has libraries for ROCm {has}, and none for {target.rocm}"
    yield from _overwritten_files(wheels)


def _cuda_build(target: Target, wheel: MirroredWheel, chain: list[str]) -> Iterator[str]:
    stack, name = target.stack, wheel.file.name
    cause = f"{wheel.file} is a CUDA build: it has code for NVIDIA GPUs and none for AMD's"
    if stack.must_be_native(name):
        raise Error(cause, *chain, hint="name a ROCm build of it, or a ROCm index")
    if target.gpus and not stack.is_exclusive(name):  # a ROCm Triton carries NVIDIA's tools along
        instead = f"; for ROCm there is {other}" if (other := stack.counterpart(name)) else ""
        yield f"{cause} ({'; '.join(chain)}){instead}"


def _overwritten_files(wheels: Mapping[str, MirroredWheel]) -> Iterator[str]:
    owners: dict[str, tuple[str, int]] = {}
    clashes: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for name, wheel in sorted(wheels.items()):
        for path, crc in wheel.members.items():
            owner, owners_crc = owners.setdefault(path, (name, crc))
            if owners_crc != crc:
                clashes[owner, name] += 1
                examples.setdefault((owner, name), path)
    for (first, second), count in clashes.items():
        more = f" and {plural(count - 1, 'other file')}" if count > 1 else ""
        yield f"{first} and {second} overwrite each other's {examples[first, second]}{more}"
