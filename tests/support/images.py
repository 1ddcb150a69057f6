"""Small container images, made without rocmlock's own code."""

import gzip
import hashlib
import io
import json
import re
import struct
import tarfile
from dataclasses import dataclass

import zstandard

OCI, DOCKER = "application/vnd.oci.image", "application/vnd.docker"
LIB = "usr/lib/x86_64-linux-gnu"
_MACHINES = {"amd64": 62, "arm64": 183}


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def library(soname=None, needs=(), text=b"", architecture="amd64"):
    """An ELF file with only what the linker reads in it, and `text`."""
    strings, tags = b"\0.dynstr\0.dynamic\0", b""
    for tag, name in [(1, name) for name in needs] + [(14, soname)] * bool(soname):
        tags += struct.pack("<qQ", tag, len(strings))
        strings += name.encode() + b"\0"
    strings, tags = strings + text, tags + bytes(16)
    sections = bytes(64) + struct.pack("<IIQQQQIIQQ", 1, 3, 0, 0, 64, len(strings), 0, 0, 1, 0)
    sections += struct.pack("<IIQQQQIIQQ", 9, 6, 0, 0, 64 + len(strings), len(tags), 1, 0, 1, 16)
    table = 64 + len(strings) + len(tags)
    fields = 3, _MACHINES[architecture], 1, 0, 0, table, 0, 64, 0, 0, 64, 3, 1
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HHIQQQIHHHHHH", *fields)
    return header + strings + tags + sections


def system(glibc="2.36", python="3.11", architecture="amd64"):
    """The files of a Debian with a merged /usr, for `tar`."""
    lib = LIB if architecture == "amd64" else "usr/lib/aarch64-linux-gnu"
    banner = f"GNU C Library stable release version {glibc}.".encode()
    files = {
        "lib": "-> usr/lib",
        f"{lib}/libc.so.6": library("libc.so.6", (), banner, architecture),
    }
    if python:
        files[f"usr/bin/python{python}"] = library(None, ["libc.so.6"], b"", architecture)
        files["usr/bin/python3"] = f"-> python{python}"
        files[f"usr/lib/python{python}/os.py"] = b"import abc"
    return files


def tar(files):
    """A value is a file's bytes, "-> TARGET" or "=> TARGET" for a soft or hard link, or None for a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, value in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(value, bytes):
                member.size = len(value)
            elif value is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            else:
                member.type = tarfile.SYMTYPE if value[0] == "-" else tarfile.LNKTYPE
                member.linkname = value[3:]
            archive.addfile(member, io.BytesIO(value) if member.size else None)
    return buffer.getvalue()


def compress(data, compression):
    """In two frames, as tools that let a layer be read in parts write it."""
    if not compression:
        return data
    pack = zstandard.compress if compression == "zstd" else lambda d: gzip.compress(d, 1, mtime=0)
    return pack(data[:700]) + pack(data[700:])


@dataclass
class Made:
    """An image or an index, with every blob and manifest that it leads to."""

    media_type: str
    manifest: bytes
    blobs: dict
    platform: dict | None = None

    @property
    def digest(self):
        return digest(self.manifest)

    @property
    def layers(self):
        return [layer["digest"] for layer in json.loads(self.manifest)["layers"]]

    @property
    def descriptor(self):
        return _descriptor(self.media_type, self.manifest)

    def oci_archive(self):
        index = {"schemaVersion": 2, "manifests": [self.descriptor]}
        blobs = self.blobs | {self.digest: self.manifest}
        files = {f"blobs/sha256/{name[7:]}": data for name, data in blobs.items()}
        layout = b'{"imageLayoutVersion": "1.0.0"}'
        return tar(files | {"oci-layout": layout, "index.json": json.dumps(index).encode()})

    def docker_archive(self):
        """As `docker save` wrote it before version 25, with a link to each layer."""
        config = json.loads(self.manifest)["config"]["digest"]
        files = {f"{name[7:]}.blob": data for name, data in self.blobs.items()}
        links = {f"{n}/layer.tar": f"-> ../{name[7:]}.blob" for n, name in enumerate(self.layers)}
        saved = {"Config": f"{config[7:]}.blob", "RepoTags": None, "Layers": list(links)}
        return tar(files | links | {"manifest.json": json.dumps([saved]).encode()})


def _descriptor(media_type, data):
    return {"mediaType": media_type, "digest": digest(data), "size": len(data)}


def image(*layers, architecture="amd64", compression="gzip", docker=False, **config_keys):
    """Each layer is a tar, or the files for one."""
    tars = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers or [system()]]
    packed = [compress(data, compression) for data in tars]
    platform = {"os": "linux", "architecture": architecture}
    config = platform | {
        "rootfs": {"type": "layers", "diff_ids": list(map(digest, tars))},
        "config": {"Env": ["PATH=/usr/local/bin:/usr/bin"]},
    }
    config = json.dumps(config | config_keys).encode()
    if docker:
        own = f"{DOCKER}.distribution.manifest.v2+json"
        of_config, of_layer = (
            f"{DOCKER}.container.image.v1+json",
            f"{DOCKER}.image.rootfs.diff.tar.",
        )
    else:
        own = f"{OCI}.manifest.v1+json"
        of_config, of_layer = f"{OCI}.config.v1+json", f"{OCI}.layer.v1.tar+"
    of_layer = of_layer + compression if compression else of_layer[:-1]
    manifest = {
        "schemaVersion": 2,
        "mediaType": own,
        "config": _descriptor(of_config, config),
        "layers": [_descriptor(of_layer, data) for data in packed],
    }
    blobs = {digest(data): data for data in (config, *packed)}
    return Made(own, json.dumps(manifest, indent=1).encode(), blobs, platform)


def index(*images, docker=False):
    own = f"{DOCKER}.distribution.manifest.list.v2+json" if docker else f"{OCI}.index.v1+json"
    entries = [each.descriptor | {"platform": each.platform} for each in images]
    blobs = {each.digest: each.manifest for each in images}
    for each in images:
        blobs |= each.blobs
    manifest = {"schemaVersion": 2, "mediaType": own, "manifests": entries}
    return Made(own, json.dumps(manifest).encode(), blobs)


def saved_image(path):
    """The configuration of the image in an archive, and its layers' bytes."""
    with tarfile.open(path) as archive:
        [saved] = json.load(archive.extractfile("manifest.json"))
        layers = [archive.extractfile(name).read() for name in saved["Layers"]]
        return json.load(archive.extractfile(saved["Config"])), layers


