"""Setting values as people type them.

The value of a `${NAME}` is for requests alone. What is stored or shown has the text as written.
"""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from packaging.utils import canonicalize_name

from rocmlock import logins, urls
from rocmlock.accelerators import gpus, presets
from rocmlock.accelerators.accelerator import parse_arch
from rocmlock.accelerators.stamps import parse_night
from rocmlock.errors import UsageError, suggest
from rocmlock.index.source import Layout, Source
from rocmlock.project.platform import Platform

_AGE = re.compile(r"(\d{1,4}) *(h|hours?|d|days?|w|weeks?)|p(\d{1,4})([dw])|pt(\d{1,4})(h)")
_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}


def invalid(place: str, cause: str, hint: str) -> UsageError:
    """Return the error for a wrong value. Each parser below raises one, with the value's place."""
    return UsageError(f"{place}: {cause}", hint=hint)


def rocm_version(text: str, place: str) -> str:
    match = re.fullmatch(r"(?:rocm[\s_-]*)?v?(\d{1,3})((?:\.\d{1,3}){0,2})", text.strip(), re.I)
    if not match:
        raise invalid(place, f"`{text}` is not a ROCm version", 'write it like "7.2" or "6.2.4"')
    return match[1] + (match[2] or ".0")


def python_version(text: str, place: str) -> str:
    match = re.fullmatch(
        r"(?:c?python|py|cp)?\s*3\.?([89]|[1-9]\d)(\.\d{1,3})?(t?)", text.strip(), re.I
    )
    if not match:
        raise invalid(
            place, f"`{text}` is not a Python version of 3.8 or later", 'write it like "3.12"'
        )
    if match[3] and int(match[1]) < 13:
        raise invalid(place, f"`{text}` does not exist", "free-threaded builds begin with 3.13t")
    return f"3.{match[1]}{match[2] or ''}{match[3].lower()}"


def archs(text: str, place: str) -> tuple[str, ...]:
    try:
        return parse_arch(text)
    except gpus.UnknownGpu as failure:
        raise invalid(place, str(failure), failure.hint) from None


def night(text: str, place: str) -> date:
    if found := parse_night(text.strip()):
        return found
    raise invalid(place, f"`{text}` is not a date", 'write it like "2026-10-03"')


def platform(text: str, place: str, like: Platform) -> Platform:
    if found := Platform.parse(text):
        return found
    raise invalid(place, f"`{text}` is not a {like.tag_name} platform tag", like.how_to_spell)


def target_name(text: str, place: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,199}", text.strip()):
        raise invalid(place, f"{text!r} cannot name a target", "use letters, digits and _ . + -")
    return text.strip()


def package_name(text: str, place: str) -> str:
    try:
        return canonicalize_name(text.strip(), validate=True)
    except ValueError:
        hint = "give the name alone, in ASCII letters, digits, `-`, `_` and `.`"
        raise invalid(place, f"`{text}` is not a package name", hint) from None


def unset_variable(name: str, place: str) -> UsageError:
    return invalid(place, f"the variable {name} is not set", "set it, or write its value")


def check_login(address: str, place: str) -> None:
    """Refuse an address that would be cut inside its login, with a part taken for the host."""
    if logins.has_unescaped_login(address):
        raise invalid(place, f"the login in {urls.public(address)} is malformed", logins.HINT)


def web_address(text: str, place: str) -> str:
    check_login(text, place)
    try:
        parts = urlsplit(text)
        if parts.hostname and parts.port != 0 and not re.search(r"\s", text):
            return text
    except ValueError:
        pass
    raise invalid(place, "this is not a valid URL", "check its host and port, and remove spaces")


def source(
    text: str, layout: Layout, place: str, base: Path, root: Path, written: str | None = None
) -> Source:
    """Return the source at a URL, or at a path that starts at `base`.

    `written` is the text before its variables were filled in.
    """
    text = text.strip()
    if urls.is_web(text):
        url, label = web_address(text, place), urls.public((written or text).strip())
        if layout == "simple":
            url, label = url.rstrip("/") + "/", label.rstrip("/") + "/"
        return Source(label=label, url=url, layout=layout, place=place)
    if unset := urls.VARIABLE.search(text):
        raise unset_variable(unset[1], place)
    if "://" in text and not text.startswith("file:"):
        raise invalid(place, f"cannot read from `{urls.public(text)}`", "use http(s) or a path")
    path = local_path(text, base)
    if text.startswith(("/", "~", "file:")) and not path.is_relative_to(root):
        label = f"local:{path.name}"
    else:
        label = f"path:{Path(os.path.relpath(path, root)).as_posix()}"
    url = path.as_uri() + ("/" if layout == "simple" else "")
    return Source(label=label, url=url, layout=layout, place=place)


