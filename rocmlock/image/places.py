"""Where things lie in an image."""

#: The files of the lock's folder.
LOCK = "/opt/rocmlock"
#: A locked Python, and the environment. The Dockerfile lines make one only for a locked Python.
PYTHON, VENV = f"{LOCK}/python", f"{LOCK}/venv"
#: Where `rocmlock image` puts the build tools of the project's folders.
BUILD_TOOLS = f"{LOCK}/tools"
VENV_PYTHON = f"{VENV}/bin/python"
#: PIP_BUILD_CONSTRAINT is left out: while it is set, pip refuses `--no-build-isolation`.
CONSTRAINTS = dict.fromkeys(
    ("PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"), f"{LOCK}/constraints.txt"
)


def minor_of(python: str) -> str:
    """Return a version like 3.13.1t as folders are named for it: 3.13t."""
    return ".".join(python.removesuffix("t").split(".")[:2]) + ("t" if python.endswith("t") else "")


def site_packages(python: str) -> str:
    return f"{VENV}/lib/python{minor_of(python)}/site-packages"
