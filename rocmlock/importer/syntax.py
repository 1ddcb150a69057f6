"""Questions about the tree that tree-sitter's Bash grammar builds."""

from collections.abc import Iterator

from tree_sitter import Node

from rocmlock.importer.expansion import text_of


def comments(root: Node) -> Iterator[Node]:
    """Yield every comment under a node."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        waiting += node.children
        if node.type == "comment":
            yield node


def flatten_list(node: Node) -> tuple[Node, list[tuple[str, Node]]]:
    """Return the first statement of `a && b || c`, and each later one with its operator."""
    rest = []
    while node.type == "list":
        operator = next((c.type for c in node.children if c.type in ("&&", "||")), "&&")
        rest.append((operator, node.children[-1]))
        node = node.children[0]
    return node, rest[::-1]


def is_test(node: Node) -> bool:
    """Return whether a statement is `[ … ]` or `test …`."""
    return node.type == "test_command" or text_of(node).startswith("test ")


def is_piped(command: Node) -> bool:
    """Return whether a command is part of a pipeline."""
    return command.parent is not None and command.parent.type == "pipeline"


def is_damaged(command: Node) -> bool:
    """Return whether a syntax error lies in a command, or may have cut off its arguments."""
    node = command
    while not node.next_sibling and node.parent:
        node = node.parent
    return command.has_error or (node.next_sibling is not None and node.next_sibling.is_error)


def arguments_and_outputs(command: Node) -> tuple[list[Node], list[Node]]:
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
