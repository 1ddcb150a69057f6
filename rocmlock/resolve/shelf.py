"""The candidates for each package: which source, which files, in what order."""

from collections import defaultdict
from datetime import date

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from rocmlock.resolve.needs import device_archs
from rocmlock.resolve.request import Catalogue, Request
from rocmlock.rocm import routing
from rocmlock.rocm.stamps import age_order, is_for_other_accelerator
from rocmlock.target import PYPI, Source, exact_pin
from rocmlock.threads import Once, gather
from rocmlock.wheel.files import BUILT, Link
from rocmlock.wheel.metadata import Metadata

# Why a file cannot be used. `explain` tells them apart.
OTHER_ROCM = "is built for another ROCm version or accelerator"
OTHER_TAGS = "has no wheel for this Python and platform"
SOURCE_ONLY = "has no wheel, only an sdist"
YANKED = "is yanked"
TOO_NEW = "is newer than the night asked for"


class Shelf:
    def __init__(self, request: Request, catalogue: Catalogue, rescued: list[Link]) -> None:
        self.request, self.target, self.catalogue = request, request.target, catalogue
        self._rescued = rescued
        names = {wanted.name for wanted in self.target.requirements} | request.locked.keys()
        self._has_framework = not names.isdisjoint(routing.FRAMEWORKS)
        self._candidates: Once[list[Link]] = Once()

    def source(self, name: str) -> Source | None:
        """None for a ROCm package on a target that has no ROCm index."""
        target, index = self.target, self.target.index
        if name in target.sources:
            return target.sources[name]
        if routing.is_rocm_only(name):
            return index
        if index and routing.prefers_rocm(name):
            locked = self.request.locked.get(name)
            if locked and locked.source == index.label:
                return index
            # Any ROCm build will do: falling back for want of one Python's would pick CUDA.
            builds = (link for link in self.catalogue.listed(index, name) if link.is_wheel)
            if any(not is_for_other_accelerator(link.version) for link in builds):
                return index
        return target.pypi

    def is_rocm(self, link: Link) -> bool:
        return self.target.is_rocm(link.name, link.source)

    def night(self, link: Link) -> date | None:
        return link.stamp.night if self.is_rocm(link) else None

    def candidates(self, slot: str) -> list[Link]:
        """One file per version, best first."""
        return self._candidates.get(slot, lambda: self._find(slot))

    def files(self, name: str) -> list[Link]:
        """Every file on offer, usable or not. Of two with one name, the first counts."""
        request, source = self.request, self.source(name)
        if source is None:
            return []
        files = list(self.catalogue.listed(source, name))
        if source.label == PYPI and not any(
            f.is_wheel and not f.version.is_prerelease for f in files
        ):
            # A project that releases only sdists needs a build, not some forgotten dev wheel.
            last = max((f.version for f in files if not f.version.is_prerelease), default=None)
            files = [f for f in files if not (last and f.is_wheel and f.version < last)]
        if request.use_mirror and (
            self.target.is_rocm(name, source.label) or source.layout == "file"
        ):
            files += self.catalogue.mirrored(source, name)
        files += [link for link in self._rescued if link.name == name]
        if (locked := request.locked.get(name)) and locked.source == source.label:
            files.insert(0 if name in request.preferred else len(files), locked)
        return files

    def obstacle(self, link: Link) -> str | None:
        """Why a file cannot be used, judged without its metadata."""
        target = self.target
        if self.is_rocm(link) and not self._is_our_rocm(link):
            return OTHER_ROCM
        if self.request.night and (self.night(link) or date.min) > self.request.night:
            # Under a framework, the SDK is whichever build lies nearest to that framework's.
            if not (routing.is_sdk(link.name) and self._has_framework):
                return TOO_NEW
        if link.is_wheel and link.tags.isdisjoint(target.tag_ranks):
            return OTHER_TAGS
        if not link.is_wheel and link.name not in (routing.SDK_SELECTOR, *target.builds):
            return SOURCE_ONLY
        if link.is_wheel and link.name in target.builds:
            return "has no sdist for its [[build]] entry"
        if link.yanked and not any(
            wanted.name == link.name
            and exact_pin(wanted.requirement)
            and wanted.requirement.specifier.contains(link.version, prereleases=True)
            for wanted in target.all_wanted
        ):
            return YANKED
        try:
            return self._python_obstacle(SpecifierSet(link.requires_python or ""))
        except InvalidSpecifier:
            return None

    def metadata(self, link: Link) -> Metadata:
        return Metadata() if link.found == "provided" else self.catalogue.metadata(link)

    def flaw(self, link: Link) -> str | None:
        """Why a candidate cannot be used, now that its metadata is read."""
        metadata, target = self.metadata(link), self.target
        offered = device_archs(link, metadata)
        lacking = [arch for arch in target.archs if offered and arch not in offered]
        if lacking and link.name not in target.allow_missing_arch:
            return f"has no device extra for {lacking[0]}; it has {', '.join(offered)}"
        return metadata.flaw or self._python_obstacle(metadata.requires_python)

    def siblings(self, name: str) -> list[Link]:
        """The listed files from which the address of an unlisted one can be guessed."""
        listed = (link for link in self.files(name) if link.found == "index" and self.is_rocm(link))
        return [link for link in listed if self.obstacle(link) in (None, TOO_NEW)]

    def _python_obstacle(self, needed: SpecifierSet | None) -> str | None:
        if needed and not needed.contains(self.target.python_version, prereleases=True):
            return f"requires Python {needed}"
        return None

    def _is_our_rocm(self, link: Link) -> bool:
        source = self.target.source_labelled(link.source)
        if is_for_other_accelerator(link.version):
            return False
        if link.name in routing.FRAMEWORKS and not link.version.local:
            return source is not None and source.layout == "file"  # else a copy of PyPI's
        if source and source.rocm and not routing.is_sdk(link.name):
            return link.stamp.fits(source.rocm, exactly=True)
        return link.stamp.fits(self.target.rocm, exactly=False)

    def _find(self, slot: str) -> list[Link]:
        names: tuple[str, ...] = routing.TRITONS if slot == routing.TRITON else (slot,)
        if fixed := [link for name in names if (link := self._fixed(name))]:
            return fixed[:1]
        names = tuple(name for name in names if name not in self.target.exclude)
        ranked = gather(self._ranked, names) if len(names) > 1 else map(self._ranked, names)
        links = [link for links in ranked for link in links]
        return sorted(links, key=lambda link: self.request.preferred.get(link.name) != link.version)

    def _fixed(self, name: str) -> Link | None:
        if version := self.target.provided.get(name):
            return Link(name=name, version=version, filename=name, source="", found="provided")
        if name in self.target.builds and self.target.builds[name].git:
            return Link(name=name, version=Version("0"), filename=name, source=BUILT, found="git")
        return self.request.held.get(name)

    def _ranked(self, name: str) -> list[Link]:
        by_version = defaultdict(list)
        for link in self.files(name):
            if self.obstacle(link) is None:
                by_version[link.version].append(link)
        links = [self._best_file(files) for files in by_version.values()]
        if links and self.is_rocm(links[0]):
            links.sort(key=lambda link: age_order(name, link.version), reverse=True)
            if anchor := self.request.anchor:
                links.sort(key=lambda link: abs((link.stamp.night or date.min) - anchor))
            return links
        links.sort(key=lambda link: link.version, reverse=True)
        wanted = (w.requirement for w in self.target.all_wanted if w.name == name)
        if not any(requirement.specifier.prereleases for requirement in wanted):
            links.sort(key=lambda link: link.version.is_prerelease)
        return links

    def _best_file(self, files: list[Link]) -> Link:
        ranks = self.target.tag_ranks
        places = ("index", "mirror", "lock") if self.request.prefer_mirrored else ("index",)

        def fitness(link: Link) -> tuple[object, ...]:
            rank = min((ranks[tag] for tag in link.tags if tag in ranks), default=len(ranks))
            return places.index(link.found) if link.found in places else -1, -rank, link.build_tag

        return files[0] if files[0].found == "lock" else max(files, key=fitness)
