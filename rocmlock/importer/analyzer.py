"""Following a Dockerfile's stage as a builder would, without running anything."""

import json
import posixpath
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.importer import hints
from rocmlock.importer.commands import CommandReader
from rocmlock.importer.expansion import Unknown, absolute, expand
from rocmlock.importer.image_files import ImageFiles, choose_context
from rocmlock.importer.instructions import Instruction, parse_instructions
from rocmlock.importer.result import ImportResult, Step
from rocmlock.importer.script import PIP_INSTALL, Script, is_referenced
from rocmlock.importer.stages import Scope, Stage, Stages, split_flags, split_words

#: A path that holds a stage's installed packages.
_ENVIRONMENT = re.compile(
    r".*/((site|dist)-packages|[\w.-]*venv|\.?env|(mini)?conda\d?|\.local|python3[\d.]*)"
    r"|/usr/local(/lib)?|/"
)
_SHELL_HEREDOC = re.compile(r"((\S*/)?(ba)?sh( [\w-]+)* *|cat *(?=.*\|))?<<\S+([ |]+(ba)?sh.*)?")


def analyze_dockerfile(
    path: Path, root: Path, arguments: Mapping[str, str], stage: str | None, rocm: str | None
) -> ImportResult:
    """Collect what one stage of a Dockerfile installs, by default the last stage.

    `arguments` are the build arguments. `rocm` picks among branches that test the ROCm version.
    """
    result = ImportResult(root)
    instructions = list(parse_instructions(disk.read_text(path)))
    stages = Stages(instructions, arguments, result.shown(path))
    copies = [split_flags(i.text) for i in instructions if i.keyword in ("COPY", "ADD")]
    copied = [w for flags, text in copies if "--from" not in flags for w in split_words(text)[:-1]]
    context = choose_context(path, root, copied)
    if context != root and copied:
        result.notes.append(f"the build context is taken to be {result.shown(context)}")
    analyzer = DockerfileAnalyzer(result, stages, context, rocm)
    analyzer.follow(stages.chosen(stage))
    for other in stages.all:
        installing = [i for i in other.instructions if _mentions_install(i)]
        if other not in analyzer.followed and installing:
            why = f"stage {other.name} is not under the one that was read; see --stage"
            result.skip(why, stages.place(installing[0].line))
    declared = " ".join(i.text for i in instructions if i.keyword == "ARG")
    for name in sorted(arguments.keys() - set(re.findall(r"\w+", declared))):
        result.skip(f"no ARG declares {name}", "--build-arg")
    return result


def _mentions_install(instruction: Instruction) -> bool:
    texts = [instruction.text, *(heredoc.text for heredoc in instruction.heredocs)]
    return any(map(PIP_INSTALL.search, texts))


