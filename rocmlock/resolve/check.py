"""Checking a finished set against the real METADATA of its wheels, without the solver."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rocmlock.errors import Error
from rocmlock.resolve import needs
from rocmlock.resolve.needs import Need
from rocmlock.rocm import routing
from rocmlock.settings.requirements import git_build_entry
from rocmlock.target import Target, exact_pin
from rocmlock.wheel.files import Link
from rocmlock.wheel.metadata import Metadata


@dataclass
class Closure:
    #: Each package's dependencies, by the names that it uses for them.
    edges: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    warnings: list[str] = field(default_factory=list)


def check(target: Target, files: Mapping[Link, Metadata]) -> Closure:
    by_slot = {needs.slot_of(link.name): link for link in files}
    closure = Closure()
    for need, _ in _walk(target, files):
        link = by_slot.get(need.slot)
        if link is None or not need.admits(link):
            raise Error(
                f"{need}, but the set has {link or 'none'}",
                hint="change the requirement, or the [[build]] entry that made that version",
            )
        if isinstance(need.asker, Link) and link.name != need.asker.name:
            closure.edges[need.asker.name].add(need.name)
        for extra in ("", *need.extras) if link.found != "provided" else ():
            if extra and extra not in files[link].extras:
                closure.warnings.append(f"{link} has no extra `{extra}`")
            closure.warnings += _broken_by_settings(target, link, files[link], extra, by_slot)
    _refuse_cuda_triton(target, by_slot, closure)
    return closure


def refuse_unlockable(target: Target, files: Mapping[Link, Metadata]) -> None:
    """The needs that the solver passed over. Call this before anything is downloaded."""
    for need, chain in _walk(target, files):
        _refuse(target, need, chain)


def _walk(target: Target, files: Mapping[Link, Metadata]) -> Iterator[tuple[Need, str]]:
    """Every need that the roots lead to, with the shortest chain that asks for it."""
    by_slot = {needs.slot_of(link.name): link for link in files}
    pending = [(need, str(need)) for need in needs.roots(target)]
    seen = set()
    for need, chain in pending:
        yield need, chain
        for extra in ("", *need.extras):
            if (link := by_slot.get(need.slot)) and (link, extra) not in seen:
                seen.add((link, extra))
                further = needs.needs_of(target, link, files[link], extra)
                pending += [(one, f"{chain}\n{one}") for one in further]


def _refuse(target: Target, need: Need, chain: str) -> None:
    name, url = need.name, need.requirement.url
    if needs.is_forbidden(target, name):
        keep_out = f'add exclude = ["{name}"] to the settings'
        raise Error(
            f"{name} is part of CUDA, which has no place in a ROCm lock",
            *chain.splitlines(),
            hint="remove that requirement" if isinstance(need.asker, str) else keep_out,
        )
    if url and name not in (*target.sources, *target.builds):
        is_git = url.startswith("git+")
        raise Error(
            f"{need.asker} requires {name} from an address of its own choosing",
            *(git_build_entry(name, url) if is_git else ()),
            hint="add the entry above to the settings, and run `rocmlock lock --build`"
            if is_git
            else f"if you trust it, add `{need.text}` to `requirements`",
        )


def _refuse_cuda_triton(target: Target, by_slot: Mapping[str, Link], closure: Closure) -> None:
    # PyTorch's ROCm indexes also list its CUDA Triton. AMD's has the name but a local label.
    triton = by_slot.get(routing.TRITON)
    if triton and triton.name == routing.TRITON and triton.found != "provided":
        vouched = (
            triton.name in closure.edges.get(routing.TORCH, ()) or triton.name in target.sources
        )
        if not triton.version.local and not vouched:
            cause = f"{triton} has no sign of being a ROCm build"
            raise Error(cause, hint="require `torch` too, so that its own Triton is taken")


def _broken_by_settings(
    target: Target, link: Link, metadata: Metadata, extra: str, by_slot: Mapping[str, Link]
) -> list[str]:
    warnings = []
    for need in needs.declared(target, link, metadata, extra):
        chosen = by_slot.get(need.slot)
        key = "exclude" if need.name in target.exclude else None
        if (
            chosen
            and not need.admits(chosen)
            and any(w.name == need.name for w in target.overrides)
        ):
            key = "overrides"
        if target.provided.get(need.name, "") is None and exact_pin(need.requirement):
            warnings.append(f"{need}; give the image's version under `provided` to get a match")
        if link.name == routing.TORCH and need.name not in target.provided:
            key = key or ("provided" if needs.is_left_out(target, need.name) else None)
        if key:
            warnings.append(f"`{key}` will make `pip check` fail: {need}")
    return warnings
