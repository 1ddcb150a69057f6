"""pip's and `uv pip`'s commands: recognising their lines, and applying each to the result."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from rocmlock import urls
from rocmlock.accelerators import presets
from rocmlock.importer.image_files import ImageFiles
from rocmlock.importer.requirement_lines import LineReader
from rocmlock.importer.result import ImportResult, Install, Step
from rocmlock.importer.shell_words import Command, Unknown, Word, program_name
from rocmlock.project.options import Option
from rocmlock.project.requirements import INDEX_OPTIONS, LONG_NAMES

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

_PIP_VARIABLES = {
    "PIP_INDEX_URL": "--index-url",
    "PIP_EXTRA_INDEX_URL": "--extra-index-url",
    "PIP_FIND_LINKS": "--find-links",
    "PIP_CONSTRAINT": "--constraint",
    "PIP_TARGET": "--target",
    "PIP_NO_INDEX": "--no-index",
    "PIP_NO_DEPS": "--no-deps",
}
_UV_VARIABLES = {
    "UV_INDEX_URL": "--index-url",
    "UV_DEFAULT_INDEX": "--index-url",
    "UV_EXTRA_INDEX_URL": "--extra-index-url",
    "UV_INDEX": "--extra-index-url",
    "UV_FIND_LINKS": "--find-links",
    "UV_CONSTRAINT": "--constraint",
    "UV_TORCH_BACKEND": "--torch-backend",
}
#: Variables that change what a build from source makes, and not only how fast.
_BUILD_VARIABLE = re.compile(r".*(CMAKE|BUILD|ARCH|TARGET|FLAGS|HIP|ROCM|GGML|BACKEND).*")
_BUILD_OPTIONS = ("--config-settings", "--global-option", "--install-option", "--no-binary")
_UPGRADE_OPTIONS = ("--upgrade", "--force-reinstall", "--reinstall", "--ignore-installed", "-I")
_NOT_READ = {
    "--group": "see the `groups` key",
    "--override": "see the `overrides` key",
    "--extra": "require the project as FOLDER[EXTRA]",
    "--all-extras": "require the project as FOLDER[EXTRA]",
}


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


def _is_known_option(name: str) -> bool:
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


class PipReader:
    """Accounts for each install in `result`, as entries or as skipped with a reason."""

    def __init__(self, result: ImportResult, files: ImageFiles) -> None:
        self._result, self._files = result, files
        #: Where each variable was last set.
        self.variable_places: dict[str, str] = {}
        #: What `pip config set` has stored, by option.
        self._config: dict[str, Word] = {}

    def install(self, pip: PipCommand, command: Command, step: Step) -> None:
        """Take a `pip install` or `uv pip sync` that runs."""
        items = [*self._settings(pip, command), *pip.items]
        options = {option for option, _ in items}
        if idle := options & {"--dry-run", "--help"}:
            self._result.skip(f"with {min(idle)}, it installs nothing", command.place)
            return
        if why := _why_unlockable(items):
            step.installs_more = True
            self._result.skip(why, command.place)
            return
        install = Install(step=step, place=command.place)
        install.upgrades = not options.isdisjoint(_UPGRADE_OPTIONS)
        self._result.installs.append(install)
        lines = LineReader(
            result=self._result,
            install=install,
            files=self._files,
            folders=[command.variables.get("PWD")],
            peculiarity=_peculiarity(options, [*command.own_variables, *pip.variables]),
        )
        for option, word in items:
            is_list = pip.action == "sync" and not option
            self._read_item("--requirement" if is_list else option, word, lines)
        if options.isdisjoint(("", "--editable", "--requirement", "--group")):
            self._result.skip("with these variables, it names no package", command.place)
        for target in command.writes:
            if target.startswith("="):
                why = f"`>{target}` is not in quotes, so the shell takes it for a redirection"
                self._result.skip(why, command.place)

    def uninstall(self, pip: PipCommand, command: Command, step: Step) -> None:
        """Mark the entries that a `pip uninstall` removes."""
        step.uninstalls = True
        words = [word.text for word in pip.values("")]
        if pip.values("--requirement") or any(isinstance(word, Unknown) for word in words):
            self._result.skip("cannot tell what this uninstalls", command.place)
        names = {canonicalize_name(re.split(r"[\[=<>~]", word)[0]) for word in words}
        for entry in self._result.entries:
            if entry.name in names and not entry.is_constraint and not entry.uninstalled_at:
                entry.uninstalled_at = command.place

    def configure(self, pip: PipCommand, command: Command) -> None:
        """Apply a `pip config set` or `unset`."""
        action, key, *value = [*pip.values(""), Word("", ""), Word("", "")]
        option = "--" + key.text.partition(".")[2].replace("_", "-")
        if option not in INDEX_OPTIONS or action.text not in ("set", "unset"):
            return
        if command.unreached:
            if command.unreached.may_run:
                self._config[option] = Word(Unknown(key.text), key.place)
        elif action.text == "unset":
            self._config.pop(option, None)
        else:
            self._config[option] = value[0]

    def _settings(self, pip: PipCommand, command: Command) -> Iterator[tuple[str, Word]]:
        """Yield the options that pip's configuration and the environment add to a command."""
        settings = {} if pip.is_uv else dict(self._config)
        variables = command.variables | pip.variables
        for name, option in (_UV_VARIABLES if pip.is_uv else _PIP_VARIABLES).items():
            value = variables.get(name, "")
            if value is None or value.lower() not in ("", "0", "false", "no", "off"):
                text = Unknown(f"${name}") if value is None else value
                settings[option] = Word(text, self.variable_places.get(name, command.place))
        for option, word in settings.items():
            if option == "--index-url" and pip.values(option):
                continue
            for text in [word.text] if isinstance(word.text, Unknown) else word.text.split():
                yield option, Word(text, word.place)

    def _read_item(self, option: str, word: Word, lines: LineReader) -> None:
        text, place, install = word.text, word.place, lines.install
        is_index = option in (*INDEX_OPTIONS, "--torch-backend")
        if option in _NOT_READ:
            lines.leave_out(f"{option} is not read; {_NOT_READ[option]}", place)
        elif not is_index and option not in ("", "--editable", "--requirement", "--constraint"):
            return
        elif isinstance(text, Unknown):
            lines.leave_out(f"{text} depends on something that cannot be known", place)
            install.has_unknown_index |= option in INDEX_OPTIONS
            install.may_have_other_index |= is_index or (not option and text.startswith("$"))
        elif option == "--torch-backend":
            if rocm := presets.version_in(f"/{text}"):
                url = presets.expand(presets.PRESETS["pytorch-stable"].url, rocm, "")
                install.index_options.append(Option("--extra-index-url", url, place))
            else:
                install.may_have_other_index = True
        elif is_index:
            # uv lets an index have a name, as in `rocm=https://…`.
            url = re.sub(r"^[\w-]+=(?=\w+://)", "", text)
            install.index_options.append(Option(option, url, place))
        elif not text:
            lines.leave_out(f"{option} has no value; pass it with --build-arg", place)
        elif option in ("--requirement", "--constraint"):
            if text.endswith((".toml", "setup.py", "setup.cfg")):
                lines.leave_out(f"{text} is not a requirements file; give it to --from", place)
            else:
                lines.add_image_file(text, place, constraint=option == "--constraint")
        else:
            lines.add_argument(text, place, editable=option == "--editable")


