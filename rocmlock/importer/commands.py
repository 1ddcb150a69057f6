"""Deciding what each command of a build means for the settings.

The importer's rule is kept here: whatever looks like a pip install is either taken, or skipped
with a reason.
"""

import re
from collections import Counter

from rocmlock import disk, limits
from rocmlock.errors import UsageError
from rocmlock.importer import hints
from rocmlock.importer.image_files import ImageFiles, record_file_changes
from rocmlock.importer.pip_commands import PipCommand, PipReader, parse_pip_command
from rocmlock.importer.result import ImportResult, Step
from rocmlock.importer.shell import Shell
from rocmlock.importer.shell_words import (
    PIP_INSTALL,
    Command,
    Script,
    Unknown,
    Variables,
    absolute,
    is_referenced,
    positional_variables,
)

_SHELL = r"(sudo( -\w+)* )?(\S*/)?(ba|da|z)?sh"
_INLINE_SCRIPT = re.compile(rf"({_SHELL}|(su|runuser))( [\w-]+)*? -\w*c ")
_NEW_ENVIRONMENT = re.compile(r"\S+ -m (venv|virtualenv) |\S*(uv venv|virtualenv|conda create)\b")
#: Scripts that are sourced everywhere, and neither install anything nor define a way to.
_ONLY_SETS_VARIABLES = re.compile(r""".*/(bin/activate|etc/os-release)["']?""")
_OWN_PATH = ("BASH_SOURCE", "BASH_SOURCE[0]")
#: A script is followed each time that it runs, because its arguments and variables may differ.
#: This bounds the work where scripts each run the next several times.
_MOST_READINGS = 100
#: Commands that are of no use once the installs beside them are gone.
_INCIDENTAL = (".", ":", "[", "cd", "echo", "rm", "set", "source", "test", "true")
#: Other ways to install packages, and what to say about each.
_OTHER_INSTALLERS = {
    r"git clone .*/pytorch(\.git)?( |$)": "torch is built from source; list it under `provided`",
    r"\S*python\S* (\S*/)?setup\.py (?!clean)": (
        "this builds from source; see [[build]] and `provided`"
    ),
    r"\S*(pipx install|uv tool install)": "this installs a tool into an environment of its own",
    r"\S*(conda|mamba) (env (create|update)|install .*torch)": "conda's packages are not read",
    r"\S*(uv add|poetry add|pipenv (install|sync)|pip-sync|pixi install)": "this is not pip",
    r"\S*(uv sync|poetry install|pdm (install|sync))": (
        "installs a project; if it is yours, give its pyproject.toml to --from"
    ),
    r"xargs .*pip.* install": "what xargs passes to pip cannot be known",
}


