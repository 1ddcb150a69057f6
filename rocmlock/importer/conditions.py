"""Deciding a shell's `[ … ]` and `test` without running them. An outcome of None is unknown."""

import fnmatch
import operator
from collections.abc import Callable, Iterator

from tree_sitter import Node

from rocmlock.importer.expansion import Variables, text_of, value_of

_NUMERIC = {
    "-eq": operator.eq,
    "-ne": operator.ne,
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
}


def both(left: bool | None, right: bool | None) -> bool | None:
    """Return the outcome of `left && right`."""
    if left is False or right is False:
        return False
    return None if left is None or right is None else True


def either(left: bool | None, right: bool | None) -> bool | None:
    """Return the outcome of `left || right`."""
    return negated(both(negated(left), negated(right)))


def negated(outcome: bool | None) -> bool | None:
    """Return the outcome of `! command`."""
    return None if outcome is None else not outcome


def decide(node: Node, variables: Variables, is_file: Callable[[str], bool]) -> bool | None:
    """Return whether a test succeeds. `is_file` tells the files that are known to exist."""
    parts = node.children[1:-1] if node.type == "test_command" else node.children[1:]
    tokens: list[str | None] = []
    end = None
    for leaf in _leaves(parts):
        value = value_of(leaf, variables) if leaf.is_named else text_of(leaf)
        if leaf.start_byte == end:  # the grammar splits a pattern such as *"rocm"*
            start = tokens.pop()
            value = None if start is None or value is None else start + value
        tokens.append(value)
        end = leaf.end_byte
    return _evaluate(tokens, is_file)


def _leaves(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.type in ("binary_expression", "unary_expression"):
            yield from _leaves(node.children)
        else:
            yield node


def _evaluate(tokens: list[str | None], is_file: Callable[[str], bool]) -> bool | None:
    for spellings, combine in ((("||", "-o"), either), (("&&", "-a"), both)):
        for at, token in enumerate(tokens):
            if token in spellings and at > 0:
                left, right = tokens[:at], tokens[at + 1 :]
                return combine(_evaluate(left, is_file), _evaluate(right, is_file))
    match tokens:
        case ["!", *rest]:
            return negated(_evaluate(rest, is_file))
        case [str(text), "=" | "==" | "!=" as comparison, str(pattern)]:
            equal = fnmatch.fnmatchcase(text, pattern)
            return not equal if comparison == "!=" else equal
        case [str(first), str(comparison), str(second)] if comparison in _NUMERIC:
            if first.isdecimal() and second.isdecimal():
                return bool(_NUMERIC[comparison](int(first), int(second)))
        case ["-n", str(text)] | [str(text)]:
            return bool(text)
        case ["-z", str(text)]:
            return not text
        case ["-f" | "-e" | "-r", str(path)] if is_file(path):
            return True
    return None
