"""Expanding shell words without running anything."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator
from functools import cache

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

#: Variables by name, with None for a value that cannot be known. A name that is absent may come
#: from the base image. `PWD` is the working folder.
Variables = dict[str, str | None]

#: Stands between the items of an array or of `$@`, which stay separate words even in quotes.
SEPARATOR = "\0"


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