def _why_unlockable(items: list[tuple[str, Word]]) -> str | None:
    """Return why no argument of an install can be taken at its word."""
    options = [option for option, _ in items]
    if "--target" in options:
        return "with --target, it installs into a folder and not into the environment"
    has_page = any(option == "--find-links" and urls.is_web(word.text) for option, word in items)
    if "--no-index" in options and not has_page:
        return "with --no-index, its packages are local files and not those of an index"
    for option, word in items:
        if option in ("--index-url", "--extra-index-url") and _is_incomplete(word.text):
            return f"the address after {option} is incomplete; pass it with --build-arg"
    for (option, word), following in zip(items, options[1:], strict=False):
        if option and not _is_known_option(option) and not following and "=" not in word.text:
            return f"cannot tell whether the word after {option} is its value or a package"
    return None


def _is_incomplete(address: str) -> bool:
    """Return whether an empty variable has taken away an index's address, version or family."""
    if isinstance(address, Unknown):
        return False
    start = address.rstrip("/")
    completed = (f"{start}1.0", f"{start}/gfx900")
    return "/" not in address or any(map(presets.preset_of, completed))


def _peculiarity(options: set[str], own_variables: list[str]) -> str | None:
    """Return how an install differs from the one that a lock would make of its requirements."""
    settings = [name for name in own_variables if _BUILD_VARIABLE.fullmatch(name)]
    if settings := settings or sorted(options.intersection(_BUILD_OPTIONS)):
        return f"with {settings[0]}, which takes a [[build]] entry"
    if "--no-deps" in options:
        return "with --no-deps, and a lock holds all dependencies"
    return None
