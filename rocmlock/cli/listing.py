"""A lock's contents as a table or JSON."""

from rocmlock.cli.output import print_json, print_table, print_wrapped
from rocmlock.index.source import PYPI
from rocmlock.lockfile.lock import PATCHED, Lock, Package
from rocmlock.progress import format_size, plural
from rocmlock.wheel.artifact import BUILT

#: The worst first.
_VERDICTS = ("missing", "partial", "unknown", "verified")


def print_lock(lock: Lock, *, as_json: bool) -> None:
    """Print each wheel, folder and asset. A long source gets a number, and is spelled below."""
    if as_json:
        print_json(_as_json(lock))
        return
    words = {PYPI: PYPI, BUILT: BUILT, PATCHED: PATCHED, lock.inputs.index: "index"}
    others = list(dict.fromkeys(w.source for w in lock.wheels if w.source not in words))
    words |= {source: f"[{number}]" for number, source in enumerate(others, 1)}
    rows = [["package", "version", "source", "size", "GPU code"]]
    for package in lock.packages:
        file, verdicts = package.file, _verdicts(package, lock).values()
        worst = min(verdicts, key=_VERDICTS.index) if package.archs else "-"
        rows.append([file.name, file.version, words[file.source], format_size(file.size), worst])
    rows += [[folder.name, folder.path, "folder", "-", "-"] for folder in lock.folders]
    rows += [[f"({a.name})", a.label, "-", format_size(a.size), "-"] for a in lock.assets]
    print_table(rows, right=[3])
    size = format_size(sum(one.size for one in lock.wheels) + sum(a.size for a in lock.assets))
    print_wrapped(f"{lock.target}: {plural(len(lock.packages), 'package')}, {size}")
    for source in dict.fromkeys(wheel.source for wheel in lock.wheels):
        if words[source] != source:
            print_wrapped(f"{words[source]}: {source}")


def _verdicts(package: Package, lock: Lock) -> dict[str, str]:
    """Return the verdict for each GPU, or none for a wheel in which no GPU code was found."""
    archs = lock.inputs.archs if package.archs else ()
    return {arch: package.archs.get(arch, "unknown") for arch in archs}


def _as_json(lock: Lock) -> dict[str, object]:
    keys = ("name", "version", "filename", "sha256", "size", "source")
    return {
        "target": lock.target,
        "night": lock.night,
        "packages": [
            {key: getattr(package.file, key) for key in keys}
            | {"verdicts": _verdicts(package, lock), "groups": package.groups}
            for package in lock.packages
        ],
        "folders": [{"name": f.name, "path": f.path, "editable": f.editable} for f in lock.folders],
        "assets": [{"name": a.name, "label": a.label, "size": a.size} for a in lock.assets],
    }
