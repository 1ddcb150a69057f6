"""A lock as a CycloneDX document, with the licence and package URL of each wheel.

It follows from the lock and its wheels' METADATA alone. It has no time, serial number, project name
or version of rocmlock, any of which would differ between two machines.
"""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from email.parser import HeaderParser
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from rocmlock import urls
from rocmlock.index.source import PYPI
from rocmlock.lockfile import formats
from rocmlock.lockfile.base_image import LockedBase
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import ANY, FolderPackage, Lock, Package, Patched
from rocmlock.project.base_image import BASE_IMAGE, parse_image_name
from rocmlock.project.image_reference import Reference
from rocmlock.project.lines import fragment, split_git_url
from rocmlock.wheel.artifact import Artifact

Json = dict[str, Any]
#: A `License` field longer than this is the licence's text rather than its name.
_LONGEST_NAME = 120
_SAYS_NOTHING = ("", "UNKNOWN", "OSI Approved")
_FILE_ADDRESS = re.compile(r"\.(whl|zip|tar|tgz|gz|bz2|xz)$", re.I)


def document(lock: Lock, groups: Sequence[str], headers: Mapping[str, str]) -> Json:
    """Return the SBOM of a lock with these dependency groups. `headers` is METADATA by package."""
    selected = lock.select(groups)
    components = [_wheel(package, lock, headers[package.name]) for package in selected.packages]
    components += map(_folder, selected.folders)
    locked = {component["name"] for component in components}
    provided = {name: v for name, v in lock.inputs.provided.items() if name not in locked}
    components += [_provided(name, version) for name, version in provided.items()]
    root, assets = _target(lock, groups), _assets(lock)
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "rocmlock"}]},
            "component": root,
        },
        "components": sorted(components + assets, key=lambda component: component["name"]),
        "dependencies": _dependencies(
            root["bom-ref"], selected, {*locked, *provided, *(one["bom-ref"] for one in assets)}
        ),
    }


def _target(lock: Lock, groups: Sequence[str]) -> Json:
    facts = [
        ("rocm", lock.inputs.rocm),
        *(("arch", arch) for arch in lock.inputs.archs),
        ("python", lock.inputs.python),
        ("platform", lock.platform or lock.inputs.platform),
        ("night", lock.night),
        *(("group", group) for group in groups),
    ]
    return {
        "type": "application",
        "bom-ref": f"target:{lock.target}",
        "name": lock.target,
        "version": formats.id_of(lock),
        "properties": _properties(facts),
    }


def _assets(lock: Lock) -> list[Json]:
    """Return what the packages run on. No package can have a `bom-ref` like these."""
    python, base = LockedPython.of(lock), LockedBase.of(lock)
    return ([_python(python)] if python else []) + ([_base(base)] if base else [])


def _base(base: LockedBase) -> Json:
    """Return the base image, by its manifest's digest. What is installed in it is not listed."""
    asked = parse_image_name(base.asset.asked, f"the {BASE_IMAGE} of a lock")
    facts = [("origin", asked), ("platform", base.platform)]
    component: Json = {
        "bom-ref": f"asset:{BASE_IMAGE}",
        "type": "container",
        "name": asked.name,
        "version": base.digest,
        "hashes": [{"alg": "SHA-256", "content": base.manifest.sha256}],
        "properties": _properties([*facts, *(("layer", digest) for digest in base.layers)]),
    }
    if isinstance(asked, Reference):
        where = f"?repository_url={quote(asked.name, safe=':')}"
        where += f"&tag={asked.tag}" if asked.tag else ""
        component["purl"] = f"pkg:oci/{asked.name.rpartition('/')[2]}@{base.digest}{where}"
    return component


