"""pip's options for choosing files, and what they add up to.

uv's and Poetry's settings are translated into these options, so that one set of rules serves all.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from packaging.version import Version

from rocmlock import urls
from rocmlock.accelerators.accelerator import Accelerator
from rocmlock.index.source import PYPI, Layout, Source
from rocmlock.project import values

ALL = ":all:"
# Options that pip lacks.
#: An index to search after the general one.
LAST_INDEX = "--last-index-url"
NO_GENERAL_INDEX = "--no-general-index"
#: An index's address with its login.
LOGIN = "--login"
_VENDORS = re.compile(r"https?://([\w.-]+\.)?(pytorch\.org|amd\.com|radeon\.com)(:\d+)?(/|$)", re.I)
_FOR_CUDA = re.compile(r"(?<![a-z0-9])cu\d{2,3}(?![a-z0-9])", re.I)


class Option(msgspec.Struct, frozen=True):
    """One option, by its long name. For an index, the value `pypi` stands for the general one."""

    option: str
    value: str
    place: str
    #: Where a relative path starts, if not at the project's folder.
    base: Path | None = None
    #: The value before its variables were filled in.
    written: str | None = None

    @property
    def is_include(self) -> bool:
        return self.option in ("--requirement", "--constraint")

    def source(self, root: Path) -> Source:
        """Return the index, page or file that it names. `root` is the project's folder."""
        is_index = self.option.endswith("index-url")
        layout: Layout = "simple" if is_index else "flat"
        base = self.base or root
        if os.path.exists(root / self.value) and not os.path.exists(base / self.value):
            base = root  # as with pip, a path may start at either folder
        return values.source(self.value, layout, self.place, base, root, self.written)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Where the ordinary packages come from, and which of their files count."""

    #: In order: the first that has a name is the only one for it. None is the general one alone.
    indexes: tuple[Source, ...] | None = None
    #: Flat pages and folders, whose files count beside those.
    links: tuple[Source, ...] = ()
    #: By package or `:all:`. True admits pre-releases, and False refuses them.
    prereleases: Mapping[str, bool] = field(default_factory=dict)
    #: By package or `:all:`. True takes only wheels, and False only sdists.
    wheels: Mapping[str, bool] = field(default_factory=dict)
    prefers_wheels: bool = False
    #: By package or `:all:`, each `KEY=VALUE` for its build backend.
    config_settings: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def declared(self) -> list[Source]:
        """The indexes and flat pages that the project's files name."""
        return [source for source in (*(self.indexes or ()), *self.links) if source.label != PYPI]

    def without(self, place: Source | None) -> "Selection":
        """Return it with one address left out of the search."""
        links = tuple(link for link in self.links if not is_same_place(link, place))
        indexes = self.indexes and [one for one in self.indexes if not is_same_place(one, place)]
        is_default = self.indexes != () and [one.label for one in indexes or ()] in ([], [PYPI])
        return replace(self, indexes=None if is_default else tuple(indexes or ()), links=links)

    def prereleases_of(self, name: str) -> bool | None:
        return self.prereleases.get(name, self.prereleases.get(ALL))

    def wheels_of(self, name: str) -> bool | None:
        return self.wheels.get(name, self.wheels.get(ALL))

    def option_against(self, name: str, version: Version, *, is_wheel: bool) -> str | None:
        """Return the option that rules out a file, if one does."""
        if self.wheels_of(name) not in (None, is_wheel):
            return "--no-binary" if is_wheel else "--only-binary"
        is_refused = version.is_prerelease and self.prereleases_of(name) is False
        return "--only-final" if is_refused else None

    def spelled(self) -> list[str]:
        """Return it as a lock records it: as pip's options, in a fixed order."""
        lines = [f"--index-url {index.label}" for index in self.indexes or ()]
        lines += ["--no-index"] if self.indexes == () else []
        lines += [f"--find-links {link.label}" for link in self.links]
        for name, admits in sorted(self.prereleases.items()):
            lines.append(f"{'--all-releases' if admits else '--only-final'} {name}")
        for name, only in sorted(self.wheels.items()):
            lines.append(f"{'--only-binary' if only else '--no-binary'} {name}")
        return lines + (["--prefer-binary"] if self.prefers_wheels else [])


