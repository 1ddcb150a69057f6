"""Following a Dockerfile as a builder would, without running anything.

`parse_instructions` splits it by lines alone, as Docker does, so an argument that cannot be read
never hides the next instruction. `Stages` groups the instructions, and `analyze_dockerfile`
follows one stage, passing each RUN to a `CommandReader`.
"""

import bisect
import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import UsageError, suggest
from rocmlock.importer import hints
from rocmlock.importer.commands import CommandReader
from rocmlock.importer.image_files import ImageFiles, choose_context
from rocmlock.importer.result import ImportOptions, ImportResult, Step
from rocmlock.importer.shell_words import (
    PIP_INSTALL,
    Script,
    Unknown,
    Variables,
    absolute,
    expand,
    is_referenced,
)

_KEYWORD = re.compile(
    r"[ \t]*(ONBUILD[ \t]+)?(ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL"
    r"|MAINTAINER|RUN|SHELL|STOPSIGNAL|USER|VOLUME|WORKDIR)(?:[ \t]+|(?=[\\`]?$))",
    re.I,
)
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(.+)", re.I)
# Quoted text comes first, so that a `<<` inside it opens no here-document.
_QUOTED_OR_HEREDOC = re.compile(
    r""""(?:\\.|[^"\\])*"|'[^']*'|(?<![^\s\d])<<(-?)\s*(["']?)([A-Za-z_][\w.-]*)\2"""
)

_WORD = re.compile(r"""(?:\$\{[^}]*\}|"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""")
_FLAGS = re.compile(r"(?:\s*--\S+)*\s*")
#: The arguments that a builder defines, for the only platform that has ROCm wheels.
_PLATFORM: Variables = {"TARGETARCH": "amd64", "TARGETOS": "linux", "TARGETPLATFORM": "linux/amd64"}

#: A path that holds a stage's installed packages.
_ENVIRONMENT = re.compile(
    r".*/((site|dist)-packages|[\w.-]*venv|\.?env|(mini)?conda\d?|\.local|python3[\d.]*)"
    r"|/usr/local(/lib)?|/"
)
_SHELL_HEREDOC = re.compile(r"((\S*/)?(ba)?sh( [\w-]+)* *|cat *(?=.*\|))?<<\S+([ |]+(ba)?sh.*)?")


@dataclass(frozen=True)
class Heredoc:
    """A here-document's text, and the number of its first line."""

    text: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """One Dockerfile instruction, with its continuation lines joined into `text`."""

    #: In capitals. Empty for a line that is not an instruction.
    keyword: str
    text: str
    line: int
    last_line: int
    #: For each physical line in `text`: its offset in bytes and its number.
    starts: tuple[tuple[int, int], ...]
    heredocs: tuple[Heredoc, ...] = ()
    is_onbuild: bool = False

    def line_at(self, offset: int) -> int:
        """Return the Dockerfile's line number for a byte offset into `text`."""
        index = bisect.bisect_right(self.starts, offset, key=lambda start: start[0])
        return self.starts[max(index - 1, 0)][1]


def parse_instructions(dockerfile: str) -> Iterator[Instruction]:
    """Parse a Dockerfile into its instructions, leaving out comments."""
    lines = [line.rstrip() for line in dockerfile.split("\n")]
    escape = _escape_character(lines)
    read_to = 0
    while read_to < len(lines):
        if _is_blank_or_comment(lines[read_to]):
            read_to += 1
        else:
            instruction = _instruction_at(lines, read_to, escape)
            read_to = instruction.last_line
            yield instruction


def _escape_character(lines: list[str]) -> str:
    """Return the character that continues a line. `# escape=` counts only at the very top."""
    for line in lines:
        if not (directive := _DIRECTIVE.fullmatch(line)):
            break
        if directive[1].lower() == "escape":
            return directive[2]
    return "\\"


def _is_blank_or_comment(line: str) -> bool:
    return not line or line.lstrip().startswith("#")


