"""Format 1 of pylock.toml: PEP 751, with our own facts in `tool.rocmlock` tables.

A lock's id is the hash of its text, and two machines must write the same bytes. So the text is
laid out here, where no library upgrade can change it.
"""

import hashlib
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.wheel.files import Link

FORMAT = 1
_HEADER = "# Written by `rocmlock lock`. Do not edit."
_scalar = json.JSONEncoder(ensure_ascii=False).encode


def lock_id(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def id_of(lock: Lock) -> str:
    return lock_id(render(lock))


def render(lock: Lock) -> str:
    python, machine = lock.asked.python, lock.asked.platform.split("_", 3)[3]
    facts = msgspec.to_builtins(lock)
    asked = facts.pop("asked")
    del facts["packages"]
    top = {
        "lock-version": "1.0",
        "created-by": "rocmlock",
        "requires-python": f">={python},<3.{int(python.split('.')[1]) + 1}",
        "environments": [f"sys_platform == 'linux' and platform_machine == '{machine}'"],
        **({} if lock.packages else {"packages": []}),
    }
    night = {"night": str(lock.night)} if lock.night else {}
    sections = [
        _table(_HEADER, top),
        _table("[tool.rocmlock]", {"format": FORMAT, **facts, **night}),
        _table("[tool.rocmlock.asked]", asked),
        *(section for package in lock.packages for section in _package(package, lock.target)),
    ]
    return "\n".join(sections)


def _package(package: Package, target: str) -> Iterator[str]:
    file = package.file
    facts = msgspec.to_builtins(package)
    del facts["file"]
    dependencies = [{"name": name} for name in facts.pop("dependencies", ())]
    build = facts.pop("build", None)
    head: dict[str, Any] = {"name": file.name, "version": file.version}
    yield _table("[[packages]]", head | ({"dependencies": dependencies} if dependencies else {}))
    wheel = {
        "name": file.filename,
        "path": f"../../.rocmlock/{target}/wheels/{file.filename}",
        **({"url": file.url} if file.url else {}),
        "size": file.size,
        "hashes": {"sha256": file.sha256},
    }
    yield _table("[[packages.wheels]]", wheel)
    yield _table("[packages.tool.rocmlock]", {"source": file.source, **facts})
    if build:
        yield _table("[packages.tool.rocmlock.build]", build)


def _table(header: str, values: Mapping[str, Any]) -> str:
    lines = [header]
    for key, value in values.items():
        text = _value(value)
        if isinstance(value, list | tuple) and len(text) > 72:
            text = "[\n" + "".join(f"    {_value(item)},\n" for item in value) + "]"
        lines.append(f"{_key(key)} = {text}")
    return "\n".join(lines) + "\n"


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return _scalar(value).replace("\x7f", r"\u007f")


def parse(text: str, shown: str) -> Lock:
    """`shown` names the file in errors."""
    hint = f"restore it with `git checkout HEAD -- {shown}`, or delete it and run `rocmlock lock`"
    if marker := re.search(r"^(<{7}|>{7})", text, re.M):
        line = text.count("\n", 0, marker.start()) + 1
        raise Error(
            f"{shown} has merge conflict markers (line {line})",
            hint=f"take one side with `git checkout --theirs -- {shown}`, then run `rocmlock lock`",
        )
    try:
        document = tomllib.loads(text)
        facts = document["tool"]["rocmlock"]
        if facts["format"] > FORMAT:
            cause = f"{shown} has lock format {facts['format']}; this rocmlock reads {FORMAT}"
            raise Error(cause, hint="upgrade rocmlock")
        packages = list(map(_parse_package, document["packages"]))
        lock = msgspec.convert({**facts, "packages": packages}, Lock)
    except KeyError as key:
        raise Error(f"{shown} is not a whole rocmlock lock: it lacks {key}", hint=hint) from None
    except (ValueError, TypeError, AttributeError, msgspec.ValidationError) as failure:
        raise Error(f"{shown} is damaged: {failure}", hint=hint) from None
    for file in lock.wheels:
        link = Link.parse(file.filename, file.source)
        if not link or not link.is_wheel or link.name != file.name:
            raise Error(f"{shown} is damaged: {file.filename} is not a wheel of {file}", hint=hint)
    return lock


def _parse_package(table: dict[str, Any]) -> dict[str, Any]:
    [wheel], facts = table["wheels"], table["tool"]["rocmlock"]
    file = {
        "name": table["name"],
        "version": table["version"],
        "filename": wheel["name"],
        "sha256": wheel["hashes"]["sha256"],
        "size": wheel["size"],
        "url": wheel.get("url"),
        "source": facts["source"],
    }
    dependencies = [dependency["name"] for dependency in table.get("dependencies", [])]
    return {**facts, "file": file, "dependencies": dependencies}
