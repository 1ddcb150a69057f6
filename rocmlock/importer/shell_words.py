"""Shell text, the commands in it, and expanding their words without running anything."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

#: Variables by name, with None for a value that cannot be known. A name that is absent may come
#: from the base image. `PWD` is the working folder.
Variables = dict[str, str | None]

#: Stands between the items of an array or of `$@`, which stay separate words even in quotes.
SEPARATOR = "\0"

#: Text that looks like a pip install, be it in a shell, a JSON array or Python.
PIP_INSTALL = re.compile(
    r"""(?:(?<!\w-)\b|_|-m)pip[\w.}]*["',)\s\\]+"""
    r"""(?:-\S+[\s\\]+(?:[^\s-]\S*[\s\\]+)?)*?["']?install\b""",
    re.I,
)


class Unknown(str):
    """The source text of a word whose value cannot be known."""


class _CannotKnow(Exception):
    """A value depends on something that only running the script would tell."""


@cache
def _bash() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


def parse(script: str) -> Node:
    """Parse shell text. A syntax error becomes an ERROR node and raises nothing."""
    return tree_sitter.Parser(_bash()).parse(script.encode()).root_node


def text_of(node: Node) -> str:
    """Return a node's source text."""
    return (node.text or b"").decode()


def expand(text: str, variables: Variables) -> str | None:
    """Expand one word as Docker or a shell would, or return None if that cannot be known."""
    assignment = parse(f"X={text}").children[0]
    if assignment.type != "variable_assignment" or assignment.has_error:
        return None
    return value_of(assignment.child_by_field_name("value"), variables)


def value_of(node: Node | None, variables: Variables) -> str | None:
    """Return the node's text after expansion, or None if that cannot be known."""
    try:
        return "".join(text for text, _ in _pieces(node, variables)) if node else ""
    except _CannotKnow:
        return None


def words_of(node: Node, variables: Variables) -> list[str]:
    """Expand one argument and split it into words. An unknown one stays a single `Unknown`."""
    try:
        return _split(node, variables)
    except _CannotKnow:
        return [Unknown(text_of(node))]


def absolute(path: str, variables: Variables) -> str | None:
    """Return a path as it is seen from the working folder, or None if that cannot be known."""
    start = "/" if path.startswith("/") else variables.get("PWD")
    if path.partition("/")[0] == "~":
        start, path = variables.get("HOME"), path[2:]
    if start is None or isinstance(path, Unknown):
        return None
    return posixpath.normpath(posixpath.join(start, path))


def _split(node: Node, variables: Variables) -> list[str]:
    joined = "".join(
        re.sub(r"\s+", SEPARATOR, text) if splits else text
        for text, splits in _pieces(node, variables)
    )
    return [word for word in joined.split(SEPARATOR) if word]


def _pieces(node: Node, variables: Variables) -> Iterator[tuple[str, bool]]:
    """Yield each expanded part of a word, and whether the shell would split it at spaces."""
    if node.has_error:
        raise _CannotKnow
    text = text_of(node)
    if node.type == "raw_string":
        yield text[1:-1], False
    elif node.type == "string":
        yield _double_quoted(node, variables), False
    elif node.type in ("concatenation", "command_name"):
        for child in node.children:
            yield from _pieces(child, variables)
    elif node.type in ("simple_expansion", "expansion"):
        yield _parameter(node, variables), True
    elif node.type == "command_substitution":
        yield _path_substitution(node, variables), True
    elif node.type == "array":
        items = [child for child in node.named_children if child.type != "comment"]
        yield "".join(word + SEPARATOR for i in items for word in _split(i, variables)), False
    elif node.named_child_count:
        raise _CannotKnow
    else:
        yield re.sub(r"\\(.)", r"\1", text), False


def _double_quoted(node: Node, variables: Variables) -> str:
    source, position, inner = node.text or b"", 1, ""
    for child in node.named_children:
        if child.type != "string_content":
            # The grammar may count the spaces before an expansion as part of it.
            start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
            inner += source[position:start].decode()
            inner += "".join(piece for piece, _ in _pieces(child, variables))
            position = child.end_byte - node.start_byte
    return re.sub(r'\\(["$\\`])|\\\n', r"\1", inner + source[position:-1].decode())


def _parameter(node: Node, variables: Variables) -> str:
    """Return the value of `$NAME` or `${NAME…}`."""
    parts = [part for part in node.children if part.type not in ("$", "${", "}")]
    if not parts:
        raise _CannotKnow
    name = re.sub(r"\[[@*]\]$", "", text_of(parts[0]))
    operator, operands = "".join(map(text_of, parts[1:2])), parts[2:]
    value = variables.get(name)
    is_unknown = value is None and name in variables
    if operator in (":-", "-", ":=", ":+", "+") and not is_unknown:
        # `+` substitutes its operand for a value, and the others for the lack of one.
        uses_operand = bool(value) if operator.endswith("+") else not value
        if not uses_operand:
            return value or ""
        return "".join(text for operand in operands for text, _ in _pieces(operand, variables))
    if value is None:
        raise _CannotKnow
    pattern = "".join(map(text_of, operands))
    if operator in ("", ":?"):
        return value
    if operator in ("%", "%%", "#", "##") and not re.search(r"""[$"'`]""", pattern):
        return _trim(value, operator, pattern)
    if operator in ("/", "//") and re.fullmatch(r"[\w.+-]+(/[\w.+-]*)?", pattern):
        old, _, new = pattern.partition("/")
        return value.replace(old, new, 1 if operator == "/" else -1)
    raise _CannotKnow


