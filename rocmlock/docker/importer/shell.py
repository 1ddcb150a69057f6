"""Reading shell text without running it: which commands, with which words."""

import fnmatch
import re
from collections.abc import Iterator
from dataclasses import dataclass

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node

from rocmlock.rocm.stamps import release

#: Variables by name, with None for a value that cannot be known.
#: A name that is absent may come from the base image.
Variables = dict[str, str | None]


class Unknown(str):
    """The source text of a word whose value cannot be known."""


class _CannotKnow(Exception):
    """A value depends on something that only running the script would tell."""


@dataclass(frozen=True)
class Word:
    """One word of a command after expansion, and its byte offset in the script."""

    text: str
    offset: int


@dataclass(frozen=True)
class Assignment:
    """A variable assignment. `value` is None if it cannot be known."""

    name: str
    value: str | None
    offset: int


@dataclass(frozen=True)
class ShellWarning:
    """A message for the user about a part of the script that could not be followed for sure."""

    text: str
    offset: int


#: A list of words is a command.
Event = list[Word] | Assignment | ShellWarning

#: A branch's condition as text, whether it holds (None if that is unknown), and its statements.
_Branch = tuple[str, bool | None, list[Node]]


def _parse(text: str) -> Node:
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))
    return parser.parse(text.encode()).root_node


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _installs(node: Node) -> bool:
    """Return whether the node's text looks as if it holds a pip install."""
    return re.search(r"pip.*\binstall", _text(node), re.S) is not None


def expand(text: str, variables: Variables) -> str | None:
    """Expand one word as Docker or a shell would, or return None if that cannot be known."""
    assignment = _parse(f"X={text}").children[0]
    if assignment.type != "variable_assignment" or assignment.has_error:
        return None
    return Shell(variables, None).value(assignment.child_by_field_name("value"))