class DockerfileAnalyzer:
    """Tracks one image's variables, WORKDIR and copied files, and fills in `result`."""

    def __init__(
        self, result: ImportResult, stages: Stages, context: Path, rocm: str | None
    ) -> None:
        self._result, self._stages, self._rocm = result, stages, rocm
        self._scope = Scope(stages.arguments, stages.global_variables, {"PWD": "/"})
        self._files = ImageFiles(context)
        self._source = "\n".join(i.text for stage in stages.all for i in stage.instructions)
        self._commands = CommandReader(result, self._files, self._source)
        #: The stages that were read.
        self.followed: list[Stage] = []

    def follow(self, last: Stage) -> None:
        """Read a stage, after the stages that it is built FROM."""
        chain = self._stages.chain_to(last)
        place = self._stages.place(chain[0].instructions[0].line)
        if chain[0].image:
            hints.read_image(self._result, chain[0].image, place)
        else:
            self._result.skip("the base image cannot be known; pass --build-arg", place)
        from_image = self._result.best("rocm")
        self._commands.rocm = self._rocm or (from_image.value if from_image else None)
        self.followed += chain
        for stage in chain:
            for instruction in sorted(stage.instructions, key=lambda i: i.is_onbuild):
                if instruction.is_onbuild and stage is last:
                    self._report(instruction, "ONBUILD runs only in an image built from this one")
                else:
                    self._read(instruction, stage)

    def _read(self, instruction: Instruction, stage: Stage) -> None:
        if "\xa0" in instruction.text and _mentions_install(instruction):
            why = "a non-breaking space separates no words; replace it with a plain one"
            self._result.skip(why, self._stages.place(instruction.line))
        match instruction.keyword:
            case "ARG" | "ENV":
                self._declare(instruction)
            case "WORKDIR":
                folder = next(iter(self._words(instruction.text)), ".")
                self._scope.variables["PWD"] = absolute(folder, self._scope.variables)
            case "COPY" | "ADD":
                self._copy(instruction, stage)
            case "RUN":
                self._run(instruction)
            case "CMD" | "ENTRYPOINT" | "HEALTHCHECK":
                self._report(instruction, "this pip install runs in the container, not the build")
            case "":
                why = "this is not a Dockerfile instruction"
                self._result.skip(why, self._stages.place(instruction.line))

    def _report(self, instruction: Instruction, why: str) -> None:
        """Say why an instruction is not read, if it looks as if it installs anything."""
        if _mentions_install(instruction):
            self._result.skip(why, self._stages.place(instruction.line))

    def _words(self, text: str) -> list[str]:
        variables = self._scope.variables
        return [expand(word, variables) or Unknown(word) for word in split_words(text)]

    def _declare(self, instruction: Instruction) -> None:
        for name, value, line in self._scope.declare(instruction):
            place = self._stages.place(line)
            self._commands.assignment(name, value, place)
            if PIP_INSTALL.search(value or "") and not is_referenced(name, self._source):
                self._result.skip(f"no RUN uses the pip install in {name}", place)

    def _copy(self, instruction: Instruction, stage: Stage) -> None:
        flags, text = split_flags(instruction.text)
        *sources, written = self._words(text) or [""]
        destination = absolute(written, self._scope.variables)
        origin = re.search(r"--from=(\S+)", flags)
        if origin and any(_ENVIRONMENT.fullmatch(posixpath.normpath(s)) for s in sources):
            name = expand(origin[1], self._stages.global_variables | self._scope.variables)
            self._follow_copied_environment(self._stages.before(stage, name), instruction)
        self._report(instruction, "this pip install is written to a file, which is not read")
        if not destination:
            return
        for source in sources:
            if not origin and not instruction.heredocs:
                into_folder = written.endswith(("/", ".")) or len(sources) > 1
                self._files.copy(source, destination, into_folder=into_folder)
                continue
            for path in (destination, posixpath.join(destination, posixpath.basename(source))):
                if self._files.find(path):
                    self._files.replace(path, f"is replaced at line {instruction.line}")

    def _follow_copied_environment(self, stage: Stage | None, copy: Instruction) -> None:
        """Read the stage whose installed packages a COPY brings into this image."""
        if not stage or stage in self.followed:
            return
        self._result.notes.append(
            f"stage {stage.name} was read too, because {self._stages.place(copy.line)} copies its "
            "packages"
        )
        other = DockerfileAnalyzer(self._result, self._stages, self._files.context, self._rocm)
        other.followed = self.followed
        other.follow(stage)

    def _run(self, instruction: Instruction) -> None:
        flags, text = split_flags(instruction.text)
        mounts_start = len(self._files.placements)
        for mount in re.findall(r"--mount=(\S+)", flags):
            self._mount(expand(mount, self._scope.variables) or mount)
        mounts_end = len(self._files.placements)
        step = Step(self._stages.place(instruction.line, instruction.last_line))
        script = Script(
            _as_shell(text), lambda at: self._stages.place(instruction.line_at(at + len(flags)))
        )
        heredocs = [
            Script.of_file(heredoc.text, self._stages.shown, heredoc.line)
            for heredoc in instruction.heredocs
        ]
        is_other_language = heredocs and re.match(r"\s*#!(?!.*sh\b)", heredocs[0].text)
        if heredocs and _SHELL_HEREDOC.fullmatch(text) and not is_other_language:
            script = heredocs.pop(0)
        elif heredocs:
            script.text = re.sub(r"<<-?\s*\S+", lambda marker: " " * len(marker[0]), text)
        self._commands.read_step(step, script, self._scope.variables)
        for place in (place for heredoc in heredocs for place in heredoc.unaccounted_installs()):
            step.installs_more = True
            self._result.skip("this pip install is in a here-document that no shell runs", place)
        del self._files.placements[mounts_start:mounts_end]

    def _mount(self, mount: str) -> None:
        options = dict(option.partition("=")[::2] for option in mount.split(","))
        target = options.get("target") or options.get("dst") or options.get("destination") or "."
        destination = absolute(target, self._scope.variables)
        if options.get("type", "bind") != "bind" or not destination:
            return
        if "from" in options:
            self._files.replace(destination, f"is mounted from {options['from']}")
        else:
            source = options.get("source") or options.get("src") or "."
            self._files.copy(source, destination, into_folder=False)


def _as_shell(text: str) -> str:
    """Return a RUN's command as shell text, also if it is written as a JSON array."""
    with suppress(ValueError):
        if isinstance(words := json.loads(text), list):
            return shlex.join(map(str, words))
    return text
