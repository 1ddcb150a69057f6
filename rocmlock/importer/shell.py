"""Following a shell script without running it: which commands it reaches, with which words."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from tree_sitter import Node

from rocmlock.importer.shell_branches import (
    NOT_TAKEN,
    UNDECIDED,
    Branch,
    both,
    case_branches,
    decide,
    either,
    if_clauses,
    negated,
    reach_of,
)
from rocmlock.importer.shell_words import (
    Command,
    Script,
    Unknown,
    Unreached,
    Variables,
    Word,
    absolute,
    changed_folder,
    is_referenced,
    parse,
    positional_variables,
    shifted,
    text_of,
    value_of,
    words_of,
)

_FALLBACK = Unreached("it runs only if the command before it fails", may_run=True)
_LOOP = Unreached("cannot tell how often its loop runs", may_run=True)
_BAD_SYNTAX = Unreached("the shell syntax around it cannot be read", may_run=True)
#: Commands that are run for their answer. Any other is assumed to succeed, as in a green build.
_PROBE = re.compile(r"command -v |[ef]?grep (.* )?-\w*q|nvidia-smi")
#: Bounds the work that loops and recursive functions can cause.
_MOST_REPEATS = 2000


class Listener(Protocol):
    """Is told what a script does."""

    def command(self, command: Command, shell: "Shell") -> None: ...

    def assignment(self, name: str, value: str | None, place: str) -> None: ...

    def is_file(self, path: str | None) -> bool: ...


class Shell:
    """Tracks a script's variables, folder and branches, and passes each command to a listener.

    Commands that do not run are passed too, with the reason. `rocm` picks among branches that
    test the ROCm version. Each method that follows a statement returns whether that succeeds,
    or None if this cannot be known.
    """

    def __init__(self, listener: Listener, variables: Variables, rocm: str | None) -> None:
        self.variables = dict(variables)
        self._listener, self._rocm = listener, rocm
        self._script = Script("", str)
        self._unreached: Unreached | None = None
        #: Set from an `exit` or `return` to the end of its script or function.
        self._ended: Unreached | None = None
        self._in_condition = False
        self._functions: dict[str, tuple[Node, Script]] = {}
        self._calls: list[str] = []
        self._repeats = 0

    def read(self, script: Script) -> None:
        """Follow a script in this shell, as `source` does."""
        root = parse(script.text)
        for comment in _comments(root):
            # In a RUN, a comment swallows the continuation lines, which its author rarely meant.
            if script.place_at(comment.start_byte) == script.place_at(comment.end_byte - 1):
                script.accounted.append(range(comment.start_byte, comment.end_byte))
        self._walk_in(script, root)

    def read_in_child(self, script: Script, variables: Variables) -> None:
        """Follow a script in a new shell, which runs only if the current command does."""
        child = Shell(self._listener, variables, self._rocm)
        child._unreached = self._ended or self._unreached
        child.read(script)

    def _walk_in(self, script: Script, node: Node) -> bool | None:
        outer_script, outer_end = self._script, self._ended
        self._script = script
        outcome = self._walk(node)
        self._script, self._ended = outer_script, outer_end
        return outcome

    def _walk(self, node: Node) -> bool | None:
        match node.type:
            case "command":
                return self._command(node)
            case "test_command":
                return self._test(node)
            case "list":
                return self._list(node)
            case "negated_command":
                return negated(self._walk_all(node.named_children))
            case "redirected_statement":
                return self._walk_all(node.children_by_field_name("body"))
            case "variable_assignment":
                self._assign(node, self.variables)
            case "unset_command":
                self.variables |= dict.fromkeys(map(text_of, node.named_children), "")
            case "function_definition":
                self._functions[text_of(node.named_children[0])] = node.children[-1], self._script
            case "if_statement":
                self._follow_branches(list(self._if_branches(node)))
            case "case_statement":
                self._follow_branches(list(case_branches(node, self.variables)))
            case "for_statement":
                self._for(node)
            case "while_statement" | "c_style_for_statement":
                self._while(node)
            case "subshell":
                before = dict(self.variables), self._ended
                outcome = self._walk_all(node.named_children)
                self.variables, self._ended = before
                return outcome
            case "ERROR":
                with self._guarded(_BAD_SYNTAX):
                    self._walk_all(node.named_children)
            case _:
                return self._walk_all(node.named_children)
        return True

    def _walk_all(self, nodes: Sequence[Node]) -> bool | None:
        outcome: bool | None = True
        for node in nodes:
            if node.type != "comment":
                outcome = self._walk(node)
        return outcome

    @contextmanager
    def _guarded(self, unreached: Unreached | None) -> Iterator[None]:
        """Follow statements that may not run. A variable that they may change becomes unknown."""
        outer, before = self._unreached, dict(self.variables)
        if unreached and (not outer or (outer.may_run and not unreached.may_run)):
            self._unreached = unreached
        yield
        self._unreached = outer
        if unreached:
            changed = [name for name, value in self.variables.items() if before.get(name) != value]
            self.variables = before
            if unreached.may_run and unreached is not _FALLBACK:
                self.variables |= dict.fromkeys(changed)

    def _list(self, node: Node) -> bool | None:
        """Follow `a && b || c`, which the grammar nests to the left."""
        first, rest = _flatten_list(node)
        outcome = self._walk(first)
        previous = first
        for operator, statement in rest:
            runs = outcome if operator == "&&" else negated(outcome)
            unreached = {True: None, False: NOT_TAKEN, None: UNDECIDED}[runs]
            if outcome and operator == "||" and not _is_test(previous):
                unreached = _FALLBACK
            with self._guarded(unreached):
                right = self._walk(statement)
            combine = both if operator == "&&" else either
            outcome, previous = combine(outcome, right), statement
        return outcome

    def _test(self, node: Node) -> bool | None:
        def is_file(path: str) -> bool:
            return self._listener.is_file(absolute(path, self.variables))

        return decide(node, self.variables, is_file)

    def _condition(self, statements: Sequence[Node]) -> bool | None:
        outer, self._in_condition = self._in_condition, True
        outcome = self._walk_all(statements)
        self._in_condition = outer
        return outcome

    def _if_branches(self, node: Node) -> Iterator[Branch]:
        earlier: bool | None = False
        for tests, body in if_clauses(node):
            with self._guarded({True: NOT_TAKEN, False: None, None: UNDECIDED}[earlier]):
                holds = self._condition(tests)
            earlier = either(earlier, holds)
            yield Branch(" ".join(map(text_of, tests)), holds, body)

    def _follow_branches(self, choices: list[Branch]) -> None:
        for branch, unreached in zip(choices, reach_of(choices, self._rocm), strict=True):
            with self._guarded(unreached):
                self._walk_all(branch.body)

    def _for(self, node: Node) -> None:
        name, body = text_of(node.children[1]), node.children_by_field_name("body")
        values = node.children_by_field_name("value")
        items = [item for value in values for item in words_of(value, self.variables)]
        self._repeats += len(items)
        is_known = not any(isinstance(item, Unknown) or "*" in item for item in items)
        if items and is_known and self._repeats < _MOST_REPEATS:
            for item in items:
                self.variables[name] = item
                self._walk_all(body)
        else:
            with self._guarded(NOT_TAKEN if values and not items else _LOOP):
                self.variables[name] = None
                self._walk_all(body)

    def _while(self, node: Node) -> None:
        holds = self._condition([n for n in node.children_by_field_name("condition") if n.is_named])
        never_runs = holds is False and node.children[0].type == "while"
        with self._guarded(NOT_TAKEN if never_runs else _LOOP):
            self._walk_all(node.children_by_field_name("body"))

    def _assign(self, node: Node, variables: Variables) -> str:
        """Apply an assignment to `variables`, and return the name."""
        name = text_of(node.children[0])
        value = value_of(node.child_by_field_name("value"), variables)
        if value is not None and node.children[1].type == "+=":
            start = variables.get(name)
            value = None if start is None else start + value
        variables[name] = value
        if value is not None and is_referenced(name, self._script.text):
            self._script.accounted.append(range(node.start_byte, node.end_byte))
        if not (self._ended or self._unreached):
            self._listener.assignment(name, value, self._script.place_at(node.start_byte))
        return name

    def _command(self, node: Node) -> bool | None:
        parts, written = _arguments_and_outputs(node)
        words = [
            Word(text, self._script.place_at(part.start_byte))
            for part in parts
            for text in words_of(part, self.variables)
        ]
        if not words:
            return True
        variables = dict(self.variables)
        own = [self._assign(n, variables) for n in node.children if n.type == "variable_assignment"]
        unreached = self._ended or self._unreached
        command = Command(
            words=words,
            source=text_of(node),
            variables=variables,
            own_variables=own,
            writes=[text for part in written for text in words_of(part, self.variables)],
            is_piped=_is_piped(node),
            unreached=unreached or (_BAD_SYNTAX if _is_damaged(node) else None),
        )
        name = words[0].text
        is_call = name in self._functions and name not in self._calls
        is_call = is_call and self._repeats < _MOST_REPEATS
        # A function passes known arguments on to its own commands, which account for them.
        if not is_call or not any(isinstance(text, Unknown) for text in command.texts):
            self._script.accounted.append(range(node.start_byte, node.end_byte))
        if is_call:
            return self._call(name, command.texts[1:])
        self._listener.command(command, self)
        return self._builtin(command, node)

    def _call(self, name: str, arguments: list[str]) -> bool | None:
        body, script = self._functions[name]
        given = positional_variables(arguments)
        outer = {key: self.variables.get(key) for key in given}
        self.variables |= given
        self._repeats += 1
        self._calls.append(name)
        outcome = self._walk_in(script, body)
        self._calls.pop()
        self.variables |= outer
        return None if self._in_condition else outcome

    def _builtin(self, command: Command, node: Node) -> bool | None:
        """Apply what a command does to the shell itself, and return whether it succeeds."""
        operands = [text for text in command.texts[1:] if not re.match(r"-\w|--$", text)]
        match command.texts[0]:
            case "test":
                return self._test(node)
            case "true" | ":":
                return True
            case "false":
                return False
            case "getopts" if self.variables.get("#") == "0":
                return False
            case "cd" | "pushd" | "popd":
                self.variables |= changed_folder(self.variables, command.texts[0], operands)
            case "read":
                self.variables |= dict.fromkeys(operands)
            case "shift":
                self.variables |= shifted(self.variables, operands)
            case "exit" | "return":
                self._end(command, is_success=operands in ([], ["0"]))
        return None if self._in_condition or _PROBE.match(" ".join(command.texts)) else True

    def _end(self, command: Command, *, is_success: bool) -> None:
        """Note an `exit` or `return`. A possible failure is ignored: a green build has none."""
        where = f"the `{command.program}` at {command.place}"
        if not command.unreached:
            self._ended = Unreached(f"it comes after {where}")
        elif is_success and command.unreached.may_run and command.unreached is not _FALLBACK:
            self._ended = self._ended or Unreached(f"{where} may come first", may_run=True)


def _comments(root: Node) -> Iterator[Node]:
    """Yield every comment under a node."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        waiting += node.children
        if node.type == "comment":
            yield node


