"""A project: its folder, its targets and the paths of their files."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rocmlock import limits, urls
from rocmlock.accelerators import gpus
from rocmlock.accelerators.accelerator import preference
from rocmlock.errors import UsageError, suggest
from rocmlock.git import GitError, git
from rocmlock.logins import without_logins
from rocmlock.project.document import Table
from rocmlock.project.matrix import TARGET_KEYS, Matrix
from rocmlock.project.options import LOGIN
from rocmlock.project.patches import Patch
from rocmlock.project.platform import kind_here
from rocmlock.project.target import Target
from rocmlock.project.twins import with_twins
from rocmlock.project.values import expand, unset_variable

LOCKS = "locks"
WORK = ".rocmlock"
LOCKS_GUARD = f"{WORK}/locking"
#: In a wheel folder, the parent of one subfolder for each image layer. `wheels/*` leaves it out.
LAYERS = ".layers"
#: Among those, the one with the build tools of the project's folders.
TOOLS = "tools"
#: In a target's work folder, the locked base image.
BASE_ARCHIVE = "base.tar"


@dataclass(frozen=True, kw_only=True)
class Project:
    """A settings file and the targets that it describes."""

    settings: Path
    targets: tuple[Target, ...] = ()
    mirror: str | None
    #: The `project` key.
    given_name: str | None
    #: Warnings about lines in its files that have no effect.
    notices: tuple[str, ...] = ()
    #: The files that `-r` and `-c` lines name.
    requirement_files: frozenset[Path] = frozenset()
    #: The folders whose requirements or dependency groups the settings take.
    folders: frozenset[Path] = frozenset()
    #: Every [[patch]] table, whether a target has it or not.
    patches: tuple[Patch, ...] = ()

    @classmethod
    def of(cls, top: Table, environ: Mapping[str, str]) -> "Project":
        """Validate a settings table and expand its target matrix."""
        top.check_keys((*TARGET_KEYS, "mirror", "project", "target"))
        matrices = []
        for table in top.tables("target"):
            table.check_keys(TARGET_KEYS)
            matrices.append(Matrix(table, top, environ))
        if not (own := Matrix(top, top, environ)).missing_keys or not matrices:
            matrices.insert(0, own)
        limits.TARGETS.check(sum(m.size for m in matrices), "the target matrix", UsageError)
        targets, notices = with_twins([t for matrix in matrices for t in matrix.targets()])
        notices += [notice for matrix in matrices for notice in matrix.notices]
        # Two names that differ only in case are one folder on macOS.
        [(commonest, count)] = Counter(target.name.lower() for target in targets).most_common(1)
        if count > 1:
            raise UsageError(
                f"{top.path.name}: {count} targets are called {commonest}",
                hint="give each its own `name` in a [[target]] table",
            )
        return replace(
            cls.without_targets(top),
            targets=tuple(targets),
            notices=tuple(dict.fromkeys(notices)),
            requirement_files=frozenset(path for matrix in matrices for path in matrix.files),
            folders=frozenset(path for matrix in matrices for path in matrix.folders),
            patches=tuple(dict.fromkeys(p for matrix in (own, *matrices) for p in matrix.patches)),
        )

    @classmethod
    def without_targets(cls, top: Table) -> "Project":
        """Read only the keys that are about the whole project."""
        mirror, name = top.one("mirror"), top.one("project")
        return cls(
            settings=top.path,
            mirror=mirror[0] if mirror else None,
            given_name=name[0] if name else None,
        )

    @property
    def root(self) -> Path:
        return self.settings.parent

    @cached_property
    def name(self) -> str:
        """What this project is called in a shared mirror.

        It is the same in every clone. When in doubt it differs, and gc then keeps more.
        """
        if self.given_name:
            return without_logins(self.given_name)
        try:
            remote = git(self.root, "config", "--get", "remote.origin.url")
            inside = git(self.root, "rev-parse", "--show-prefix")
        except GitError:
            return f"{os.uname().nodename}:{self.root}"
        remote = urls.public(remote) if urls.is_web(remote) else remote
        host_and_path = re.sub(r"^(\w+://)?([^/]*@)?|(\.git)?/?$", "", remote).replace(":", "/")
        return f"{host_and_path.lower()}/{inside}".rstrip("/")

    def mirror_location(self, environ: Mapping[str, str]) -> str:
        """Return the `mirror` key with its variables filled in."""
        location = expand(self.mirror or "", environ)
        if unset := urls.VARIABLE.search(location):
            raise unset_variable(unset[1], f"{self.settings.name}, `mirror`")
        return location

    @property
    def addresses(self) -> list[str]:
        """The address of every index and file that it names, with any login."""
        sources = (s for target in self.targets for s in target.all_sources if s.layout != "git")
        return [*self._values_of(LOGIN), *dict.fromkeys(s.url for s in sources if s.url)]

    @property
    def trusted_hosts(self) -> list[str]:
        """The hosts whose certificates the project's files say not to check."""
        return self._values_of("--trusted-host")

    def _values_of(self, name: str) -> list[str]:
        options = (option for target in self.targets for option in target.options)
        return sorted({option.value for option in options if option.option == name})

    @property
    def locks(self) -> Path:
        return self.root / LOCKS

    @property
    def locks_guard(self) -> Path:
        """The file that a command locks while it writes `locks/`."""
        return self.root / LOCKS_GUARD

    @property
    def image_targets(self) -> list[Target]:
        """The targets that a container can run."""
        return [target for target in self.targets if target.platform.has_images]

    @property
    def siblings(self) -> dict[str, str]:
        """The ROCm target that each twin follows, by name."""
        return {target.name: target.twin_of for target in self.targets if target.twin_of}

    def work_folder(self, target: Target) -> Path:
        """Return the uncommitted folder that holds a target's wheels and environment."""
        return self.root / WORK / target.name

    def select(self, words: Sequence[str]) -> list[Target]:
        """Return the targets that any of the words names, or all if there are no words."""
        chosen = {target.name for word in words for target in self._named(word)}
        return [target for target in self.targets if target.name in chosen or not words]

    def with_their_twins(self, targets: Sequence[Target]) -> list[Target]:
        """Return these targets and the twins that follow them."""
        names = {target.name for target in targets}
        return [t for t in self.targets if t.name in names or t.twin_of in names]

    def _named(self, word: str) -> list[Target]:
        word = re.sub(rf"^{LOCKS}/|/$", "", word)
        if exact := [target for target in self.targets if target.name == word]:
            return exact
        try:
            parts = set(gpus.parse_archs(word))
        except gpus.UnknownGpu:
            parts = _parts(word)
        found = [t for t in self.targets if parts <= _words_for(t)]
        if not found:
            names = [target.name for target in self.targets]
            choices = {part for name in names for part in (name, *_parts(name))}
            raise UsageError(
                f"no target fits `{word}`", *names, hint=suggest(word, sorted(choices))
            )
        return found


