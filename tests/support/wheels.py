"""Small wheels, sdists and GPU libraries for the stand-in indexes."""

import base64
import gzip
import hashlib
import io
import random
import struct
import tarfile
import zipfile
import zlib
from dataclasses import dataclass

import zstandard

ARCHS = ("gfx90a", "gfx942", "gfx950", "gfx1100")


@dataclass
class File:
    project: str
    filename: str
    data: bytes
    metadata: bytes = b""

    @property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()


def core_metadata(name, version, requires=(), extras=(), python=None):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] * bool(python)
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    return ("\n".join(lines) + "\n").encode()


def wheel(
    name,
    version,
    requires=(),
    *,
    tag="py3-none-any",
    files=None,
    extras=(),
    python=None,
    padding=0,
    mark="",
):
    """`mark` gives the same name other bytes, and shows as the module's MARK."""
    stem = name.replace("-", "_")
    info = f"{stem}-{version}.dist-info"
    if files is None:
        files = {f"{stem}/__init__.py": f"__version__ = {version!r}\nMARK = {mark!r}\n"}
    members = {path: d.encode() if isinstance(d, str) else d for path, d in files.items()}
    if padding:
        members[f"{stem}/padding.bin"] = random.Random(f"{name}{version}{mark}").randbytes(padding)
    metadata = members[f"{info}/METADATA"] = core_metadata(name, version, requires, extras, python)
    members[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode()
    record = "".join(f"{path},{record_hash(d)},{len(d)}\n" for path, d in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in members.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return File(name, f"{stem}-{version}-{tag}.whl", buffer.getvalue(), metadata)


def same_crc(data):
    """Other bytes of the same length and CRC: adding the CRC's own polynomial changes nothing."""
    polynomial = b"\x41\x06\x71\xdb\x01"
    return bytes(a ^ b for a, b in zip(data[:5], polynomial, strict=True)) + data[5:]


def record_hash(data):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def sdist(name, version, files):
    stem = f"{name.replace('-', '_')}-{version}"
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, text in {"PKG-INFO": core_metadata(name, version).decode(), **files}.items():
            member = tarfile.TarInfo(f"{stem}/{path}")
            member.size, member.mtime = len(text.encode()), 1700000000
            archive.addfile(member, io.BytesIO(text.encode()))
    return File(name, f"{stem}.tar.gz", gzip.compress(buffer.getvalue(), mtime=0))


def bundle(archs, compression=None):
    """A clang offload bundle. `compression` is a CCOB (version, method)."""
    ids = [
        b"host-x86_64-unknown-linux--",
        *(f"hipv4-amdgcn-amd-amdhsa--{a}".encode() for a in archs),
    ]
    table = b"".join(
        struct.pack("<QQQ", 4096, 8 * (i > 0), len(id)) + id for i, id in enumerate(ids)
    )
    plain = (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)) + table).ljust(4104, b"\1")
    if not compression:
        return plain
    version, method = compression
    data = zstandard.compress(plain) if method else zlib.compress(plain)
    layout = "<4sHHII8x" if version == 2 else "<4sHHQQ8x"
    total = struct.calcsize(layout) + len(data)
    return struct.pack(layout, b"CCOB", version, method, total, len(plain)) + data


def elf_ends(sizes):
    """The bytes before and after the contents of sections, given as {name: size}."""
    names = b"\0" + b"".join(name.encode() + b"\0" for name in (*sizes, ".shstrtab"))
    headers, offset = bytes(64), 64
    for name, size in {**sizes, ".shstrtab": len(names)}.items():
        kind = 3 if name == ".shstrtab" else 1
        at = names.index(name.encode())
        headers += struct.pack("<IIQQQQIIQQ", at, kind, 0, 0, offset, size, 0, 0, 1, 0)
        offset += size
    fields = 3, 62, 1, 0, 0, offset, 0, 64, 56, 0, 64, len(sizes) + 2, len(sizes) + 1
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
        "<HHIQQQIHHHHHH", *fields
    ), names + headers


def elf(sections):
    head, tail = elf_ends({name: len(data) for name, data in sections.items()})
    return head + b"".join(sections.values()) + tail


def gpu_library(archs=ARCHS, compression=None):
    return elf({".hip_fatbin": bundle(archs, compression)})


def cuda_library():
    return elf({".nv_fatbin": bytes(64)})


def split_library():
    return elf({".hip_fatbin": bytes(64), ".rocm_kpack_ref": b"../.kpack"})
