"""The [[build]] tables of the settings."""

from collections.abc import Iterable, Mapping

from rocmlock import urls
from rocmlock.project import values
from rocmlock.project.addresses import checked_revision, checked_subdirectory
from rocmlock.project.document import Table
from rocmlock.project.lines import parse_line
from rocmlock.project.roots import applies
from rocmlock.project.target import BuildEntry, Target
from rocmlock.project.values import invalid
from rocmlock.project.variables import expand

BUILD_KEYS = ("name", "git", "rev", "subdirectory", "requires", "env", "arch", "toolchain")


def build_entries(
    tables: Iterable[Table], target: Target, environ: Mapping[str, str]
) -> dict[str, BuildEntry]:
    """Return a target's entries, by package."""
    entries = {}
    for table in tables:
        entry = _entry(table, target, environ)
        if entry.name in entries:
            raise invalid(table.place("name"), f"{entry.name} has two entries", "keep one")
        entries[entry.name] = entry
    return entries


def _entry(table: Table, target: Target, environ: Mapping[str, str]) -> BuildEntry:
    table.check_keys(BUILD_KEYS)
    name, git, rev, subdirectory = map(table.one, ("name", "git", "rev", "subdirectory"))
    if not name or bool(git) != bool(rev) or (subdirectory and not git):
        cause = "a [[build]] entry needs `name`, and `git` and `rev` only together"
        raise invalid(table.place("name"), cause, 'as in name = "x", git = "URL", rev = "v1"')
    named = {arch for text in table.texts("arch") for arch in values.archs(*text)}
    archs = tuple(arch for arch in target.gpus if arch in named or not named)
    if target.gpus and not archs:
        cause = f"{name[0]} is built for none of the GPUs of {target.name}"
        raise invalid(table.place("arch"), cause, "give that [[target]] its own `build` list")
    requires = [parse_line(*text, table.path.parent) for text in table.texts("requires")]
    for line in requires:
        if line.located:
            hint = f"write plain `{line.root.name}` here, and put its address in `constraints`"
            raise invalid(line.root.place, "`requires` takes no address", hint)
    toolchain = table.one("toolchain")
    written = checked_revision(*git).removeprefix("git+") if git else None
    return BuildEntry(
        name=values.package_name(*name),
        git=expand(written, environ) if written else None,
        recorded=(urls.public_repository(written), rev[0]) if written and rev else None,
        rev=checked_revision(*rev) if rev else None,
        subdirectory=checked_subdirectory(*subdirectory) if subdirectory else "",
        requires=tuple(line.root for line in requires if applies(target, line)),
        env={k: v.replace("{archs}", ";".join(archs)) for k, v in table.pairs("env").items()},
        archs=archs,
        toolchain=toolchain[0] if toolchain else None,
    )