def _python(python: LockedPython) -> Json:
    """Return the locked Python, with the CPE that vulnerability lists know it by."""
    file = replace(python.file, name="cpython")
    where = {"download_url": urls.public(file.url)} if file.url else {}
    component = _file(file, _purl("generic", file, checksum=f"sha256:{file.sha256}", **where))
    facts = [("platform", python.platform), ("free-threaded", python.is_free_threaded and "true")]
    component["properties"] += _properties(facts)
    return component | {
        "bom-ref": "asset:interpreter",
        "type": "platform",
        "cpe": f"cpe:2.3:a:python:python:{python.version.base_version}:*:*:*:*:*:*:*",
    }


def _wheel(package: Package, lock: Lock, headers: str) -> Json:
    facts = [
        ("alias-of", package.alias_of),
        *((f"gpu:{arch}", verdict) for arch, verdict in sorted(package.archs.items())),
        *(("group", group) for group in package.groups),
    ]
    component = {"bom-ref": package.name, **_file(package.file, purl_of(package, lock))}
    if licences := licences_in(headers):
        component["licenses"] = licences
    if build := package.build:
        component["pedigree"] = _pedigree(package, lock)
        facts += [("build-tool", f"{tool.filename} sha256:{tool.sha256}") for tool in build.tools]
        facts += [("built-for", arch) for arch in build.archs]
        facts += [("built-with", name) for name in build.borrows]
        facts += [
            ("compiler", build.compiler),
            ("build-network", "true" if build.network else None),
        ]
    if patched := package.patched:
        original = _file(patched.original, component["purl"])
        if build:
            original["pedigree"] = component["pedigree"]
        component["pedigree"] = {"ancestors": [original], "patches": _patches(patched)}
        facts += [("patch", f"{p.diff} sha256:{p.sha256}") for p in patched.patches if p.diff]
        facts += [("removed", glob) for patch in patched.patches for glob in patch.remove]
    component["properties"] += _properties(facts)
    return component


def _file(file: Artifact, purl: str) -> Json:
    origin = urls.public(file.source) if urls.is_web(file.source) else file.source
    component: Json = {
        "type": "library",
        "name": file.name,
        "version": file.version,
        "purl": purl,
        "hashes": [{"alg": "SHA-256", "content": file.sha256}],
        "properties": _properties([("filename", file.filename), ("origin", origin)]),
    }
    if file.url and urls.is_web(file.url):
        component["externalReferences"] = [_reference("distribution", urls.public(file.url))]
    return component


def _pedigree(package: Package, lock: Lock) -> Json:
    """Return the source archive of a wheel that was built, and its commit if it has one."""
    source = _file(package.upstream_file, purl_of_file(package.upstream_file))
    pedigree: Json = {"ancestors": [source]}
    if package.build and package.build.commit:
        pedigree["commits"] = [{"uid": package.build.commit}]
    if repository := repository_of(package, lock):
        source["externalReferences"] = [_reference("vcs", repository)]
    return pedigree


def _patches(patched: Patched) -> list[Json]:
    """Return an entry for each diff, by its path in the project, and one for each list of globs."""
    diffs: list[Json] = []
    for patch in patched.patches:
        if patch.diff:
            diffs.append({"url": quote(patch.diff)})
        if patch.remove:
            diffs.append({"text": {"content": "".join(f"remove {g}\n" for g in patch.remove)}})
    return [{"type": "unofficial", "diff": diff} for diff in diffs]


def _folder(folder: FolderPackage) -> Json:
    """Return a project of the working tree. Its contents, and so its version, are not locked."""
    facts = [("origin", f"folder:{folder.path}"), *(("group", group) for group in folder.groups)]
    return _unhashed(folder.name, facts)


def _provided(name: str, version: str) -> Json:
    """Return a package of the base image. Nothing tells whose build it is, so it has no purl."""
    known = {} if version == ANY else {"version": version}
    return _unhashed(name, [("origin", "provided")]) | known


def _unhashed(name: str, facts: Iterable[tuple[str, object]]) -> Json:
    return {"bom-ref": name, "type": "library", "name": name, "properties": _properties(facts)}