def _trim(value: str, operator: str, pattern: str) -> str:
    """Remove a suffix (`%`, `%%`) or a prefix (`#`, `##`), as `${value%pattern}` does."""
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        if operator[0] == "%":
            cut = len(value) - length
            kept, dropped = value[:cut], value[cut:]
        else:
            dropped, kept = value[:length], value[length:]
        if fnmatch.fnmatchcase(dropped, pattern):
            return kept
    return value


def _path_substitution(node: Node, variables: Variables) -> str:
    """Return the output of a `$(…)` with which a script finds its own folder."""
    statements = node.named_children
    if len(statements) == 1 and statements[0].type == "list":
        statements = statements[0].named_children
    if any(statement.type != "command" for statement in statements):
        raise _CannotKnow
    commands = [
        [word for part in command.named_children for word in _split(part, variables)]
        for command in statements
    ]
    path = None
    match [[word for word in words if not word.startswith("-")] for words in commands]:
        case [["pwd"]]:
            path = variables.get("PWD")
        case [["dirname", file]]:
            path = posixpath.dirname(file) or "."
        case [["realpath" | "readlink", name]] | [["cd", name], ["pwd"]]:
            path = absolute(name, variables)
    if path is None:
        raise _CannotKnow
    return path


def changed_folder(variables: Variables, builtin: str, operands: list[str]) -> Variables:
    """Return the variables that `cd`, `pushd` or `popd` sets. One `pushd` is remembered."""
    here = variables.get("PWD")
    if builtin == "popd":
        return {"PWD": variables.get("DIRSTACK"), "OLDPWD": here, "DIRSTACK": None}
    folder = operands[0] if operands else "~"
    there = variables.get("OLDPWD") if folder == "-" else absolute(folder, variables)
    if builtin == "pushd":
        return {"PWD": there, "OLDPWD": here, "DIRSTACK": here}
    return {"PWD": there, "OLDPWD": here}


def positional_variables(arguments: Sequence[str]) -> Variables:
    """Return `$1` to `$9`, `$@` and `$#` for a script's or function's arguments."""
    names = [*"123456789@*#"]
    if any(isinstance(argument, Unknown) for argument in arguments):
        return dict.fromkeys(names)
    numbered = [*arguments, *[""] * 9][:9]
    values = [*numbered, SEPARATOR.join(arguments), " ".join(arguments), str(len(arguments))]
    return dict(zip(names, values, strict=True))


def shifted(variables: Variables, operands: list[str]) -> Variables:
    """Return the positional variables after a `shift`."""
    arguments, count = variables.get("@"), operands[0] if operands else "1"
    if arguments is None or not count.isdecimal():
        return positional_variables([Unknown()])
    return positional_variables(arguments.split(SEPARATOR)[int(count) :])


@dataclass
class Script:
    """Shell text, and which parts of it have been accounted for."""

    text: str
    #: Names the file and line of a byte offset.
    place_at: Callable[[int], str]
    accounted: list[range] = field(default_factory=list)

    @classmethod
    def of_file(cls, text: str, shown: str, first_line: int = 1) -> "Script":
        """Return the script that fills the file `shown` from `first_line` on."""
        data = text.encode()

        def place_at(offset: int) -> str:
            line = first_line + data.count(b"\n", 0, offset)
            return f"{shown}, line {line}"

        return cls(text, place_at)

    def unaccounted_installs(self) -> Iterator[str]:
        """Yield the place of everything else that looks like a pip install."""
        for found in PIP_INSTALL.finditer(self.text):
            offset = len(self.text[: found.start()].encode())
            if not any(offset in part for part in self.accounted):
                yield self.place_at(offset)


@dataclass(frozen=True)
class Word:
    """One word of a command after expansion. `text` may be an `Unknown`."""

    text: str
    place: str


@dataclass(frozen=True)
class Unreached:
    """Why a command does not run or, if `may_run` is set, why that is in doubt."""

    reason: str
    may_run: bool = False


@dataclass(frozen=True, kw_only=True)
class Command:
    """One simple command."""

    words: list[Word]
    #: Its text before expansion.
    source: str
    variables: Variables
    #: The names that are assigned in front of it, as in `NAME=value command`.
    own_variables: list[str]
    #: The files that its output is redirected to.
    writes: list[str]
    is_piped: bool
    unreached: Unreached | None

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def program(self) -> str:
        return program_name(self.words[0].text)

    @property
    def place(self) -> str:
        return self.words[0].place


def program_name(word: str) -> str:
    """Return a program's name without its folder, which may be unknown, as in "$VENV/bin/pip"."""
    return posixpath.basename(word).strip("\"'").removesuffix(".exe")


def is_referenced(variable: str, text: str) -> bool:
    """Return whether shell or Dockerfile text expands a variable."""
    return re.search(rf"\$\{{?{re.escape(variable)}\b", text) is not None
