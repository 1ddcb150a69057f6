"""What build code sees of this machine: which variables of the shell, and which files."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

_COMPILER_VARIABLES = ("CC", "CXX", "HIPCXX")
_PASSED_VARIABLES = (
    "PATH",
    "LD_LIBRARY_PATH",
    *_COMPILER_VARIABLES,
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "MAX_JOBS",
    "ROCM_PATH",
    "CUDA_HOME",
)
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "NODE_EXTRA_CA_CERTS",
)
#: What people set in order to get a GPU build, and the tools that obey each.
_STEERING = {
    "CMAKE_ARGS": r"scikit-build(-core)?|cmake",
    "SKBUILD_": r"scikit-build(-core)?",
    "DS_BUILD_": None,
}

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt", "/nix/store", "/sys")
#: Anyone may read these in /etc, and yet they often hold a login.
_SETTINGS_WITH_LOGINS = (
    "pip.conf",
    "xdg/pip",
    "uv",
    "conda",
    "npmrc",
    "gitconfig",
    "boto.cfg",
    "environment",
    "profile.d",
    "apt",
    "yum.repos.d",
    "docker",
    "containers",
)
#: Beside a `bin` folder, what its programs need. The rest of such a prefix may be someone's data.
_PARTS_OF_A_PREFIX = (
    "lib",
    "lib64",
    "libexec",
    "include",
    "share/cmake*",
    "*-linux-gnu",
    "compiler_compat",
    "pyvenv.cfg",
)


def passed_variables(shell: Mapping[str, str], *, network: bool) -> dict[str, str]:
    """Return those of the shell's variables that a build gets."""
    names = list(_PASSED_VARIABLES)
    if network:
        names += [*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), *_CERTIFICATE_VARIABLES]
    return {name: shell[name] for name in names if name in shell}


def steering_variables(shell: Mapping[str, str]) -> dict[str, str]:
    """Return the shell's variables that were set to steer a build, and that no build gets."""
    return {
        name: value
        for name, value in sorted(shell.items())
        if value.strip() and name.startswith(tuple(_STEERING))
    }


def could_steer(variable: str, tools: Collection[str], setup_py: str) -> bool:
    """Whether a source would obey one of those, going by its tools and its setup.py."""
    start = next(start for start in _STEERING if variable.startswith(start))
    obeying = _STEERING[start]
    return start in setup_py or any(obeying and re.fullmatch(obeying, tool) for tool in tools)


def system_files(private: Collection[Path]) -> list[Path]:
    """Return the system's folders, less what is private there: these, and the secrets in /etc."""
    etc = Path("/etc")
    hidden = {path.resolve() for path in private} - {*map(Path, _SYSTEM), etc}
    hidden |= {etc / name for name in _SETTINGS_WITH_LOGINS} | set(_not_for_everyone(etc))
    around = {parent for path in hidden if os.path.lexists(path) for parent in path.parents}

    def visible_in(path: Path) -> Iterator[Path]:
        if path in around:
            for entry in path.iterdir():
                yield from visible_in(entry)
        elif not (path in hidden or (path.is_symlink() and leads_to_hidden(path))):
            yield path

    def leads_to_hidden(link: Path) -> bool:
        place = Path(os.path.realpath(link))
        return place in around or not hidden.isdisjoint([place, *place.parents])

    return [path for root in (*map(Path, _SYSTEM), etc) for path in visible_in(root)]


def toolchain_files(variables: Mapping[str, str], python: Path) -> Iterator[Path]:
    """Yield the programs, libraries and certificates that a build's variables lead to."""
    search_path = variables.get("PATH", os.defpath)
    compilers = [variables.get(name, "") for name in _COMPILER_VARIABLES] + ["cc", "c++", "hipcc"]
    found = (shutil.which(word, path=search_path) for text in compilers for word in _words(text))
    programs = [python, python.readlink(), *map(Path, filter(None, found))]
    folders = [place.parent for program in programs for place in (program, program.resolve())]
    for folder in dict.fromkeys([*folders, *_absolute_paths(search_path)]):
        yield folder
        if folder.name == "bin":
            yield from (path for part in _PARTS_OF_A_PREFIX for path in folder.parent.glob(part))
    for name in ("LD_LIBRARY_PATH", "ROCM_PATH", "CUDA_HOME", *_CERTIFICATE_VARIABLES):
        yield from _absolute_paths(variables.get(name, ""))


def _not_for_everyone(folder: Path) -> Iterator[Path]:
    """Yield what other users cannot read under a folder. Root could, even without capabilities."""
    for entry in os.scandir(folder):
        if not (mode := entry.stat(follow_symlinks=False).st_mode) & stat.S_IROTH:
            yield Path(entry)
        elif stat.S_ISDIR(mode):
            yield from _not_for_everyone(Path(entry))


def _words(command: str) -> list[str]:
    """Return the programs in a command such as `ccache gcc -m64`."""
    return [word for word in command.split() if not word.startswith("-")]


def _absolute_paths(search_path: str) -> list[Path]:
    return [Path(entry) for entry in search_path.split(os.pathsep) if os.path.isabs(entry)]
