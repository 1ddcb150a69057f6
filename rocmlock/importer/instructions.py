"""A Dockerfile's instructions, each as one logical line that remembers its physical ones.

Docker splits a file by lines alone, whatever an instruction's arguments are. So does this module,
and an argument that it cannot read never hides the next instruction.
"""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass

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
