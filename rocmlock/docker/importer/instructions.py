"""A Dockerfile's instructions, each as one logical line that remembers its physical ones."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass

import tree_sitter
import tree_sitter_containerfile


@dataclass(frozen=True)
class Instruction:
    """One Dockerfile instruction, with its continuation lines joined into `text`."""

    #: In capitals. Empty for text that the parser could not read.
    keyword: str
    text: str
    line: int
    last_line: int
    #: For each physical line in `text`: its offset in bytes and its number.
    starts: tuple[tuple[int, int], ...]
    #: Each heredoc's text and first line.
    heredocs: tuple[tuple[str, int], ...] = ()

    def line_at(self, offset: int) -> int:
        """Return the Dockerfile's line number for a byte offset into `text`."""
        index = bisect.bisect_right(self.starts, offset, key=lambda start: start[0])
        return self.starts[max(index - 1, 0)][1]


def parse_instructions(dockerfile: str) -> Iterator[Instruction]:
    """Parse a Dockerfile into its instructions, leaving out comments."""
    lines = [line.rstrip() for line in dockerfile.split("\n")]
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_containerfile.language()))
    read_to = 0
    for node in parser.parse(("\n".join(lines) + "\n").encode()).root_node.children:
        first = node.start_point[0]
        if not node.is_named or node.type == "comment" or first < read_to:
            continue
        heredocs = [
            ((content.text or b"").decode(), content.start_point[0] + 1)
            for block in node.children
            if block.type == "heredoc_block"
            for content in block.children
            if content.type == "heredoc_content"
        ]
        keyword, rest = re.findall(r"^\s*(\w*)\s*(.*)", lines[first])[0]
        text = ""
        starts: list[tuple[int, int]] = []
        for read_to, line in enumerate([rest, *lines[first + 1 :]], first + 1):
            if starts and re.match(r"\s*(#|$)", line):
                continue
            starts.append((len(text.encode()), read_to))
            text += line.removesuffix("\\")
            if not line.endswith("\\"):
                break
        last = node.end_point[0] + 1 if heredocs else read_to
        is_read = node.type.endswith("_instruction")
        yield Instruction(
            keyword.upper() if is_read else "",
            text,
            first + 1,
            last,
            tuple(starts),
            tuple(heredocs),
        )