def _instruction_at(lines: list[str], first: int, escape: str) -> Instruction:
    """Read the instruction that starts at `lines[first]`."""
    head = _KEYWORD.match(lines[first])
    keyword = head[2].upper() if head else ""
    text = ""
    starts: list[tuple[int, int]] = []
    for index in range(first, len(lines)):
        line = lines[index][head.end() :] if head and index == first else lines[index]
        if starts and _is_blank_or_comment(line):
            continue
        starts.append((len(text.encode()), index + 1))
        text += line.removesuffix(escape)
        if not line.endswith(escape):
            break
    last_line = starts[-1][1]
    heredocs = []
    for opening in _QUOTED_OR_HEREDOC.finditer(text if keyword in ("RUN", "COPY", "ADD") else ""):
        if not opening[3]:
            continue
        rest = [line.lstrip("\t") if opening[1] else line for line in lines[last_line:]]
        if opening[3] in rest:
            body = rest[: rest.index(opening[3])]
            heredocs.append(Heredoc("\n".join(body) + "\n", last_line + 1))
            last_line += len(body) + 1
    return Instruction(
        keyword=keyword,
        text=text,
        line=first + 1,
        last_line=last_line,
        starts=tuple(starts),
        heredocs=tuple(heredocs),
        is_onbuild=bool(head and head[1]),
    )


def _split_flags(text: str) -> tuple[str, str]:
    """Split an instruction's text into its leading `--flags` and the rest."""
    flags: str = _FLAGS.findall(text)[0]
    return flags, text[len(flags) :]


def _split_words(text: str) -> list[str]:
    """Split an instruction's arguments, be they a JSON array or plain. Nothing is expanded."""
    with suppress(ValueError):
        if isinstance(words := json.loads(text), list):
            return [f'"{word}"' if "$" in word else shlex.quote(word) for word in map(str, words)]
    return [word[0] for word in _words_before_comment(text)]


def _words_before_comment(text: str) -> Iterator[re.Match[str]]:
    for word in _WORD.finditer(text):
        if word[0].startswith("#"):
            return
        yield word


@dataclass
class Scope:
    """The variables of one image, or those before the first FROM."""

    arguments: Mapping[str, str]
    #: Where an ARG without a value finds one.
    defaults: Variables
    variables: Variables
    _from_env: set[str] = field(default_factory=set)

    def declare(self, instruction: Instruction) -> list[tuple[str, str | None, int]]:
        """Apply an ARG or ENV, and return each name with its value and line. ENV wins over ARG."""
        words = list(_words_before_comment(instruction.text))
        pairs = [(*word[0].partition("="), word.start()) for word in words]
        if instruction.keyword == "ENV" and len(words) > 1 and not pairs[0][1]:
            rest = instruction.text[words[1].start() :]  # the old form, ENV NAME some text
            pairs = [(words[0][0], "=", rest if rest[0] in "\"'" else f'"{rest}"', 0)]
        before, declared = dict(self.variables), []
        for name, equals, text, offset in pairs:
            # `;`, `|` and the like are plain text to Docker, so escape them for the shell parser.
            text = text if re.search("[\"']", text) else re.sub(r"([;&|<>()])", r"\\\1", text)
            value = expand(text, before) if equals else (before | self.defaults).get(name, "")
            if instruction.keyword == "ENV":
                self._from_env.add(name)
            elif name in self._from_env:
                continue
            else:
                value = self.arguments.get(name, value)
            self.variables[name] = value
            declared.append((name, value, instruction.line_at(offset)))
        return declared


@dataclass(eq=False)
class Stage:
    """A FROM and the instructions up to the next. `image` is None if it cannot be known."""

    name: str
    image: str | None
    instructions: list[Instruction]


