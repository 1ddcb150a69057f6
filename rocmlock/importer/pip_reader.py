"""Applying each pip command of a build: installs, uninstalls and index settings."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from rocmlock import urls
from rocmlock.accelerators import presets
from rocmlock.importer.expansion import Unknown
from rocmlock.importer.image_files import ImageFiles
from rocmlock.importer.pip_commands import PipCommand, is_known_option
from rocmlock.importer.requirement_lines import LineReader
from rocmlock.importer.result import ImportResult, Install, Step
from rocmlock.importer.script import Command, Word
from rocmlock.project.options import Option
from rocmlock.project.requirements import INDEX_OPTIONS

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
        if option and not is_known_option(option) and not following and "=" not in word.text:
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