def is_for_the_stack(source: Source, accelerator: Accelerator) -> bool:
    """Whether an address is PyTorch's, AMD's or for another CUDA, so that it is never searched."""
    return bool(_VENDORS.match(source.label)) or is_for_other_cuda(source, accelerator)


def is_for_other_cuda(source: Source, accelerator: Accelerator) -> bool:
    """Whether an address names a CUDA version, as `…/whl/cu128/` does, but not the target's."""
    labels = _FOR_CUDA.findall(source.label.lower()) if urls.is_web(source.label) else []
    return bool(labels) and not any(map(accelerator.is_own_label, labels))


def is_same_place(source: Source, other: Source | None) -> bool:
    """Whether two sources have one address, whatever its login."""
    if not (source.url and other and other.url):
        return False
    return urls.public(source.url).rstrip("/") == urls.public(other.url).rstrip("/")


def selection_of(
    options: Sequence[Option],
    general: Source,
    stack_index: Source | None,
    accelerator: Accelerator,
    root: Path,
) -> tuple[Selection, list[str]]:
    """Return what the options ask for, and a warning for each address that is passed over."""
    searched: dict[str, list[Source]] = defaultdict(list)
    notices = []
    for option in options:
        if option.option not in ("--index-url", "--extra-index-url", LAST_INDEX, "--find-links"):
            continue
        source = general if option.value == PYPI else option.source(root)
        if is_same_place(source, stack_index):
            continue
        if is_for_the_stack(source, accelerator):
            notices.append(
                f"{option.place}: passed over {source.label}; "
                f"the `{accelerator.index_key}` key says where GPU builds come from"
            )
        else:
            searched[option.option].append(general if is_same_place(source, general) else source)

    given = {option.option for option in options}
    # The `pypi` key names the general index on purpose, so no file takes it away.
    keeps_general = general.url or not (searched["--index-url"] or NO_GENERAL_INDEX in given)
    indexes = [*searched["--extra-index-url"], *searched["--index-url"]]
    indexes += [general] if keeps_general else []
    indexes = [] if "--no-index" in given else _distinct([*indexes, *searched[LAST_INDEX]])
    selection = Selection(
        indexes=None if indexes == [general] else tuple(indexes),
        links=tuple(_distinct(searched["--find-links"])),
        prereleases=_switches(options, on="--all-releases", off="--only-final"),
        wheels=_switches(options, on="--only-binary", off="--no-binary"),
        prefers_wheels="--prefer-binary" in given,
        config_settings=_config_settings(options),
    )
    return selection, notices


def _distinct(sources: Iterable[Source]) -> list[Source]:
    by_label: dict[str, Source] = {}
    for source in sources:
        by_label.setdefault(source.label, source)
    return list(by_label.values())


def _switches(options: Iterable[Option], *, on: str, off: str) -> dict[str, bool]:
    """Add up a pair of opposite options as pip does. Each takes names, `:all:` and `:none:`."""
    switches: dict[str, bool] = {}
    for option in options:
        if option.option not in (on, off):
            continue
        state = option.option == on
        for word in filter(None, map(str.strip, option.value.split(","))):
            if word == ALL:
                switches = {ALL: state}
            elif word == ":none:":
                switches = {name: other for name, other in switches.items() if other != state}
            else:
                switches[values.package_name(word, option.place)] = state
    return switches


def _config_settings(options: Iterable[Option]) -> dict[str, list[str]]:
    """Collect the `--config-settings` that stand alone. Each value is `PACKAGE KEY=VALUE`."""
    settings = defaultdict(list)
    for option in options:
        if option.option == "--config-settings":
            name, _, pair = option.value.partition(" ")
            settings[name if name == ALL else values.package_name(name, option.place)].append(pair)
    return dict(settings)
