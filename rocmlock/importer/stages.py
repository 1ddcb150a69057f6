"""A Dockerfile's stages, and the variables that ARG and ENV give them."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from rocmlock.errors import UsageError, suggest
from rocmlock.importer.expansion import Variables, expand
from rocmlock.importer.instructions import Instruction

_WORD = re.compile(r"""(?:\$\{[^}]*\}|"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""")
_FLAGS = re.compile(r"(?:\s*--\S+)*\s*")
#: The arguments that a builder defines, for the only platform that has ROCm wheels.
_PLATFORM: Variables = {"TARGETARCH": "amd64", "TARGETOS": "linux", "TARGETPLATFORM": "linux/amd64"}


def split_flags(text: str) -> tuple[str, str]:
    """Split an instruction's text into its leading `--flags` and the rest."""
    flags: str = _FLAGS.findall(text)[0]
    return flags, text[len(flags) :]


def split_words(text: str) -> list[str]:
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


class Stages:
    """The stages of the Dockerfile that messages call `shown`."""

    def __init__(
        self, instructions: list[Instruction], arguments: Mapping[str, str], shown: str
    ) -> None:
        self.arguments, self.shown = arguments, shown
        self.global_variables = dict(_PLATFORM)
        self.all: list[Stage] = []
        scope = Scope(arguments, {}, self.global_variables)
        for instruction in instructions:
            if instruction.keyword == "FROM":
                image, *rest = split_words(split_flags(instruction.text)[1]) or [""]
                name = rest[-1].lower() if rest else str(len(self.all))
                self.all.append(Stage(name, expand(image, self.global_variables), [instruction]))
            elif self.all:
                self.all[-1].instructions.append(instruction)
            elif instruction.keyword == "ARG":
                scope.declare(instruction)
        if not self.all:
            hint = "Docker takes only plain spaces between words, not non-breaking ones"
            raise UsageError(f"{shown} has no FROM instruction that can be read", hint=hint)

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