def only_one(targets: Sequence[Target]) -> Target:
    """Return the one target that a command needs, or raise UsageError if several fit."""
    if len(targets) > 1:
        raise UsageError(
            f"this command takes one target, and {len(targets)} fit",
            *(target.name for target in targets),
            hint="name one of them, or a part that only it has; ROCMLOCK_TARGET sets a default",
        )
    return targets[0]


def require_image(target: Target) -> Target:
    """Return a target, or raise UsageError if no container can run it."""
    if not target.platform.has_images:
        raise UsageError(
            f"{target.name} is for {target.platform.family}, and an image holds Linux",
            hint='name a target for Linux; for one without a GPU, add "cpu" to `arch`',
        )
    return target


def for_machine(targets: Sequence[Target], archs: Collection[str]) -> Target:
    """Return the target for these AMD GPUs, or else for an NVIDIA GPU, a Mac or the processor."""
    here = [target for target in targets if target.platform.is_system_here]
    if not here and len(targets) > 1:
        raise UsageError(
            f"no target is for this machine, which is {kind_here()}",
            *(target.name for target in targets),
            hint='add its own to `arch`, such as "macos" or "cpu", or name a target',
        )
    fitting = [target for target in here if target.suits_machine(archs)]
    best = min((preference(target.accelerator) for target in fitting), default=0)
    fitting = [target for target in fitting if preference(target.accelerator) == best]
    if archs and not fitting and len(targets) > 1:
        raise UsageError(
            f"no target is for this machine's {' or '.join(archs)}",
            *(target.name for target in targets),
            hint="add it to `arch`, or name a target; ROCMLOCK_TARGET sets a default",
        )
    # A login node has no GPU at all, and adding a twin must not change what it gets.
    return only_one(fitting or [t for t in here if not t.twin_of] or here or targets)


def why_no_gpu(chosen: Target, targets: Sequence[Target], archs: Collection[str]) -> str | None:
    """Say that a machine's target is not for a GPU, since a broken driver looks the same."""
    here = (target for target in targets if target.platform.is_system_here)
    makers = sorted(set(filter(None, (target.accelerator.gpu_maker for target in here))))
    if archs or chosen.accelerator.gpu_maker or not makers:
        return None
    return f"using {chosen.name}, since no {' or '.join(makers)} GPU is visible here"


def _words_for(target: Target) -> set[str]:
    """Return the words that select a target. `cuda` selects that twin in any version."""
    accelerator = target.accelerator
    kind = [accelerator.name.lower()] if accelerator.is_twin else []
    return {*_parts(target.name), *accelerator.archs, *kind}


def _parts(name: str) -> set[str]:
    return set(re.split(r"[-+]", name.lower()))
