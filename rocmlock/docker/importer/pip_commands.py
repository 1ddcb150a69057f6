"""What a `pip install` or `uv pip install` command asks for."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rocmlock.docker.importer.result import ImportResult
from rocmlock.docker.importer.shell import Unknown, Word
from rocmlock.project.requirements import INDEX_OPTIONS, LONG_NAMES, IndexOption

_NAMES = {**LONG_NAMES, "--index": "--extra-index-url", "--default-index": "--index-url"}
_NAMES |= {"--requirements": "--requirement", "--constraints": "--constraint"}
# Options that are ignored, but whose value must not be taken for a requirement.
_OTHERS_WITH_A_VALUE = re.compile(
    r"-[Cpt]|--(abi|build-constraints?|cache-dir|cert|client-cert|config-settings?|default-timeout"
    r"|exclude-newer|exists-action|extra|global-option|group|implementation|index-strategy"
    r"|keyring-provider|link-mode|log|no-binary|only-binary|overrides?|platform|prefix|prerelease"
    r"|progress-bar|proxy|python|python-version|(reinstall|upgrade)-package|report|resolution"
    r"|(resume-)?retries|root|root-user-action|src|target|timeout|torch-backend|trusted-host"
    r"|upgrade-strategy|use-deprecated|use-feature)"
)
# What may stand before `pip`: wrappers and their arguments, then `python -m` or `uv`.
_LAUNCHER = re.compile(
    r"((\S*/)?(sudo|env|time|timeout|nice|exec|conda|mamba|micromamba)( \S+)*? )?"
    r"(\S+( -\S+)* -m )?((\S*/)?uv( -\S+)* )?"
)


def read_pip_install(
    words: list[Word],
    result: ImportResult,
    place: Callable[[Word], str],
    in_context: Callable[[str], Path | None],
) -> None:
    """Add a pip install's requirements and indexes to `result`. Ignore any other command.

    `place` names a word's file and line. `in_context` maps a path in the image to the file in the
    build context that it was copied from.
    """
    for option, word in _install_arguments(words):
        text, where = word.text, place(word)
        if isinstance(text, Unknown):
            result.skip(f"{text} depends on something that cannot be known", where)
        elif option in INDEX_OPTIONS:
            result.index_options.append(IndexOption(option, text, where))
        elif option in ("--requirement", "--constraint") or re.fullmatch(r"[^:@]+\.whl", text):
            if not (path := in_context(text)):
                result.skip(f"{text} is not copied from the build context", where)
            else:
                result.add(f"{option} {path}", where, result.root)
        elif bare := re.fullmatch(r"([\w.\[\],-]+?)\s*[=<>~]=?=?(\+\S*)?", text):
            result.skip(f"the version of {bare[1]} is empty; pass it with --build-arg", where)
            result.add(bare[1], where, result.root)
        else:
            result.add(text, where, result.root)


def _install_arguments(words: list[Word]) -> Iterator[tuple[str, Word]]:
    """Yield each argument with its option's long name, which is empty for a requirement."""
    texts = [word.text for word in words]
    pip = next((i for i, text in enumerate(texts) if re.fullmatch(r"(\S*/)?pip[\d.]*", text)), None)
    if pip is None or not _LAUNCHER.fullmatch("".join(f"{text} " for text in texts[:pip])):
        return
    rest, installing = iter(words[pip + 1 :]), False
    for word in rest:
        if parts := re.fullmatch(r"(--[\w-]+)(?:=(.*))?|-[UIqv]*(\w)(.*)", word.text, re.S):
            name, attached = parts[1] or f"-{parts[3]}", parts[2] or parts[4]
            name = _NAMES.get(name, name)
            if name in _NAMES.values() or _OTHERS_WITH_A_VALUE.fullmatch(name):
                value: Word | None
                if attached:
                    # Using the word's own type keeps the value of an Unknown word unknown.
                    value = Word(type(word.text)(attached), word.offset)
                else:
                    value = next(rest, None)
                if value and name in _NAMES.values():
                    yield name, value
        elif installing:
            yield "", word
        elif word.text == "install":
            installing = True
        else:
            return
