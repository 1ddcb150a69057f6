"""Deciding a shell's tests without running them, and so which branch of an `if` or `case` runs.

An outcome of None is unknown.
"""

import fnmatch
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tree_sitter import Node

from rocmlock.accelerators.stamps import release
from rocmlock.importer.shell_words import PIP_INSTALL, Unreached, Variables, text_of, value_of

_NUMERIC = {
    "-eq": operator.eq,
    "-ne": operator.ne,
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
}

NOT_TAKEN = Unreached("its branch does not run with these variables")
UNDECIDED = Unreached("cannot tell which branch runs; --rocm or --build-arg may settle it", True)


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


@dataclass(frozen=True)
class Branch:
    """A condition's text, whether it holds (None if that is unknown), and what it guards."""

    condition: str
    holds: bool | None
    body: list[Node]

    @property
    def rocm_versions(self) -> list[tuple[int, ...]]:
        """The ROCm versions that the condition compares something with."""
        is_one_equality = not re.search(r"!|&&| -(a|[lg][te]) ", self.condition)
        if "rocm" not in self.condition.lower() or not is_one_equality:
            return []
        return [release(version) for version in re.findall(r"\d+(?:\.\d+)+", self.condition)]

    @property
    def text(self) -> str:
        return "\n".join(map(text_of, self.body))


def case_branches(node: Node, variables: Variables) -> Iterator[Branch]:
    """Yield the branches of a `case` statement."""
    subject_node = node.child_by_field_name("value")
    subject = value_of(subject_node, variables)
    for item in node.named_children:
        if item.type != "case_item":
            continue
        label = re.sub(r"""["'(\s]""", "", text_of(item).partition(")")[0])
        holds = None
        if label == "*":
            holds = True
        elif subject is not None and "$" not in label:
            holds = any(fnmatch.fnmatchcase(subject, pattern) for pattern in label.split("|"))
        patterns = item.children_by_field_name("value")
        body = [child for child in item.named_children if child not in patterns]
        yield Branch(f"{text_of(subject_node) if subject_node else ''} {label}", holds, body)


def if_clauses(node: Node) -> Iterator[tuple[list[Node], list[Node]]]:
    """Yield the conditions and the body of each clause of an `if`. `else` has no conditions."""
    clauses = [child for child in node.children if child.type in ("elif_clause", "else_clause")]
    for clause in (node, *clauses):
        children = [child for child in clause.children if child not in clauses]
        then = next((i for i, child in enumerate(children) if child.type == "then"), 0)
        conditions = [c for c in children[:then] if c.is_named and c.type != "comment"]
        yield conditions, [child for child in children[then:] if child.is_named]


def reach_of(branches: list[Branch], rocm: str | None) -> list[Unreached | None]:
    """Return None for the branch that runs, and for each other one why it is not read."""
    possible = []
    for branch in branches:
        if branch.holds is not False:
            possible.append(branch)
        if branch.holds:
            break
    if possible and possible[0].holds:
        return [None if branch is possible[0] else NOT_TAKEN for branch in branches]
    if chosen := _for_rocm(possible, rocm):
        other = Unreached("its branch is for another ROCm version; see --rocm")
        return [None if branch is chosen else other for branch in branches]
    return [UNDECIDED if branch in possible else NOT_TAKEN for branch in branches]


def _for_rocm(branches: list[Branch], rocm: str | None) -> Branch | None:
    """Return the branch for a ROCm version.

    Given none, a lone installing branch is taken if its wheels are for the version that it tests.
    They then set the target's ROCm version, which makes the branch the right one.
    """
    if rocm:
        ours = release(rocm)
        for branch in branches:
            if any(ours[: len(version)] == version for version in branch.rocm_versions):
                return branch
        return None
    installing = [branch for branch in branches if PIP_INSTALL.search(branch.text)]
    if len(installing) != 1:
        return None
    named = re.findall(r"rocm(?:-rel-)?(\d+(?:\.\d+)+)", installing[0].text)
    tested = [version[:2] for version in installing[0].rocm_versions]
    return installing[0] if any(release(version)[:2] in tested for version in named) else None
