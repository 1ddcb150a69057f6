"""Recognising pip's and `uv pip`'s command lines, and splitting them into options and arguments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from rocmlock.importer.expansion import Unknown
from rocmlock.importer.script import Word, program_name
from rocmlock.project.requirements import LONG_NAMES

_CANONICAL = {
    **LONG_NAMES,
    "-C": "--config-settings",
    "-U": "--upgrade",
    "-h": "--help",
    "-t": "--target",
    "--config-setting": "--config-settings",
    "--constraints": "--constraint",
    "--default-index": "--index-url",
    "--extra-index": "--extra-index-url",
    "--no-dependencies": "--no-deps",
    "--overrides": "--override",
    "--requirements": "--requirement",
}
_TAKES_A_VALUE = re.compile(
    r"-[bpP]|--(abi|allow-insecure-host|build-constraints?|build-option|cache-dir|cert|client-cert"
    r"|color|config-file|config-settings(-package)?|constraint|default-timeout|directory|editable"
    r"|exclude-newer(-package)?|excludes?|exists-action|extra|extra-index-url|find-links"
    r"|fork-strategy|global-option|group|implementation|index|index-strategy|index-url"
    r"|install-option|keyring-provider|link-mode|log|log-file|no-binary|no-build-isolation-package"
    r"|only-binary|override|platform|prefix|prerelease|progress-bar|project|proxy|python"
    r"|python-platform|python-version|(refresh|reinstall|upgrade)-package|report|requirement"
    r"|resolution|(resume-)?retries|root|root-user-action|src|target|timeout|torch-backend"
    r"|trusted-host|upgrade-strategy|uploaded-prior-to|use-deprecated|use-feature)"
)
_IS_A_FLAG = re.compile(
    r"-\w|--(no-[\w-]+|all-extras|break-system-packages?|check-build-dependencies|compile"
    r"|compile-bytecode|debug|disable-pip-version-check|dry-run|exact|force|force-reinstall|help"
    r"|ignore-installed|ignore-requires-python|isolated|native-tls|offline|pre|prefer-binary"
    r"|preview|quiet|refresh|reinstall|require-hashes|require-virtualenv|strict|system|upgrade"
    r"|use-pep517|user|verbose|verify-hashes|yes)"
)
#: Programs that run the rest of their command line, after options of their own.
_WRAPPER = re.compile(
    r"(sudo|env|time|timeout|nice|nohup|exec|command|gosu|stdbuf)( \S+)*"
    r"|(conda|mamba|micromamba|poetry|pdm|pipenv|pixi|uv) run( \S+)*|(pyenv|asdf) exec( \S+)*"
)


@dataclass(frozen=True, kw_only=True)
class PipCommand:
    """A `pip install`, `pip uninstall`, `pip config` or the like."""

    is_uv: bool
    action: str
    #: Each option's long name with its value, in order. An argument has an empty name.
    items: list[tuple[str, Word]]
    #: The `NAME=value` words that `env` or `sudo` is given.
    variables: dict[str, str]

    def values(self, *options: str) -> list[Word]:
        """Return the values of these options. A flag's value is the flag itself."""
        return [word for option, word in self.items if option in options]


def parse_pip_command(words: list[Word]) -> PipCommand | None:
    """Return what a command asks of pip, or None if it is not known to run pip."""
    names = [program_name(word.text) for word in words]
    start = next((i for i, n in enumerate(names) if re.fullmatch(r"(-m)?pip[\d.]*", n)), None)
    if start is None:
        return None
    before = " ".join(re.sub(r"\s", "_", name) or "_" for name in names[:start])
    if names[start].startswith("-m"):
        before += " -m"
    before, is_uv = re.subn(r"(^| )uv( -\S+)*$", "", before)
    before = re.sub(r"(^| )\S+( -\S+)* -m$", "", before)
    if before and not _WRAPPER.fullmatch(before):
        return None
    items = list(_items(words[start + 1 :], is_uv=bool(is_uv)))
    action = next((item for item in items if not item[0]), None)
    if action is None:
        return None
    items.remove(action)
    assignments = (re.fullmatch(r"(\w+)=(.*)", word.text, re.S) for word in words[:start])
    return PipCommand(
        is_uv=bool(is_uv),
        action=action[1].text,
        items=items,
        variables={found[1]: found[2] for found in assignments if found},
    )


def is_known_option(name: str) -> bool:
    """Return whether it is known if an option takes the next word as its value."""
    return bool(_TAKES_A_VALUE.fullmatch(name) or _IS_A_FLAG.fullmatch(name))


def _items(words: list[Word], *, is_uv: bool) -> Iterator[tuple[str, Word]]:
    rest = iter(words)
    for word in rest:
        if word.text == "--":
            continue
        if not word.text.startswith("-") or word.text == "-":
            yield "", word
            continue
        for spelling, attached in _options_in(word.text):
            name = _CANONICAL.get(spelling, spelling)
            if name == "--index":  # to pip, this abbreviates --index-url
                name = "--extra-index-url" if is_uv else "--index-url"
            if not _TAKES_A_VALUE.fullmatch(name):
                yield name, word
            elif attached is not None:
                is_unknown = isinstance(word.text, Unknown)
                yield name, Word(Unknown(attached) if is_unknown else attached, word.place)
            else:
                yield name, next(rest, Word("", word.place))


def _options_in(word: str) -> Iterator[tuple[str, str | None]]:
    """Yield the options in `--name=value` or in a cluster such as `-qUrFILE`, with any value."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        yield name, value if equals else None
        return
    for at, letter in enumerate(word[1:], 2):
        if _TAKES_A_VALUE.fullmatch(_CANONICAL.get(f"-{letter}", f"-{letter}")):
            yield f"-{letter}", word[at:].removeprefix("=") or None
            return
        yield f"-{letter}", None
