"""Python projects as sdists, repositories and folders, and the backends that build them."""

import base64
from functools import cache
from importlib import metadata

import tomlkit

from tests.support.upstream import GENERAL
from tests.support.wheels import core_metadata, sdist, wheel

# A quick backend for [project] tables. It packs src/, and takes dynamic dependencies from
# requirements.txt. A build first runs the project's build.py, which may read SETTINGS, add to src/
# and set TAG.
BACKEND = """
import pathlib, runpy, tomllib, zipfile

def _read():
    document = tomllib.loads(pathlib.Path("pyproject.toml").read_text())
    return document["project"], document.get("tool", {}).get("tiny", {})

def get_requires_for_build_wheel(config_settings=None):
    return _read()[1].get("asks-for", [])

get_requires_for_build_editable = get_requires_for_build_wheel

def _build(directory, editable, settings):
    project, source = _read()[0], pathlib.Path("src").resolve()
    made = runpy.run_path("build.py", {"SETTINGS": settings}) if pathlib.Path("build.py").exists() else {}
    tag, module = made.get("TAG", "py3-none-any"), project["name"].replace("-", "_")
    requires = project.get("dependencies", [])
    if "dependencies" in project.get("dynamic", []):
        requires = pathlib.Path("requirements.txt").read_text().splitlines()
    lines = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}"]
    lines += [f"Requires-Dist: {text}" for text in requires]
    for extra, texts in project.get("optional-dependencies", {}).items():
        lines.append(f"Provides-Extra: {extra}")
        for text, _, marker in (text.partition(";") for text in texts):
            also = f"({marker}) and " if marker else ""
            lines.append(f"Requires-Dist: {text} ; {also}extra == '{extra}'")
    files = {path.name: path.read_bytes() for path in source.glob("*.*")}
    files = {f"{module}.pth": str(source)} if editable else files
    stem = f"{module}-{project['version']}"
    files[f"{stem}.dist-info/METADATA"] = "\\n".join(lines) + "\\n"
    files[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: {tag}\\n"
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\\n" for name in [*files, record])
    with zipfile.ZipFile(f"{directory}/{stem}-{tag}.whl", "w") as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return f"{stem}-{tag}.whl"

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    return _build(wheel_directory, False, config_settings)

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    return _build(wheel_directory, True, config_settings)
"""
TARGET_FLAGS = ("--rocm", "6.2", "--arch", "gfx942", "--python", "3.11")


def backend(version="1.0"):
    return wheel("tiny", version, files={"tiny.py": BACKEND})


@cache
def setuptools():
    """The real one, packed from this environment."""
    installed = metadata.distribution("setuptools")
    files = {
        str(path): path.read_binary()
        for path in installed.files
        if path.suffix != ".pyc"
        and (path.name == "entry_points.txt" or "-info" not in path.parts[0])
    }
    return wheel("setuptools", installed.version, files=files)


def publish(upstream, *releases):
    """Put the backend, and a plain wheel for each "NAME VERSION", on the general index."""
    upstream.pypi.add(backend(), *(wheel(*release.split()) for release in releases))


def project(
    name,
    requires=(),
    *,
    version="1.0",
    mark="",
    build=None,
    tools=(),
    dynamic=False,
    more="",
    **keys,
):
    """A project's files. `keys` go into [project], and the text `more` after it."""
    table = {"name": name, "version": version} | {k.replace("_", "-"): v for k, v in keys.items()}
    files = {f"src/{name.replace('-', '_')}.py": f"MARK = {mark!r}\n"}
    if dynamic:
        table["dynamic"] = ["dependencies"]
        files["requirements.txt"] = "".join(f"{text}\n" for text in requires)
    else:
        table["dependencies"] = list(requires)
    system = {"requires": ["tiny", *tools], "build-backend": "tiny"}
    files["pyproject.toml"] = tomlkit.dumps({"build-system": system, "project": table}) + more
    return files | ({"build.py": build} if build else {})


def source(name, version="1.0", requires=(), *, static=False, **options):
    """An sdist. Unless it is `static`, only a build tells its dependencies."""
    files = project(name, requires, version=version, **options)
    if static:
        headers = core_metadata(name, version, requires).decode()
        files["PKG-INFO"] = headers.replace("Metadata-Version: 2.1", "Metadata-Version: 2.2")
    return sdist(name, version, files)


def commit(owner, files, folder=".", tag=None):
    """Commit files to a user's repository, and return its address for a requirement."""
    owner.write_all(files, folder).commit(tag)
    return f"git+{owner.root.as_uri()}"


def serve_repository(owner, name):
    """Serve a user's repository over HTTP on the loopback, and return its address."""
    owner.sh("git", "update-server-info")
    folder, path = owner.root / ".git", f"/{GENERAL}/private/{name}.git"
    for file in filter(lambda file: file.is_file(), folder.rglob("*")):
        owner.upstream.put(f"{path}/{file.relative_to(folder)}", file.read_bytes())
    return owner.upstream.url + path


def serve_file(upstream, name, data):
    """Serve a file that no index lists, and return its address."""
    upstream.put(f"/{GENERAL}/private/{name}", data)
    return f"{upstream.url}/{GENERAL}/private/{name}"


def require_login(upstream, login):
    """Refuse what `serve_repository` and `serve_file` serve to all but "USER:PASSWORD"."""

    def check(request):
        expected = f"Basic {base64.b64encode(login.encode()).decode()}"
        if "/private/" in request.path and request.headers.get("Authorization") != expected:
            request.status = 401

    upstream.hook = check