class CommandReader:
    """Reads the scripts of a build, or of an install script, into `result`."""

    def __init__(self, result: ImportResult, files: ImageFiles, source: str) -> None:
        self._result, self._files, self._source = result, files, source
        self._pip = PipReader(result, files)
        #: Picks among branches that test the ROCm version.
        self.rocm: str | None = None
        self._step = Step("")
        self._scripts: list[Script] = []
        self._open_scripts: list[Script] = []
        self._readings: Counter[str] = Counter()
        self._environments: list[str] = []

    def read_step(self, step: Step, script: Script, variables: Variables) -> None:
        """Read the script of one step, with the scripts that it runs."""
        self._result.steps.append(step)
        self._step, self._scripts, self._readings = step, [script], Counter()
        try:
            Shell(self, variables, self.rocm).read(script)
        except RecursionError:
            cause = f"{step.place}: the shell code is nested too deeply"
            raise UsageError(cause, hint="name the requirements as arguments of `init`") from None
        for read in self._scripts:
            for place in read.unaccounted_installs():
                why = "this pip install is in text or a function that is not known to run"
                self._leave_out(why, place)

    def is_file(self, path: str | None) -> bool:
        """Return whether a path in the image is known to hold a file."""
        return self._files.find(path) is not None

    def assignment(self, name: str, value: str | None, place: str) -> None:
        """Take note of a variable that is set, by a shell or by ARG or ENV."""
        self._pip.variable_places[name] = place
        if value:
            hints.read_variable(self._result, name, value, place, is_referenced(name, self._source))

    def command(self, command: Command, shell: Shell) -> None:
        """Read one command."""
        text, pip = " ".join(command.texts), parse_pip_command(command.words)
        if not command.unreached:
            hints.read_command(self._result, text, command.place)
            self._step.has_other_commands |= not pip and command.program not in _INCIDENTAL
        if pip:
            self._read_pip(pip, command)
        elif command.program == "eval" or _INLINE_SCRIPT.match(text):
            self._read_inline_script(command, shell)
        elif not self._read_script_file(command, shell):
            self._read_other(command, text)
        if not command.unreached or command.unreached.may_run:
            record_file_changes(command, self._files)

    def _leave_out(self, why: str, place: str) -> None:
        self._step.installs_more = True
        self._result.skip(why, place)

    def _read_pip(self, pip: PipCommand, command: Command) -> None:
        installs = pip.action in ("install", "sync")
        if isinstance(pip.action, Unknown) or (not installs and "install" in command.texts):
            self._leave_out("cannot tell what this asks of pip", command.place)
        elif pip.action == "config":
            self._pip.configure(pip, command)
        elif command.unreached:
            if installs or (pip.action == "uninstall" and command.unreached.may_run):
                self._step.installs_more |= command.unreached.may_run
                why = f"pip {pip.action} is not taken: {command.unreached.reason}"
                self._result.skip(why, command.place)
        elif installs:
            self._pip.install(pip, command, self._step)
        elif pip.action == "uninstall":
            self._pip.uninstall(pip, command, self._step)

    def _read_inline_script(self, command: Command, shell: Shell) -> None:
        """Follow `eval TEXT` or `sh -c TEXT`."""
        texts = command.texts
        if command.program == "eval":
            parts = texts[1:]
        else:
            parts = texts[next(i for i, t in enumerate(texts) if re.search(r"-\w*c$", t)) + 1 :][:1]
        if any(isinstance(part, Unknown) for part in parts):
            if PIP_INSTALL.search(command.source) or re.fullmatch(r'"?\$[\w{}]+"?', parts[0]):
                self._leave_out("the text that this runs cannot be known", command.place)
            return
        script = Script(" ".join(parts), lambda _: command.place)
        self._follow(script, command, shell, None if command.program == "eval" else {})

    def _read_script_file(self, command: Command, shell: Shell) -> bool:
        """Follow `source FILE`, `sh FILE` or `./FILE.sh`. Return False for any other command."""
        texts, is_sourced = command.texts, command.texts[0] in ("source", ".")
        if is_sourced or re.match(f"{_SHELL}( |$)", " ".join(texts)):
            launcher = f"-.*|pipefail|source|\\.|sudo|{_SHELL}"
            while texts and re.fullmatch(launcher, texts[0]):
                texts = texts[1:]
        elif not texts[0].strip("\"'").endswith(".sh"):
            if "/" in texts[0] and self.is_file(absolute(texts[0], command.variables)):
                self._list_unread(f"{texts[0]} is not known to be a shell script", command)
            return False
        if not texts:
            if "--version" not in command.texts:
                self._list_unread("comes from a pipe or a redirection", command)
            return False
        path = absolute(texts[0], command.variables)
        if file := self._files.find(path):
            script = Script.of_file(disk.read_text(file), self._result.shown(file))
            variables = dict.fromkeys(_OWN_PATH, path)
            if is_sourced:
                outer = {name: shell.variables.get(name) for name in _OWN_PATH}
                shell.variables |= variables
                self._follow(script, command, shell, None)
                shell.variables |= outer
            else:
                variables |= {"0": path, **positional_variables(texts[1:])}
                self._follow(script, command, shell, variables)
        elif not _ONLY_SETS_VARIABLES.fullmatch(texts[0]):
            self._list_unread(f"{texts[0]} {self._files.why_missing(path)}", command)
        return not PIP_INSTALL.search(" ".join(command.texts))

    def _list_unread(self, why: str, command: Command) -> None:
        if not command.unreached or command.unreached.may_run:
            self._result.skip(f"the script {why}, so it is not read", command.place)

    def _follow(
        self, script: Script, command: Command, shell: Shell, variables: Variables | None
    ) -> None:
        """Follow a nested script, in a new shell with these `variables`, or else in this one."""
        self._readings[script.text] += 1
        if script.text in (outer.text for outer in self._open_scripts):
            self._leave_out("this script runs itself, which is not followed", command.place)
        elif len(self._open_scripts) >= limits.INCLUDE_DEPTH.most:
            self._leave_out("this script is nested too deeply to be followed", command.place)
        elif self._readings[script.text] > _MOST_READINGS:
            why = f"only the first {_MOST_READINGS} runs of this script were followed"
            self._leave_out(why, command.place)
        else:
            self._scripts.append(script)
            self._open_scripts.append(script)
            if variables is None:
                shell.read(script)
            else:
                shell.read_in_child(script, command.variables | variables)
            self._open_scripts.pop()

    def _read_other(self, command: Command, text: str) -> None:
        """Report a command that may install packages in a way that is not understood."""
        may_run = not command.unreached or command.unreached.may_run
        known = [why for pattern, why in _OTHER_INSTALLERS.items() if re.match(pattern, text)]
        words = command.texts
        only_prints = command.program in ("echo", "printf") and not (
            command.writes or command.is_piped or re.search(r"\$\(|`", command.source)
        )
        if known and may_run:
            self._leave_out(known[0], command.place)
        elif isinstance(words[0], Unknown) and words[1:2] == ["install"]:
            self._leave_out(f"{words[0]} may be pip, but that cannot be known", command.place)
        elif any(map(PIP_INSTALL.search, (text, command.source))) and not only_prints:
            why = f"cannot tell what `{command.program}` does with this pip install"
            self._leave_out(why, command.place)
        if _NEW_ENVIRONMENT.match(text) and not command.unreached:
            self._new_environment(command)

    def _new_environment(self, command: Command) -> None:
        self._environments.append(command.place)
        if len(self._environments) == 2:
            self._result.notes.append(
                f"environments are created at {' and at '.join(self._environments)}, but all "
                "installs were taken as one; remove the requirements that do not belong"
            )
        # A new environment does not see the base image's packages.
        if "--system-site-packages" not in command.texts:
            self._result.facts.pop("provided", None)
