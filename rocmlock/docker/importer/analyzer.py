"""Following a Dockerfile's stage as a builder would, without running anything."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rocmlock import disk
from rocmlock.docker.importer import shell
from rocmlock.docker.importer.instructions import Instruction, parse_instructions
from rocmlock.docker.importer.pip_commands import read_pip_install
from rocmlock.docker.importer.result import Confidence, ImportResult
from rocmlock.docker.importer.shell import Assignment, Shell, ShellWarning, Variables, Word
from rocmlock.errors import UsageError, suggest
from rocmlock.project.requirements import IndexOption
from rocmlock.rocm import gpus, packages

_WORD = re.compile(r"""(?:\$\{[^}]*\}|"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""")
_FLAGS = re.compile(r"(?:\s*--\S+)*\s*")
_INDEX_VARIABLE = re.compile(r"(?:PIP|UV)_((?:EXTRA_)?INDEX_URL|FIND_LINKS)")


@dataclass
class _Stage:
    name: str
    image: str | None
    instructions: list[Instruction] = field(default_factory=list)


def analyze_dockerfile(
    path: Path, root: Path, arguments: Mapping[str, str], stage: str | None, rocm: str | None
) -> ImportResult:
    """Collect what one stage of a Dockerfile installs, by default the last stage.

    `arguments` are the build arguments. `rocm` picks among branches that test the ROCm version.
    """
    analyzer = DockerfileAnalyzer(path, root, arguments, rocm)
    instructions = list(parse_instructions(disk.read_text(path)))
    stages = analyzer.split_stages(instructions)
    if not stages:
        hint = "Docker takes only plain spaces between words, not non-breaking ones"
        raise UsageError(f"{path} has no FROM instruction that can be read", hint=hint)
    names = [s.name for s in stages]
    if stage and stage.lower() not in names:
        raise UsageError(f"{path} has no stage `{stage}`", hint=suggest(stage, names))
    # The chosen stage comes last, after the earlier stages that it is built FROM.
    chain = [stages[names.index(stage.lower()) if stage else -1]]
    for earlier in reversed(stages[: stages.index(chain[0])]):
        if earlier.name == (chain[0].image or "").lower():
            chain.insert(0, earlier)
    analyzer.follow(chain)
    for other in stages:
        runs = [i for i in other.instructions if re.search(r"pip\d?\b.*\binstall", i.text)]
        if other not in chain and runs:
            why = f"stage {other.name} is not under the one that was read; see --stage"
            analyzer.result.skip(why, analyzer.place(runs[0].line))
    declared = " ".join(i.text for i in instructions if i.keyword == "ARG")
    for name in arguments.keys() - set(re.findall(r"\w+", declared)):
        analyzer.result.skip(f"no ARG declares {name}", "--build-arg")
    return analyzer.result