def unpack_image(user, path, folder):
    """Unpack an archive's layers with GNU tar, after checking each against its diff_id."""
    config, layers = saved_image(path)
    folder.mkdir()
    for layer, diff_id in zip(layers, config["rootfs"]["diff_ids"], strict=True):
        plain = layer
        if layer.startswith(b"\x1f\x8b"):
            with gzip.open(io.BytesIO(layer)) as stream:  # `decompress` is quadratic in the members
                plain = stream.read()
        assert digest(plain) == diff_id
        user.sh("tar", "-xpf", user.write("../layer.tar", plain), "-C", folder)
    return config


def tree(folder):
    """Each file's mode and hash, and each link's target."""
    found = {}
    for path in folder.rglob("*"):
        if path.is_symlink():
            found[str(path.relative_to(folder))] = str(path.readlink())
        elif path.is_file():
            found[str(path.relative_to(folder))] = path.stat().st_mode, digest(path.read_bytes())
    return found


def differences_from_pip(venv, pips):
    """The files in which an image's venv differs from one that pip has filled.

    Left out are the installers' records and the venv's own files. Two installers word a script in
    two ways, so only the mode of one that calls an entry point counts.
    """
    own = re.compile(
        r".*\.dist-info/(RECORD|INSTALLER|REQUESTED)|pyvenv\.cfg|lib64|\.\w+|CACHEDIR\.TAG|rocmlock-run/pip"
        r"|bin/(python|pip|(de)?activate|pydoc)[\w.]*|.*/(_virtualenv\.p\w+|rocmlock-pip\.pth)|.*\.pyc"
    )

    def files(root, python):
        found = {name: facts for name, facts in tree(root).items() if not own.fullmatch(name)}
        for name in filter(re.compile("bin/").match, found):
            text = (root / name).read_bytes()
            is_generated = re.search(rb"\n +sys\.argv\[0\] = .*\n +sys\.exit\(", text[:1000])
            found[name] = (
                found[name][0],
                is_generated is not None or text.replace(python, b"python"),
            )
        return found

    ours = files(venv, b"/opt/rocmlock/venv/bin/python")
    theirs = files(pips, bytes(pips / "bin/python"))
    assert len(theirs) > 10
    return sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