@dataclass(frozen=True)
class Stages:
    """The stages of the Dockerfile that messages call `shown`."""

    all: list[Stage]
    #: What the ARGs before the first FROM define.
    global_variables: Variables
    arguments: Mapping[str, str]
    shown: str

    @classmethod
    def of(
        cls, instructions: list[Instruction], arguments: Mapping[str, str], shown: str
    ) -> "Stages":
        """Group instructions by their FROM. Raises UsageError if there is none."""
        stages: list[Stage] = []
        scope = Scope(arguments, {}, dict(_PLATFORM))
        for instruction in instructions:
            if instruction.keyword == "FROM":
                image, *rest = _split_words(_split_flags(instruction.text)[1]) or [""]
                name = rest[-1].lower() if rest else str(len(stages))
                stages.append(Stage(name, expand(image, scope.variables), [instruction]))
            elif stages:
                stages[-1].instructions.append(instruction)
            elif instruction.keyword == "ARG":
                scope.declare(instruction)
        if not stages:
            hint = "Docker takes only plain spaces between words, not non-breaking ones"
            raise UsageError(f"{shown} has no FROM instruction that can be read", hint=hint)
        return cls(stages, scope.variables, arguments, shown)

    def place(self, line: int, last_line: int = 0) -> str:
        """Return the file's name and a line number or range, for messages."""
        if last_line > line:
            return f"{self.shown}, lines {line} to {last_line}"
        return f"{self.shown}, line {line}"

    def chosen(self, name: str | None) -> Stage:
        """Return the stage that --stage names, or else the last."""
        names = [stage.name for stage in self.all]
        if name and name.lower() not in names:
            raise UsageError(f"{self.shown} has no stage `{name}`", hint=suggest(name, names))
        return self.all[names.index(name.lower()) if name else -1]

    def before(self, stage: Stage, name: str | None) -> Stage | None:
        """Return the earlier stage that has this name or number, if any."""
        for number, earlier in enumerate(self.all[: self.all.index(stage)]):
            if (name or "").lower() in (earlier.name, str(number)):
                return earlier
        return None

    def chain_to(self, last: Stage) -> list[Stage]:
        """Return a stage after the stages that it is built FROM."""
        chain = [last]
        while parent := self.before(chain[0], chain[0].image):
            chain.insert(0, parent)
        return chain


def analyze_dockerfile(path: Path, root: Path, options: ImportOptions) -> ImportResult:
    """Collect what one stage of a Dockerfile installs."""
    result = ImportResult(root)
    instructions = list(parse_instructions(disk.read_text(path)))
    stages = Stages.of(instructions, options.arguments, result.shown(path))
    copies = [_split_flags(i.text) for i in instructions if i.keyword in ("COPY", "ADD")]
    copied = [w for flags, text in copies if "--from" not in flags for w in _split_words(text)[:-1]]
    context = choose_context(path, root, copied)
    if context != root and copied:
        result.notes.append(f"the build context is taken to be {result.shown(context)}")
    analyzer = _Analyzer(result, stages, context, options.rocm)
    analyzer.follow(stages.chosen(options.stage))
    for other in stages.all:
        installing = [i for i in other.instructions if _mentions_install(i)]
        if other not in analyzer.followed and installing:
            why = f"stage {other.name} is not under the one that was read; see --stage"
            result.skip(why, stages.place(installing[0].line))
    declared = " ".join(i.text for i in instructions if i.keyword == "ARG")
    for name in sorted(options.arguments.keys() - set(re.findall(r"\w+", declared))):
        result.skip(f"no ARG declares {name}", "--build-arg")
    return result


def _mentions_install(instruction: Instruction) -> bool:
    texts = [instruction.text, *(heredoc.text for heredoc in instruction.heredocs)]
    return any(map(PIP_INSTALL.search, texts))


class _Analyzer:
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
        return [expand(word, variables) or Unknown(word) for word in _split_words(text)]

    def _declare(self, instruction: Instruction) -> None:
        for name, value, line in self._scope.declare(instruction):
            place = self._stages.place(line)
            self._commands.assignment(name, value, place)
            if PIP_INSTALL.search(value or "") and not is_referenced(name, self._source):
                self._result.skip(f"no RUN uses the pip install in {name}", place)

    def _copy(self, instruction: Instruction, stage: Stage) -> None:
        flags, text = _split_flags(instruction.text)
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
        other = _Analyzer(self._result, self._stages, self._files.context, self._rocm)
        other.followed = self.followed
        other.follow(stage)

    def _run(self, instruction: Instruction) -> None:
        flags, text = _split_flags(instruction.text)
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