class DockerfileAnalyzer:
    """Tracks a build's variables, WORKDIR and copied files, and fills in `result`."""

    def __init__(
        self, path: Path, root: Path, arguments: Mapping[str, str], rocm: str | None
    ) -> None:
        self.result = ImportResult(root)
        self._path, self._root, self._arguments, self._rocm = path, root, arguments, rocm
        self._global: Variables = {}
        self._variables: Variables = {}
        self._from_env: set[str] = set()
        self._workdir = "/"
        #: (place in the image, path in the build context)
        self._copies: list[tuple[str, str]] = []

    def place(self, line: int) -> str:
        """Return the file's name and a line number, for messages."""
        return f"{os.path.relpath(self._path, self._root)}, line {line}"

    def split_stages(self, instructions: list[Instruction]) -> list[_Stage]:
        """Group the instructions by FROM, and declare the ARGs that come before the first."""
        stages: list[_Stage] = []
        for instruction in instructions:
            if instruction.keyword == "FROM":
                image, *rest = _WORD.findall(_FLAGS.sub("", instruction.text, 1)) or [""]
                name = rest[-1].lower() if rest else str(len(stages))
                stages.append(_Stage(name, shell.expand(image, self._global), [instruction]))
            elif stages:
                stages[-1].instructions.append(instruction)
            elif instruction.keyword == "ARG":
                self._declare(instruction, self._global)
        return stages

    def follow(self, chain: list[_Stage]) -> None:
        """Read a chain of stages in order, each of which is built FROM the one before."""
        self._read_image(chain[0].image, self.place(chain[0].instructions[0].line))
        for instruction in (i for stage in chain for i in stage.instructions):
            match instruction.keyword:
                case "ARG" | "ENV":
                    self._declare(instruction, self._variables)
                case "WORKDIR":
                    self._workdir = posixpath.join(self._workdir, *self._words(instruction.text))
                case "COPY" | "ADD" if "--from" not in instruction.text:
                    *sources, destination = self._words(_FLAGS.sub("", instruction.text, 1)) or [""]
                    for source in sources:
                        self._record_copy(source, destination)
                case "RUN":
                    self._read_run(instruction)
                case "":
                    self.result.skip(
                        "this is not a Dockerfile instruction", self.place(instruction.line)
                    )

    def _words(self, text: str) -> list[str]:
        """Split an instruction's arguments, whether they are a JSON array or plain words."""
        with suppress(ValueError):
            if isinstance(words := json.loads(text), list):
                return list(map(str, words))
        return [shell.expand(word, self._variables) or word for word in _WORD.findall(text)]

    def _read_image(self, image: str | None, place: str) -> None:
        """Record the ROCm version, Python and packages that the base image's name implies."""
        if not image:
            self.result.skip("the base image cannot be known; pass --build-arg", place)
            return
        if rocm := re.search(
            r"rocm[-_]?(\d+(?:\.\d+){1,2})|^(?:.*/)?rocm/dev[^:]*:(\d+(?:\.\d+){1,2})", image
        ):
            self.result.add_fact("rocm", rocm[1] or rocm[2], place, Confidence.HINTED)
            self._rocm = self._rocm or rocm[1] or rocm[2]
        if python := re.search(r"(?:python:|py(?:thon)?_?)(3\.\d+)", image):
            self.result.add_fact("python", python[1], place, Confidence.LIKELY)
        if re.search("pytorch|vllm", image):
            for name in (packages.TORCH, "torchvision"):
                self.result.add_fact("provided", name, place)

    def _declare(self, instruction: Instruction, variables: Variables) -> None:
        """Apply an ARG or ENV instruction to `variables`. As in Docker, ENV wins over ARG."""
        words = list(_WORD.finditer(instruction.text))
        pairs = [(*word[0].partition("="), word.start()) for word in words]
        if instruction.keyword == "ENV" and len(words) > 1 and not pairs[0][1]:
            rest = instruction.text[words[1].start() :]  # the old form, ENV NAME some text
            pairs = [(words[0][0], "=", rest if rest[0] in "\"'" else f'"{rest}"', 0)]
        before = dict(variables)
        for name, equals, text, offset in pairs:
            # `;`, `|` and the like are plain text to Docker, so escape them for the shell parser.
            text = text if re.search("[\"']", text) else re.sub(r"([;&|<>()])", r"\\\1", text)
            value = shell.expand(text, before) if equals else self._global.get(name, "")
            if instruction.keyword == "ENV":
                self._from_env.add(name)
            elif name in self._from_env:
                continue
            else:
                value = self._arguments.get(name, value)
            variables[name] = value
            if variables is self._variables:
                self._read_variable(name, value, self.place(instruction.line_at(offset)))

    def _read_variable(self, name: str, value: str | None, place: str) -> None:
        """Record the index, archs, Python or ROCm version that a variable implies."""
        result, name = self.result, name.upper()
        if not value:
            return
        if option := _INDEX_VARIABLE.fullmatch(name):
            flag = "--" + option[1].lower().replace("_", "-")
            result.index_options += [IndexOption(flag, url, place) for url in value.split()]
        elif re.search("ARCH|TARGET|GFX", name) and "gfx" in value.lower():
            with suppress(gpus.UnknownGpu):
                confidence = (
                    Confidence.CERTAIN if name == "PYTORCH_ROCM_ARCH" else Confidence.LIKELY
                )
                result.add_fact("arch", "+".join(gpus.parse_archs(value)), place, confidence)
        elif re.fullmatch(r"PY(THON)?_?(VER(SION)?)?", name) and re.fullmatch(
            r"3\.\d+(\.\d+)?", value
        ):
            result.add_fact("python", value, place, Confidence.HINTED)
        elif re.fullmatch(r"ROCM(_VER(SION)?)?", name) and re.fullmatch(r"\d+(\.\d+){1,2}", value):
            result.add_fact("rocm", value, place, Confidence.HINTED)

    def _record_copy(self, source: str, destination: str) -> None:
        """Remember where a COPY, ADD or bind mount puts files of the build context."""
        inside = posixpath.join(self._workdir, destination)
        for context in (self._root, self._path.parent):
            pattern = source.strip("/")
            is_root = posixpath.normpath(pattern or ".") == "."
            for found in [context] if is_root else sorted(context.glob(pattern.replace("**", "*"))):
                self._copies.append((posixpath.normpath(inside), str(found)))
                self._copies.append(
                    (posixpath.normpath(posixpath.join(inside, found.name)), str(found))
                )

    def _in_context(self, path: str, workdir: str) -> Path | None:
        """Return the file of the build context that a path in the image was copied from."""
        inside = posixpath.normpath(posixpath.join(workdir, path))
        for destination, source in reversed(self._copies):
            relative = posixpath.relpath(inside, destination)
            if not relative.startswith("..") and Path(source, relative).is_file():
                return Path(source, relative)
        return None

    def _read_run(self, instruction: Instruction) -> None:
        """Read a RUN's mounts and script, and remember its place if it installs ROCm packages."""
        flags = _FLAGS.findall(instruction.text)[0]
        for mount in re.findall(r"--mount=(\S+)", flags):
            options = dict(option.partition("=")[::2] for option in mount.split(","))
            if options.get("type", "bind") == "bind" and "from" not in options:
                destination = options.get("target") or options.get("dst") or "."
                self._record_copy(options.get("source") or options.get("src") or ".", destination)
        script = instruction.text[len(flags) :]
        if re.match(r'\[\s*"[^"]*"\s*[,\]]', script) and script.rstrip().endswith("]"):
            script = shlex.join(self._words(script))
        known = len(self.result.lines)
        if instruction.heredocs and re.match(
            r"((\S*/)?(ba)?sh( [\w-]+)* *)?<<\S+( +(ba)?sh.*)?$", script
        ):
            text, first = instruction.heredocs[0]
            if not re.match(r"\s*#!.*python", text):
                self._read_script(text, lambda offset: first + text.encode()[:offset].count(b"\n"))
        else:
            script = re.sub(r"<<-?\S+", "", script) if instruction.heredocs else script
            self._read_script(script, lambda offset: instruction.line_at(offset + len(flags)))
        if any(packages.is_rocm_only(line.root.name) for line in self.result.lines[known:]):
            place = self.place(instruction.line)
            if instruction.last_line > instruction.line:
                file = os.path.relpath(self._path, self._root)
                place = f"{file}, lines {instruction.line} to {instruction.last_line}"
            self.result.replaced_runs.append(place)

    def _read_script(self, script: str, line_at: Callable[[int], int]) -> None:
        """Read a shell script. `line_at` maps an offset in it to a line of the Dockerfile."""
        workdir = self._workdir
        for event in Shell(self._variables, self._rocm).read(script):
            if isinstance(event, ShellWarning):
                self.result.skip(event.text, self.place(line_at(event.offset)))
            elif isinstance(event, Assignment):
                self._read_variable(event.name, event.value, self.place(line_at(event.offset)))
            elif event[0].text == "cd" and event[1:]:
                workdir = posixpath.join(workdir, event[1].text)
            else:
                self._read_command(event, workdir, line_at)

    def _read_command(self, words: list[Word], workdir: str, line_at: Callable[[int], int]) -> None:
        """Read one command: a pip install, a nested shell, or another way to install."""
        texts, line = [word.text for word in words], line_at(words[0].offset)
        place, command = self.place(line), " ".join(texts)
        if re.match(r"(\S*/)?(ba)?sh( [\w-]+)*? -\w*c ", command):
            self._read_script(texts[-1], lambda _: line)
        elif re.match(r"git clone .*/pytorch(\.git)?( |$)", command):
            self.result.skip("torch is built from source; list it under `provided`", place)
        elif re.match(r"\S*python\S* setup\.py", command):
            self.result.skip("this builds from source; see [[build]] and `provided`", place)
        elif re.match(r"\S*(uv sync|poetry install|pdm (install|sync))", command):
            self.result.skip('installs a project; to lock its dependencies, require "."', place)
        elif isinstance(texts[0], shell.Unknown) and texts[1:2] == ["install"]:
            self.result.skip(f"{texts[0]} may be pip, but that cannot be known", place)
        elif re.match(r"xargs .*pip.* install", command):
            self.result.skip("what xargs passes to pip cannot be known", place)
        elif python := re.match(
            r"\S*(?:conda|mamba) .*python=+(3\.\d+)|\S*uv venv .*(?:--python|-p)[ =]\D*(3\.\d+)"
            r"|\S*(?:python|pip)(3\.\d+) (?:-m (?:venv|pip)|install)",
            command,
        ):
            self.result.add_fact("python", python[1] or python[2] or python[3], place)
        read_pip_install(
            words,
            self.result,
            lambda word: self.place(line_at(word.offset)),
            lambda path: self._in_context(path, workdir),
        )
