"""The candidates for each package: from which source, which files, and in what order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from rocmlock.errors import Blocker, Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import PYPI, Source
from rocmlock.project.platform import Platform
from rocmlock.resolver.request import Provider, Request
from rocmlock.threads import Once, gather
from rocmlock.wheel.metadata import Metadata, exact_pin

# The rejection reasons that `explain` tells apart.
OTHER_STACK = "is built for another ROCm version or accelerator"
OTHER_TAGS = "has no wheel for this Python and platform"
SOURCE_ONLY = "has no wheel, only an sdist"
NO_SDIST = "has no sdist for its [[build]] entry"
YANKED = "is yanked"
TOO_NEW = "is newer than the night asked for"
UPLOADED_LATER = "was uploaded after `exclude-newer`"
NO_UPLOAD_TIME = "has no upload time to compare with `exclude-newer`"
SKIPPED = "is of a night in `skip-nights`"
OTHER_HASH = "has no file for this target with a --hash that is given"
RULED_OUT = "is ruled out by"


class CandidateFinder:
    """Lists each package's usable versions in the order in which the solver should try them."""

    def __init__(
        self, request: Request, provider: Provider, rescued: Sequence[Candidate] = ()
    ) -> None:
        self.request, self.provider = request, provider
        self.target, self.stack = request.target, request.target.stack
        self._rescued = rescued
        names = {root.name for root in self.target.requirements} | request.locked.keys()
        self._has_framework = self.stack.has_framework(names)
        #: Packages for which the stack's index could not be asked, with the reason.
        self.unasked: dict[str, Error] = {}
        self._files: Once[list[Candidate]] = Once()
        self._candidates: Once[list[Candidate]] = Once()

    def source(self, name: str) -> Source | None:
        """Return where a package's best files are, or None if it can have no source."""
        sources = self.stack.sources_of(name)
        if len(sources) > 1 and not any(map(self.in_stack, self.files(name))):
            sources = sources[-1:]
        return next(reversed(self._behind(sources[0], name)), sources[0]) if sources else None

    def is_from_its_source(self, pin: Candidate) -> bool:
        """Whether a locked file comes from where the settings would look for it now."""
        behind = (self._behind(source, pin.name) for source in self.stack.sources_of(pin.name))
        return any(pin.source == source.label for sources in behind for source in sources)

    def in_stack(self, candidate: Candidate) -> bool:
        return self.stack.includes(candidate.name, candidate.source)

    def night(self, candidate: Candidate) -> date | None:
        """Return the night of a nightly build in the stack, and None for anything else."""
        if not self.in_stack(candidate):
            return None
        return self.stack.night(candidate.name, candidate.version)

    def candidates(self, identifier: str) -> list[Candidate]:
        """Return one usable file for each version, best first."""
        return self._candidates.get(identifier, lambda: self._find(identifier))

    def files(self, name: str) -> list[Candidate]:
        """Return every file on offer, usable or not. Of two with one name, the first counts."""
        return self._files.get(name, lambda: self._find_files(name))

    def usable_files(self, name: str) -> list[Candidate]:
        """Return a package's files that suit the target, on whatever night."""
        return [file for file in self.files(name) if self.rejection(file) in (None, TOO_NEW)]

    def rejection(self, file: Candidate) -> str | None:
        """Say why a file cannot be used, as far as that shows without its metadata."""
        target = self.target
        if not self.stack.is_for_target(file):
            return OTHER_STACK
        if self._is_too_new(file):
            return TOO_NEW
        if self._is_skipped(file):
            return SKIPPED
        if option := self._option_against(file):
            return f"{RULED_OUT} {option}"
        if file.sha256 and not self._has_given_hash(file):
            return OTHER_HASH
        if file.is_wheel and not self._fits_platform(file):
            return OTHER_TAGS
        if file.is_wheel and file.name in target.builds:
            return NO_SDIST
        if not file.is_wheel and not target.may_build(file.name):
            return SOURCE_ONLY
        if file.yanked and not self._is_pinned(file):
            return YANKED
        reason = _python_rejection(file.requires_python or "", target.python)
        # The hash comes last, since it may take a download.
        return (
            reason or self._lateness(file) or (None if self._has_given_hash(file) else OTHER_HASH)
        )

    def platform_of(self, file: Candidate) -> Platform | None:
        """Return the platform that a wheel needs: the target's, a newer one, or None if neither."""
        return self.target.tags.platform_for(file.tags)

    def would_be_compiled(self, sdist: Candidate) -> list[Candidate]:
        """Return the wheels of an sdist's version that only a newer platform would allow.

        They show that the sdist compiles code, and its build would be no better than they are.
        """
        if sdist.is_wheel or sdist.origin != "index" or sdist.name in self.target.builds:
            return []
        return self._wheels_for_newer_platform(self.files(sdist.name), sdist.version)

    def metadata(self, candidate: Candidate) -> Metadata:
        """Return a candidate's metadata. The image's own packages count as needing nothing."""
        return Metadata() if candidate.origin == "provided" else self.provider.metadata(candidate)

    def metadata_rejection(self, candidate: Candidate) -> str | None:
        """Read a candidate's metadata, and say why that rules it out, if it does."""
        metadata = self.metadata(candidate)
        needed = str(metadata.requires_python or "")
        return metadata.error or _python_rejection(needed, self.target.python)

    def _find_files(self, name: str) -> list[Candidate]:
        request, sources = self.request, self.stack.sources_of(name)
        if request.shortlist:
            return request.shortlist(name)
        locked = request.locked.get(name)
        files = self.stack.files_of(name, locked, self._listed_behind)
        files += [file for file in self._rescued if file.name == name]
        if self._has_no_fallback([file for file in files if self.in_stack(file)]):
            files = list(filter(self.in_stack, files))
        if locked and self.is_from_its_source(locked):
            if name in request.preferred:
                files.insert(0, locked)
            elif not any(file.yanked and file.filename == locked.filename for file in files):
                files.append(locked)
        if sources and (sha256 := sources[0].wanted_sha256):
            files = [file for file in files if file.sha256 == sha256]
        return files

    def _behind(self, source: Source, name: str) -> list[Source]:
        """Return a source or, for the general index, those that the project puts in its place."""
        return self._general_sources(name) if source == self.target.pypi else [source]

    def _general_sources(self, name: str) -> list[Source]:
        """Return the project's flat pages, then the first index that has a package, or the last.

        The search ends at the index of the locked file. If that has dropped the package, a namesake
        on a later one must not take its place.
        """
        target, locked = self.target, self.request.locked.get(name)
        if name in target.sources:
            return [target.pypi]
        links, indexes = target.selection.links, target.general_indexes
        for index in indexes:
            is_its_own = locked is not None and locked.source == index.label
            if index is indexes[-1] or is_its_own or self._has_project(index, name):
                return [*links, index]
        return list(links)

    def _has_project(self, index: Source, name: str) -> bool:
        if (answer := self.provider.has_project(index, name)) is not None:
            return answer
        if name in self.request.locked and not self.request.has_new_indexes:
            return False  # it did not when the old lock was made
        raise Blocker(
            f"only {index.label} can tell whether it has {name}, and --offline is set",
            hint="lock without --offline, or name this package's index under `sources`",
        ).of(name)

    def _listed_behind(self, source: Source, name: str) -> list[Candidate]:
        return [file for one in self._behind(source, name) for file in self._listed(one, name)]

    def _is_general(self, name: str, label: str) -> bool:
        """Whether a package's source is the general index, or one that is searched with it."""
        searched = () if name in self.target.sources else self.target.general_indexes
        return label == PYPI or any(label == index.label for index in searched)

    def _option_against(self, file: Candidate) -> str | None:
        """Return the option of the project's files that rules out an ordinary package's file."""
        selection = self.target.selection
        option = selection.option_against(file.name, file.version, is_wheel=file.is_wheel)
        is_bound = option and self.target.is_chosen_by_options(file.name)
        return option if is_bound and not self.in_stack(file) else None

    def _has_given_hash(self, file: Candidate) -> bool:
        """Whether a file meets any `--hash`. Those of the stack are taken to be of CUDA builds."""
        hashes = self.target.hashes.get(file.name)
        if hashes is None or self.in_stack(file):
            return True
        if not self.target.admits(file.name, file.version):
            return True  # it is never chosen, so it is not worth a download
        return self.provider.sha256_of(file) in hashes

    def _listed(self, source: Source, name: str) -> list[Candidate]:
        """Return what a source lists for a package and, if allowed, what the mirror has from it."""
        try:
            files = list(self.provider.listed(source, name))
        except Error as failure:
            if not self._can_do_without(source, name):
                raise
            files = self._mirrored_instead(source, name)
            if not files:
                self.unasked[name] = failure
            return files
        if self._is_general(name, source.label):
            if self.target.exclude_newer:
                self.provider.require_upload_times(source, files)
            if not self.target.may_build(name):
                files = _without_forgotten_dev_wheels(files)
        is_kept_by_mirror = self.stack.includes(name, source.label) or source.layout == "file"
        if self.request.use_mirror and is_kept_by_mirror:
            if files or not self._is_long_shot(source, name):
                files += self.provider.mirrored(source, name)
        return files

    def _is_long_shot(self, source: Source, name: str) -> bool:
        """Whether the stack's index is asked for an ordinary package, in case it has a build."""
        is_expected = self.stack.may_include(name) or name in self.target.sources
        return self.stack.includes(name, source.label) and not is_expected

    def _can_do_without(self, source: Source, name: str) -> bool:
        """Whether resolving may go on, although a source cannot be asked for a package."""
        is_long_shot = self._is_long_shot(source, name)
        if not self._has_mirrored_stack(source, name):
            # An ordinary package can be added to a lock whose index is gone.
            return is_long_shot and self.stack.core in self.request.held
        is_required = any(root.name == name for root in self.target.requirements)
        if is_required and not is_long_shot:
            return self._is_night_mirrored(source, name, undated=True)
        return True

    def _mirrored_instead(self, source: Source, name: str) -> list[Candidate]:
        """Return the mirror's files, where it can stand in for a source that cannot be asked."""
        has_stack = self._has_mirrored_stack(source, name)
        return list(self.provider.mirrored(source, name)) if has_stack else []

    def _has_mirrored_stack(self, source: Source, name: str) -> bool:
        """Whether a source is the stack's, and the mirror has its core for the night in hand."""
        in_stack = self.stack.includes(name, source.label)
        return in_stack and self._is_night_mirrored(source, self.stack.core)

    def _is_night_mirrored(self, source: Source, name: str, *, undated: bool = False) -> bool:
        """Whether the night is settled and the mirror has a package of it, or an `undated` one."""
        if not (night := self.request.night or self.request.anchor):
            return False
        nights = set(map(self.night, self.provider.mirrored(source, name)))
        return night in nights or (undated and None in nights)

    def _has_no_fallback(self, own: list[Candidate]) -> bool:
        """Whether the general index's files must not stand in for builds that do not fit."""
        if not own or any(self.rejection(file) is None for file in own):
            return False
        needs_newer = any(self.rejection(f) == OTHER_TAGS and self.platform_of(f) for f in own)
        return needs_newer or self.stack.forbids_fallback(own)

    def _fits_platform(self, wheel: Candidate) -> bool:
        if (needed := self.platform_of(wheel)) is None:
            return False
        is_kept = wheel.origin == "lock" and wheel.name in self.request.preferred
        return needed <= self.request.platform or (is_kept and self.target.may_rise_to(needed))

    def _wheels_for_newer_platform(
        self, files: list[Candidate], version: Version
    ) -> list[Candidate]:
        return [
            file
            for file in files
            if file.version == version and not file.yanked
            if self.platform_of(file) and self.rejection(file) == OTHER_TAGS
        ]

    def _is_too_new(self, file: Candidate) -> bool:
        if not self.request.night or (self.night(file) or date.min) <= self.request.night:
            return False
        return not self._follows_framework(file)

    def _lateness(self, file: Candidate) -> str | None:
        """Say why `exclude-newer` rules out a file. A pin that is kept is not chosen anew."""
        cutoff = self.target.exclude_newer
        if not cutoff or not self._is_general(file.name, file.source):
            return None
        if file.origin == "lock" and self.request.preferred.get(file.name) == file.version:
            return None
        if (is_in_time := cutoff.admits(file.uploaded)) is None:
            return NO_UPLOAD_TIME
        return None if is_in_time else UPLOADED_LATER

    def _is_skipped(self, file: Candidate) -> bool:
        if not self.target.skip_nights or self.night(file) not in self.target.skip_nights:
            return False
        is_kept = self.request.preferred.get(file.name) == file.version
        is_asked_for = self.night(file) == self.request.anchor
        return not (is_kept or is_asked_for or self._follows_framework(file))

    def _follows_framework(self, file: Candidate) -> bool:
        """Whether a file is of the SDK, which is whichever build lies nearest to a framework's."""
        return self.stack.is_runtime(file.name) and self._has_framework

    def _is_pinned(self, file: Candidate) -> bool:
        return any(
            exact_pin(root.requirement)
            and root.requirement.specifier.contains(file.version, prereleases=True)
            for root in self.target.all_roots
            if root.name == file.name
        )

    def _find(self, identifier: str) -> list[Candidate]:
        names = self.stack.names_for(identifier)
        for name in names:
            if fixed := self._only_choice(name):
                return [fixed]
        names = [name for name in names if name not in self.target.exclude]
        ranked = gather(self._ranked, names) if len(names) > 1 else map(self._ranked, names)
        candidates = [candidate for one_name in ranked for candidate in one_name]
        if all(
            name not in self.request.preferred and name not in self.request.shared for name in names
        ):
            return candidates
        return sorted(candidates, key=self._distance_from_pins)

    def _distance_from_pins(self, candidate: Candidate) -> int:
        """Return a key that moves the old lock's version to the front, then the other targets'."""
        if self.request.preferred.get(candidate.name) == candidate.version:
            return 0 if candidate.origin == "lock" else 1
        return 2 if self.request.shared.get(candidate.name) == candidate.version else 3

    def _only_choice(self, name: str) -> Candidate | None:
        """Return the one candidate of a package that is provided or held."""
        if version := self.target.provided.get(name):
            return Candidate(
                name=name, version=version, filename=name, source="", origin="provided"
            )
        return self.request.held.get(name)

    def _ranked(self, name: str) -> list[Candidate]:
        files = self.files(name)
        sources = {
            source for source in {f.source for f in files} if self.stack.includes(name, source)
        }
        own = self._one_per_version(file for file in files if file.source in sources)
        general = self._one_per_version(file for file in files if file.source not in sources)
        roots = (root.requirement for root in self.target.all_roots if root.name == name)
        wants_prereleases = any(requirement.specifier.prereleases for requirement in roots)

        own = self.stack.newest_first(own)
        if like := self.request.like.get(name):
            own.sort(key=lambda c: _release_gap(c.version, like))
        if anchor := self.request.anchor:
            own.sort(key=lambda c: abs((self.night(c) or date.min) - anchor))
        general.sort(key=lambda c: c.version, reverse=True)
        if like and self.stack.may_include(name):
            general.sort(key=lambda c: _release_gap(c.version, like))
        if not (wants_prereleases or self.target.selection.prereleases_of(name)):
            general.sort(key=lambda c: c.version.is_prerelease)
        if self.target.selection.prefers_wheels:
            general.sort(key=lambda c: not c.is_wheel)
        if not general or wants_prereleases:
            return own + general
        first = [candidate for candidate in own if self.stack.displaces(candidate, general[0])]
        return first + general + [candidate for candidate in own if candidate not in first]

    def _one_per_version(self, files: Iterable[Candidate]) -> list[Candidate]:
        by_version = defaultdict(list)
        for file in files:
            by_version[file.version].append(file)
        return list(filter(None, map(self._best_file, by_version.values())))

    def _best_file(self, files: list[Candidate]) -> Candidate | None:
        """Choose among the files of one version: a wheel if there is one, by origin and tag."""
        usable = [file for file in files if self.rejection(file) is None]
        if not usable:
            return None
        if usable[0].origin == "lock" or len(files) == 1:
            return usable[0]
        wheels = [file for file in usable if file.is_wheel]
        if not wheels:
            # Raising the platform beats compiling, and beats giving up the version.
            newer = self._wheels_for_newer_platform(files, usable[0].version)
            wheels = [file for file in newer if self.target.may_rise_to(self.platform_of(file))]
        if len(wheels) == 1:
            return wheels[0]
        ranks = self.target.tags.ranks
        oldest = min(filter(None, map(self.platform_of, wheels)), default=None)

        def fitness(file: Candidate) -> tuple[object, ...]:
            rank = min((ranks[tag] for tag in file.tags if tag in ranks), default=len(ranks))
            is_tar = not file.filename.endswith(".zip")
            return (
                self.platform_of(file) == oldest,
                self._standing(file),
                -rank,
                file.build_tag,
                is_tar,
            )

        return max(wheels or usable, key=fitness)

    def _standing(self, file: Candidate) -> int:
        """Rank the files of one version by origin. Anyone may have put bytes into the mirror."""
        if self.request.prefer_mirrored and file.origin == "lock":
            return 3
        if self.request.prefer_mirrored and file.origin == "mirror":
            return 2 if self.provider.was_locked(file) else 0
        return 1 if file.origin == "index" else 0


@cache
def _python_rejection(requires_python: str, python: str) -> str | None:
    with suppress(InvalidSpecifier):
        needed = SpecifierSet(requires_python)
        if not needed.contains(python.removesuffix("t"), prereleases=True):
            return f"requires Python {needed}"
    return None


def _release_gap(first: Version, second: Version) -> tuple[int, int, int, bool]:
    major, minor = abs(first.major - second.major), abs(first.minor - second.minor)
    if major or minor:  # of another line, the newest will do
        return major, minor, 0, True
    return 0, 0, abs(first.micro - second.micro), first.public != second.public


def _without_forgotten_dev_wheels(files: list[Candidate]) -> list[Candidate]:
    """Drop the old pre-release wheels of a project whose releases are all sdists."""
    releases = [file for file in files if not file.version.is_prerelease]
    if not releases or any(file.is_wheel for file in releases):
        return files
    newest = max(file.version for file in releases)
    return [file for file in files if not (file.is_wheel and file.version < newest)]