def _dependencies(root: str, lock: Lock, names: set[str]) -> list[Json]:
    """Return the graph. A provided package has no entry, which CycloneDX reads as unknown."""
    members: list[Package | FolderPackage] = [*lock.packages, *lock.folders]
    edges = {member.name: names.intersection(member.dependencies) for member in members}
    required = {name for member, needs in edges.items() for name in needs if name != member}
    direct = {package.name for package in lock.packages if package.direct}
    graph = {root: direct | (names - required), **dict(sorted(edges.items()))}
    return [{"ref": ref, "dependsOn": sorted(needs - {ref})} for ref, needs in graph.items()]


def _reference(kind: str, address: str) -> Json:
    return {"type": kind, "url": address.replace(" ", "%20")}


def _properties(facts: Iterable[tuple[str, object]]) -> list[Json]:
    return [{"name": f"rocmlock:{name}", "value": str(value)} for name, value in facts if value]


def licences_in(headers: str) -> list[dict[str, Any]]:
    """Return the `License-Expression`, or else the `License` field and the classifiers.

    Free text never becomes an SPDX id: "BSD" could be any of several, and the list of ids
    differs between machines.
    """
    fields = HeaderParser().parsestr(headers)
    if expression := " ".join(fields.get("License-Expression", "").split()):
        return [{"expression": expression, "acknowledgement": "declared"}]
    text = inspect.cleandoc(fields.get("License", "")).strip()
    is_name = "\n" not in text and len(text) <= _LONGEST_NAME
    names = [text] if is_name else []
    for classifier in fields.get_all("Classifier", []):
        if classifier.startswith("License ::"):
            names.append(classifier.rpartition("::")[2].strip())
    licences: list[dict[str, Any]] = [
        {"name": name} for name in dict.fromkeys(names) if name not in _SAYS_NOTHING
    ]
    if not is_name:
        licences.append({"name": "License field of METADATA", "text": {"content": text}})
    return [{"license": {**licence, "acknowledgement": "declared"}} for licence in licences]


def purl_of(package: Package, lock: Lock) -> str:
    """Return the purl of a locked wheel. One that was built or patched goes by its origin."""
    file, build = package.original, package.build
    if not build:
        return purl_of_file(file)
    if repository := repository_of(package, lock):
        if "://" not in repository:
            return _generic(file)
        subdirectory = fragment(build.origin or "", "subdirectory")
        subdirectory = subdirectory or _entry(package, lock).get("subdirectory", "")
        subpath = f"#{quote(subdirectory)}" if subdirectory else ""
        return _purl("pypi", file, vcs_url=f"git+{repository}@{build.commit}") + subpath
    if build.source.source == PYPI and not file.is_pure:
        return _generic(file)  # PyPI's wheel of this version, if it has one, is not this build
    return _purl_at(file, build.source)


def purl_of_file(file: Artifact) -> str:
    """Return the purl of a wheel or source archive, by where it was found."""
    return _purl_at(file, file)


def repository_of(package: Package, lock: Lock) -> str | None:
    """Return the address of the git repository that a wheel was built from, without a login."""
    build = package.build
    if not build or not build.commit:
        return None
    address = split_git_url(build.origin)[0] if build.origin else _entry(package, lock).get("git")
    return urls.public_repository(address) if address else None


def _entry(package: Package, lock: Lock) -> dict[str, str]:
    return lock.inputs.builds.get(package.upstream_file.name) or {}


def _purl_at(file: Artifact, found: Artifact) -> str:
    if found.source == PYPI:
        return _purl("pypi", file)
    if not urls.is_web(found.source):
        return _generic(file)
    address = urls.public(found.source)
    if _FILE_ADDRESS.search(address):
        return _purl("pypi", file, download_url=address)
    return _purl("pypi", file, repository_url=address)


def _generic(file: Artifact) -> str:
    return _purl("generic", file, checksum=f"sha256:{file.sha256}")


def _purl(kind: str, file: Artifact, **qualifiers: str) -> str:
    query = "&".join(f"{key}={quote(value, safe=':')}" for key, value in qualifiers.items())
    return f"pkg:{kind}/{file.name}@{quote(file.version)}" + (f"?{query}" if query else "")
