"""Serving a recorded file list of a ROCm index as tiny wheels with the same names and requirements."""

import html
from urllib.parse import quote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from tests.support import builds
from tests.support.wheels import core_metadata, sdist, wheel


def extras_in(requires):
    markers = (str(Requirement(text).marker or "") for text in requires)
    return sorted(
        {part.split('"')[1] for marker in markers for part in marker.split("extra ==")[1:]}
    )


def tiny_file(entry):
    filename, requires = entry["filename"], entry["requires_dist"]
    extras = extras_in(requires)
    if filename.endswith(".whl"):
        name, version, _, _ = parse_wheel_filename(filename)
        tag = "-".join(filename.removesuffix(".whl").split("-")[-3:])
        file = wheel(
            name, str(version), requires, tag=tag, extras=extras, python=entry["requires_python"]
        )
    else:
        name, version = parse_sdist_filename(filename)
        metadata = core_metadata(name, version, requires, extras).decode()
        recipe = f"STEM, FILES, METADATA = '{name}-{version}', {{}}, {metadata!r}"
        files = {"PKG-INFO": metadata, "pyproject.toml": builds.PYPROJECT, "recipe.py": recipe}
        file = sdist(name, str(version), files)
    file.filename = filename
    return file


def invented_version(name, requirements):
    """A version that meets every requirement on a package, taken from their own specifiers."""
    specifiers = [r.specifier for r in requirements if canonicalize_name(r.name) == name]
    named = [one.version.removesuffix(".*") for specifier in specifiers for one in specifier]
    return next(v for v in ["999", *named, "0.0.1"] if all(v in s for s in specifiers))


def serve(upstream, recording):
    address = urlsplit(recording["index_url"])
    is_flat = recording["layout"] == "flat"
    index = upstream.index(f"/{address.netloc}{address.path}", "flat" if is_flat else "bare")
    listed = set()
    for entry in recording["files"]:
        file = tiny_file(entry)
        upstream.put(f"/{entry['host']}{entry['url_path']}", file.data)
        href = f"https://{entry['host']}{quote(entry['url_path'])}"
        href += f"#sha256={file.sha256}" if entry["has_hash"] else ""
        page = index.links["" if is_flat else file.project]
        page[file.filename] = f'<a href="{html.escape(href)}">{file.filename}</a>'
        listed.add(file.project)

    general = recording.get("general", [])
    for entry in general:
        upstream.pypi.add(wheel(entry["name"], entry["version"], entry.get("requires_dist", [])))
    needed = [
        Requirement(r) for e in (*recording["files"], *general) for r in e.get("requires_dist", [])
    ]
    known = listed | {entry["name"] for entry in general}
    for name in {canonicalize_name(requirement.name) for requirement in needed} - known:
        extras = {e for r in needed if canonicalize_name(r.name) == name for e in r.extras}
        upstream.pypi.add(wheel(name, invented_version(name, needed), extras=extras))
    upstream.pypi.add(builds.backend())