def local_path(text: str, base: Path) -> Path:
    """Return the absolute path for a `file:` address, or for a path that starts at `base`."""
    typed = urls.local_path(text) or Path(text.split("#egg=")[0].replace("\\", "/")).expanduser()
    return Path(os.path.normpath(base / typed))


def rocm_index(
    text: str,
    flat: bool,
    rocm: str,
    target_archs: tuple[str, ...],
    place: str,
    root: Path,
    environ: Mapping[str, str],
) -> Source | None:
    """Return the source that `index` names, or `find-links` if `flat` is set."""
    template = text.strip()
    if not flat and not is_address(template):
        if template.lower() == presets.NONE:
            return None
        if not (preset := presets.PRESETS.get(template.lower())):
            hint = suggest(template, [*presets.PRESETS, presets.NONE])
            raise invalid(place, f"`{template}` is neither an index preset nor a URL", hint)
        template, flat = preset.url, preset.flat
    families = sorted(set(map(gpus.family_of, target_archs)))
    if "{family}" in template and len(families) > 1:
        cause = f"this index serves one GPU family, and the target has {' and '.join(families)}"
        raise invalid(place, cause, 'make a target of each, as in arch = ["gfx942", "gfx950"]')
    address = presets.expand(template, rocm, families[0])
    if unknown := re.search(r"\{\w*\}", urls.VARIABLE.sub("", address)):
        raise invalid(place, f"unknown placeholder {unknown[0]}", "use {rocm} or {family}")
    layout: Layout = "flat" if flat else "simple"
    found = source(expand(address, environ), layout, place, root, root, address)
    family = re.search(r"/(gfx[0-9a-zA-Z-]+)(?:/|$)", found.label)
    return replace(
        found,
        rocm=rocm if "{rocm}" in template else presets.version_in(found.label),
        family=family[1] if family else None,
    )


def is_address(text: str) -> bool:
    """Whether the value of a setting is an address or path, rather than a word such as a preset."""
    return "/" in text or bool(urls.VARIABLE.search(text))


def expand(text: str, environ: Mapping[str, str]) -> str:
    """Fill in `${NAME}`. As with pip, an unset one stays: the address may not be needed."""

    def fill(variable: re.Match[str]) -> str:
        if not (value := environ.get(variable[1])):
            return variable[0]
        if "://" in text or "://" in value:
            logins.hide(value, variable[0])
        return value

    return urls.VARIABLE.sub(fill, text)


def as_written(address: str, line: str, environ: Mapping[str, str]) -> str:
    """Return the text in a line that expands to an address, or the word that holds more than it."""
    if not (address and urls.VARIABLE.search(line)):
        return address
    words = (re.sub(r"^(--[a-z-]+=|-[a-z](?=.))", "", word).strip("\"';") for word in line.split())
    holders = [word for word in words if address in expand(word, environ)]
    if not holders:  # a value holds a space
        return line
    word = holders[0]
    # The word may go on before or after the address, as in `name@ADDRESS[extra]`.
    before, _, after = expand(word, environ).partition(address)
    return word.removeprefix(before).removesuffix(after)


class Cutoff(msgspec.Struct, frozen=True):
    """The first moment whose uploads are left out."""

    moment: datetime
    #: It was given as an age, so it moves with the clock and no lock records it.
    is_age: bool = False
    #: It stands in uv's settings, which lock formats 1 and 2 did not record.
    is_from_uv: bool = False

    @classmethod
    def parse(cls, text: str, place: str) -> "Cutoff":
        """Read an age, a time with its zone, or a date, which counts whole and in UTC."""
        text = text.strip()
        if age := _AGE.fullmatch(text.lower()):
            count, unit = filter(None, age.groups())
            now = datetime.fromtimestamp(time.time(), UTC)
            return cls(now - int(count) * _UNITS[unit[0]], is_age=True)
        with suppress(ValueError, OverflowError):
            day = date.fromisoformat(text)
            return cls(datetime(day.year, day.month, day.day, tzinfo=UTC) + _UNITS["d"])
        with suppress(ValueError, OverflowError):
            if (moment := datetime.fromisoformat(text.upper())).tzinfo:
                return cls(moment.astimezone(UTC))
        raise UsageError(
            f"{place}: `{text}` is not a date, a time with its zone, or an age",
            hint='write it like "2026-10-03", "2026-10-03T12:00:00Z" or "7 days"',
        )

    @property
    def recorded(self) -> str | None:
        """What a lock's inputs say of it. Such texts sort as their moments do."""
        return None if self.is_age else self.moment.strftime("%Y-%m-%dT%H:%M:%SZ")

    def admits(self, uploaded: str | None) -> bool | None:
        """Whether an upload time from an index is early enough, or None if it is no time."""
        try:
            moment = datetime.fromisoformat(uploaded or "")
        except ValueError:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC) < self.moment