class Shell:
    """Follows a script's variables and branches without running any command.

    `rocm` picks among branches that test the ROCm version.
    """

    def __init__(self, variables: Variables, rocm: str | None) -> None:
        self.variables, self._rocm = dict(variables), rocm

    def read(self, script: str) -> Iterator[Event]:
        """Yield the commands and assignments that the script would run, and any warnings."""
        root = _parse(script)
        if root.has_error and "pip" in script:
            yield ShellWarning("part of this command is not valid shell syntax", 0)
        yield from self._walk(root)

    def value(self, node: Node | None) -> str | None:
        """Return the node's text after expansion, or None if that cannot be known."""
        try:
            return "".join(text for text, _ in self._pieces(node)) if node else ""
        except _CannotKnow:
            return None

    def _walk(self, node: Node) -> Iterator[Event]:
        if node.type == "variable_assignment":
            name = _text(node.children[0])
            self.variables[name] = self.value(node.child_by_field_name("value"))
            yield Assignment(name, self.variables[name], node.start_byte)
        elif node.type == "command":
            yield from self._command(node)
        elif node.type == "case_statement":
            yield from self._follow_branches(node, self._case_branches(node))
        elif node.type == "list" and len(node.children) == 3:
            left, operator, right = node.children
            yield from self._walk(left)
            # An install is assumed to succeed, so the fallback in `pip install … || …` is not read.
            holds = self._test(left)
            if holds is None and _installs(left):
                holds = True
            if holds is None or holds == (operator.type == "&&"):
                yield from self._walk(right)
        elif node.type == "if_statement":
            yield from self._follow_branches(node, self._if_branches(node))
        else:
            if node.type == "for_statement":
                self.variables[_text(node.children[1])] = None
            for child in node.named_children:
                yield from self._walk(child)

    def _command(self, node: Node) -> Iterator[Event]:
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        # tree-sitter attaches any arguments after `2>&1` to the redirection, not to the command.
        outer = node.parent
        while outer and outer.type in ("list", "pipeline") and outer.end_byte == node.end_byte:
            outer = outer.parent
        for redirect in outer.children_by_field_name("redirect") if outer else ():
            parts += redirect.children_by_field_name("destination")[1:]
        words = [word for part in parts for word in self._words(part)]
        for prefix in node.children:
            if prefix.type == "variable_assignment":
                yield from Shell(self.variables, self._rocm)._walk(prefix)
        if words:
            yield words

    def _words(self, node: Node) -> list[Word]:
        """Expand one argument and split it into words. An unknown one stays a single word."""
        try:
            pieces = list(self._pieces(node))
        except _CannotKnow:
            return [Word(Unknown(_text(node)), node.start_byte)]
        joined = "".join(re.sub(r"\s+", "\0", text) if splits else text for text, splits in pieces)
        return [Word(text, node.start_byte) for text in joined.split("\0") if text]

    def _pieces(self, node: Node) -> Iterator[tuple[str, bool]]:
        """Yield each expanded part of a word, and whether the shell would split it at spaces."""
        text = _text(node)
        if node.type == "raw_string":
            yield text[1:-1], False
        elif node.type == "string":
            source, position, inner = node.text or b"", 1, ""
            for child in node.named_children:
                if child.type != "string_content":
                    # The grammar may count the spaces before an expansion as part of it.
                    start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
                    inner += source[position:start].decode()
                    inner += "".join(piece for piece, _ in self._pieces(child))
                    position = child.end_byte - node.start_byte
            yield re.sub(r'\\(["$\\`])', r"\1", inner + source[position:-1].decode()), False
        elif node.type in ("concatenation", "command_name"):
            for child in node.children:
                yield from self._pieces(child)
        elif node.type in ("simple_expansion", "expansion"):
            yield self._expansion(node), True
        elif node.named_child_count:
            raise _CannotKnow
        else:
            yield re.sub(r"\\(.)", r"\1", text), False

    def _expansion(self, node: Node) -> str:
        """Return the value of `$NAME` or `${NAME…}`, or raise _CannotKnow."""
        parts = [part for part in node.children if part.type not in ("$", "${", "}")]
        if not parts:
            raise _CannotKnow
        name, operator, operands = _text(parts[0]), "".join(map(_text, parts[1:2])), parts[2:]
        value = self.variables.get(name)
        is_unknown = value is None and name in self.variables
        if operator in (":-", "-", ":=", ":+", "+") and not is_unknown:
            # `+` substitutes its operand for a value, and the others for the lack of one.
            uses_operand = bool(value) if operator.endswith("+") else not value
            if not uses_operand:
                return value or ""
            return "".join(text for operand in operands for text, _ in self._pieces(operand))
        if value is None or operator not in ("", ":?", "%", "%%", "#", "##"):
            raise _CannotKnow
        return _trim(value, operator, "".join(map(_text, operands)))

    def _case_branches(self, node: Node) -> Iterator[_Branch]:
        subject = self.value(node.child_by_field_name("value"))
        for item in node.named_children:
            if item.type == "case_item":
                values = item.children_by_field_name("value")
                label = re.sub(r"""["'(\s]""", "", _text(item).partition(")")[0])
                holds = subject is not None and any(
                    fnmatch.fnmatchcase(subject, pattern) for pattern in label.split("|")
                )
                body = [child for child in item.named_children if child not in values]
                yield label, None if subject is None else holds, body

    def _if_branches(self, node: Node) -> Iterator[_Branch]:
        clauses = [child for child in node.children if child.type in ("elif_clause", "else_clause")]
        for clause in (node, *clauses):
            children = [child for child in clause.children if child not in clauses]
            then = next((i for i, child in enumerate(children) if child.type == "then"), 0)
            tests = [child for child in children[:then] if child.is_named]
            holds: bool | None
            if not tests:  # the `else` clause
                holds = True
            elif len(tests) == 1:
                holds = self._test(tests[0])
            else:
                holds = None
            yield " ".join(map(_text, tests)), holds, [c for c in children[then:] if c.is_named]

    def _test(self, node: Node) -> bool | None:
        """Return whether a comparison of known values succeeds, or None for any other command."""
        if node.type == "list" and len(node.children) == 3:
            both = {self._test(node.children[0]), self._test(node.children[2])}
            # One true side settles `||`, and one false side settles `&&`.
            deciding = node.children[1].type == "||"
            if deciding in both:
                return deciding
            if None in both:
                return None
            return not deciding
        if node.type == "test_command" and node.named_children:
            parts = node.named_children[0].children
        else:
            parts = node.children[1:] if _text(node).startswith("test ") else []
        match [self.value(part) for part in parts]:
            case [str(left), "=" | "==" | "!=" | "-eq" | "-ne" as operator, str(right)]:
                equal = fnmatch.fnmatchcase(left, right)
                return not equal if operator in ("!=", "-ne") else equal
            case ["-n" | "-z" as operator, str(value)]:
                return bool(value) if operator == "-n" else not value
        return None

    def _follow_branches(self, node: Node, branches: Iterator[_Branch]) -> Iterator[Event]:
        """Yield the events of the branches of an `if` or `case` that may run.

        A branch that installs is preferred. Among several, the one that names the ROCm version is
        taken. If none installs, all are read and the variables they change become unknown.
        """
        possible, certain = [], True
        for label, holds, body in branches:
            if holds is not False:
                possible.append((label, body))
            if holds is None:
                certain = False
            if holds:
                break
        installing = [branch for branch in possible if any(map(_installs, branch[1]))]
        if len(installing) > 1:
            installing = [branch for branch in installing if self._names_our_rocm(branch[0])][:1]
            if not installing:
                yield ShellWarning(
                    "cannot tell which branch runs; --rocm or --build-arg may settle it",
                    node.start_byte,
                )
                return
        if installing and not certain and node.type == "if_statement":
            yield ShellWarning(
                "cannot tell whether this branch runs; it was taken", node.start_byte
            )
        before = dict(self.variables)
        for _, body in installing or possible:
            for statement in body:
                yield from self._walk(statement)
        if len(possible) > 1 and not installing:
            self.variables |= {k: None for k, v in self.variables.items() if before.get(k) != v}

    def _names_our_rocm(self, label: str) -> bool:
        """Return whether a branch's condition mentions the ROCm version being imported."""
        ours = release(self._rocm) if self._rocm else ()
        named = map(release, re.findall(r"\d+(?:\.\d+)+", label))
        return any(ours[: len(version)] == version for version in named)


def _trim(value: str, operator: str, pattern: str) -> str:
    """Remove a suffix (`%`, `%%`) or a prefix (`#`, `##`), as `${value%pattern}` does."""
    if operator[:1] not in ("%", "#"):
        return value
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
