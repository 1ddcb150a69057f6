"""Compiling modules with the image's own Python, so that no machine has a say in the result."""

import io
import marshal
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rocmlock.errors import Error
from rocmlock.limits import MIB

#: Each such batch gets a new process. What `marshal` writes depends on what a process did before.
_BATCH_FILES, _BATCH_BYTES = 300, 4 * MIB
#: A larger module is data. It is left to be compiled when it is imported.
LARGEST_MODULE = 8 * MIB
#: Its bytecode is checked against the source's hash (PEP 552), and so holds no time. As in pip, a
#: module that does not compile is no fault. Each result follows a line with four numbers.
_SCRIPT = r"""
import importlib.util as util, marshal, sys, zlib
for number, (path, source) in enumerate(marshal.loads(sys.stdin.buffer.read())):
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, LookupError):
        continue
    data = util.MAGIC_NUMBER + b"\3\0\0\0" + util.source_hash(source) + marshal.dumps(code)
    packer = zlib.compressobj(1, wbits=-15)
    packed = packer.compress(data) + packer.flush()
    sys.stdout.buffer.write(b"%d %d %d %d\n" % (number, len(data), zlib.crc32(data), len(packed)))
    sys.stdout.buffer.write(packed)
"""
#: Every Python reads this version of `marshal`.
_PIPE_VERSION = 2


class Compiled(NamedTuple):
    """A module's bytecode."""

    source: str
    size: int
    crc: int
    deflated: bytes

    def path(self, python: str) -> str:
        """Return where a Python like 3.13t looks for it."""
        folder, _, name = self.source.removesuffix(".py").rpartition("/")
        return f"{folder}/__pycache__/{name}.cpython-3{python.split('.')[1].rstrip('t')}.pyc"


class Runner:
    """A Python of an image, and how this machine starts it. Threads may share it."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        self._command = [*command, "-B", "-S", "-X", "utf8", "-W", "ignore"]
        self._environ = {**environ, "PYTHONHASHSEED": "0"}
        self._processors = threading.Semaphore(os.cpu_count() or 1)

    def version(self) -> str:
        """Return its version, like 3.13.1."""
        return self._run("import sys; print(*sys.version_info[:3], sep='.')", b"").decode().strip()

    def compile(self, sources: Sequence[tuple[str, bytes]]) -> list[Compiled]:
        """Compile one batch of modules, each given by its path in the image and its text."""
        output = io.BytesIO(self._run(_SCRIPT, marshal.dumps(list(sources), _PIPE_VERSION)))
        results = []
        for line in output:
            number, size, crc, length = map(int, line.split())
            results.append(Compiled(sources[number][0], size, crc, output.read(length)))
        return results

    def _run(self, script: str, data: bytes) -> bytes:
        command = [*self._command, "-c", script]
        try:
            with self._processors:
                done = subprocess.run(
                    command, input=data, capture_output=True, env=self._environ, cwd="/"
                )
        except OSError as failure:
            raise CannotRun(str(failure.strerror)) from None
        if done.returncode:
            log = done.stderr.decode(errors="replace").splitlines()[-5:]
            raise CannotRun(*log or [f"it ended with status {done.returncode}"])
        return done.stdout


class CannotRun(Error):
    def __init__(self, *facts: str) -> None:
        cause = "the image's Python, which compiles its bytecode, does not run on this machine"
        hint = "use a machine like the image's, or give --no-compile-bytecode"
        super().__init__(cause, *facts, hint=hint)


def batches(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """Split modules, given by path with their sizes, in the same way on every machine."""
    batch: list[str] = []
    total = 0
    for path in sorted(path for path, size in sizes.items() if size <= LARGEST_MODULE):
        batch.append(path)
        if (total := total + sizes[path]) >= _BATCH_BYTES or len(batch) == _BATCH_FILES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