def _flatten_list(node: Node) -> tuple[Node, list[tuple[str, Node]]]:
    """Return the first statement of `a && b || c`, and each later one with its operator."""
    rest = []
    while node.type == "list":
        operator = next((c.type for c in node.children if c.type in ("&&", "||")), "&&")
        rest.append((operator, node.children[-1]))
        node = node.children[0]
    return node, rest[::-1]


def _is_test(node: Node) -> bool:
    """Return whether a statement is `[ … ]` or `test …`."""
    return node.type == "test_command" or text_of(node).startswith("test ")


def _is_piped(command: Node) -> bool:
    """Return whether a command is part of a pipeline."""
    return command.parent is not None and command.parent.type == "pipeline"


def _is_damaged(command: Node) -> bool:
    """Return whether a syntax error lies in a command, or may have cut off its arguments."""
    node = command
    while not node.next_sibling and node.parent:
        node = node.parent
    return command.has_error or (node.next_sibling is not None and node.next_sibling.is_error)


def _arguments_and_outputs(command: Node) -> tuple[list[Node], list[Node]]:
    """Return a command's name and arguments, and the files that it redirects its output to."""
    parts = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    # The grammar hangs the last command's redirections on the whole list or pipeline, and any
    # arguments after `2>&1` on the redirection.
    outer = command.parent
    while outer and outer.type in ("list", "pipeline") and outer.end_byte == command.end_byte:
        outer = outer.parent
    outputs = []
    for redirect in outer.children_by_field_name("redirect") if outer else ():
        for single in (redirect, *redirect.children_by_field_name("redirect")):
            destinations = single.children_by_field_name("destination")
            parts += destinations[1:]
            if any(child.type in (">", ">>", "&>") for child in single.children):
                outputs += destinations[:1]
    return parts, outputs
