"""What `cd`, `shift` and a call with arguments do to a shell's variables."""

from collections.abc import Sequence

from rocmlock.importer.expansion import SEPARATOR, Unknown, Variables, absolute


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
