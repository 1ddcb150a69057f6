"""Reading a base's layers, and reading and writing the archives that hold images."""

import gzip
import io
import json
import os
import tarfile
import tracemalloc
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocmlock import disk, limits
from rocmlock.doctor.libraries import package_manager
from rocmlock.doctor.loader import Loader
from rocmlock.errors import Error
from rocmlock.image.archive import ArchiveWriter, ImageArchive
from rocmlock.image.base_reader import BaseReader
from rocmlock.image.contents import BaseContents
from rocmlock.image.manifest import Image, find_image
from rocmlock.project.platform import Linux
from tests.support import images
from tests.support.engines import BASE_ARCHIVE, Buildah
from tests.support.images import LIB, library, system, tar
from tests.support.registries import reader, skopeo

NAME = "localhost/written:1"


def contents_of(folder, *layers, compression="gzip"):
    base = BaseReader(folder, "it")
    for layer in layers:
        data = layer if isinstance(layer, bytes) else tar(layer)
        (folder / "layer").write_bytes(images.compress(data, compression))
        base.add_layer(folder / "layer", images.digest(data))
    return BaseContents.decode(base.contents().encode(), "it")


def read_archive(kind, path):
    """The image in an archive, and the path of each layer."""
    with closing(disk.Scratch()) as scratch:
        archive = ImageArchive(kind, path, scratch, "it")
        image = find_image(archive, archive.root(), "x86_64", "it")
        paths = [path.with_name(layer.sha256) for layer in image.layers]
        for layer, copy in zip(image.layers, paths, strict=True):
            archive.download(layer, copy, lambda count: None)
    return image, paths


def write_archive(made, path):
    config = made.blobs[json.loads(made.manifest)["config"]["digest"]]
    image = Image.parse(made.manifest, config, "it")
    with path.open("wb") as file:
        writer = ArchiveWriter(file)
        for number, layer in enumerate(image.layers):
            if number % 2:
                assert writer.add_new(layer.media_type, [made.blobs[layer.digest]]) == layer
            else:
                writer.add(layer, [made.blobs[layer.digest]])
        writer.finish(image, NAME)
    return path


@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
def test_a_base_is_read_for_its_glibc_pythons_and_libraries(tmp_path, compression):
    more = {
        "./lib/x86_64-linux-gnu/libnuma.so.1.0.0": library("libnuma.so.1", ["libc.so.6"]),
        f"/{LIB}/libnuma.so.1": "-> ../../../../../lib/x86_64-linux-gnu/libnuma.so.1.0.0",
        f"{LIB}/libhard.so": f"=> {LIB}/libc.so.6",
        f"{LIB}/libscript.so": b"GROUP ( libc.so.6 )",
        f"{LIB}/libcut.so": library("libcut.so")[:70],
        f"{LIB}/lib\udcff.so": library("libodd.so"),
        "loop": "-> loop",
        "etc/os-release": b"ID=debian",
        "opt/a/bin/python3.13t": library(),
        "opt/a/lib/python3.13t/os.py": b"",
        "opt/venv/bin/python3.12": library(),
    }
    base = contents_of(tmp_path, system("2.37"), b"", more, compression=compression)
    assert (base.platform("x86_64"), base.platform("aarch64")) == (Linux(37, "x86_64"), None)
    assert base.pythons("/usr/bin") == [("3.11", "/usr/bin/python3.11"), ("3.13t", "/opt/a/bin/python3.13t")]  # fmt: skip
    assert base.linking("/lib/x86_64-linux-gnu/libnuma.so.1").needed == {"libc.so.6": set()}
    assert base.linking(f"/{LIB}/libhard.so").soname == "libc.so.6"
    assert not any(map(base.linking, (f"/{LIB}/libscript.so", f"/{LIB}/libcut.so", "/loop/a.so")))
    assert base.read("/lib/../../etc/os-release") == b"ID=debian"


@pytest.mark.parametrize(
    ("upper", "left"),
    [
        ({"a": None, "a/b": None}, "a/b/2.so a/1.so"),
        ({"a/.wh.1.so": b""}, "a/b/2.so"),
        ({"a/.wh.b": b""}, "a/1.so"),
        ({"a/b/3.so": library(), "a/.wh..wh..opq": b""}, "a/b/3.so"),
        ({"a/1.so": library(), "a/.wh.1.so": b""}, "a/b/2.so a/1.so"),
        ({".wh.a": b"", "a/3.so": library()}, "a/3.so"),
        ({"a/1.so": b"text", "a/b": b"a file"}, ""),
        ({"a/1.so": None, "a/b": "-> /c"}, ""),
    ],
)
def test_a_layer_hides_what_lower_ones_have(tmp_path, upper, left):
    base = contents_of(tmp_path, {"a/1.so": library(), "a/b/2.so": library()}, upper)
    assert set(base.binaries) == {f"/{path}" for path in left.split()}


@pytest.mark.parametrize(
    ("layer", "why"),
    [
        ({"../escape": b""}, "leaves its folder"),
        ({"a/../../escape": None}, "leaves its folder"),
        ({"a": "=> ../../escape"}, "leaves its folder"),
        ({"a" * 2**20: b""}, "a tar header in layer 1 of it is over the limit"),
        ({"a/" * 300 + "b": b""}, "over the limit of 200 levels"),
        (tar({"a": bytes(5000)})[:2000], "no sound tar"),
        (tar({"a.so": library() + bytes(5000)})[:2000], "ends in the middle"),
        (tar({"a": b""})[:512] + b"x" * 1024, "no sound tar"),
        (b"not a tar", "no sound tar"),
    ],
    ids=range(9),
)
def test_a_bad_layer_is_refused(tmp_path, layer, why):
    with pytest.raises(Error, match=why):
        contents_of(tmp_path, layer)
    assert os.listdir(tmp_path) == ["layer"]


@pytest.mark.parametrize("limit", ["IMAGE_MEMBERS", "IMAGE_UNPACKED", "IMAGE_CONTENTS", "UNPACKED"])
def test_each_limit_of_a_base_is_checked(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, limits.Limit(3, "things"))
    with pytest.raises(Error, match="over the limit of 3 things"):
        contents_of(tmp_path, system())


@settings(max_examples=150)
@given(compression=st.sampled_from(["gzip", "zstd", None]), data=st.data())
def test_a_damaged_layer_is_an_error_or_has_its_digest(tmp_path, compression, data):
    whole = tar(system())
    packed = bytearray(images.compress(whole, compression))
    packed[data.draw(st.integers(0, min(len(packed), 4000) - 1))] ^= data.draw(st.integers(1, 255))
    (tmp_path / "damaged").write_bytes(packed[: data.draw(st.none() | st.integers(0, len(packed)))])
    base = BaseReader(tmp_path, "it")
    with suppress(Error):
        base.add_layer(tmp_path / "damaged", images.digest(whole))
        assert base.contents() == contents_of(tmp_path, whole)


@pytest.mark.slow
def test_memory_does_not_grow_with_a_layer(tmp_path):
    files = {f"usr/share/{number}": b"" for number in range(30_000)}
    data = tar(
        files | {"big": bytes(100 * 2**20), "big.so": library("big.so") + bytes(100 * 2**20)}
    )
    (tmp_path / "layer").write_bytes(images.compress(data, "gzip"))
    base, diff_id = BaseReader(tmp_path, "it"), images.digest(data)
    tracemalloc.start()
    base.add_layer(tmp_path / "layer", diff_id)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * 2**20 and base.contents().linking("/big.so").soname == "big.so"


@pytest.mark.parametrize("compression", ["zstd", None])
def test_both_kinds_of_archive_give_the_same_layers(tmp_path, compression):
    made, path = images.image(system(), {"a": b"1"}, compression=compression), tmp_path / "a.tar"
    several = images.index(images.image(architecture="arm64"), made)
    written = write_archive(made, path).read_bytes()
    for kind, data in (
        ("oci-archive", several.oci_archive()),
        ("docker-archive", gzip.compress(made.docker_archive())),
        ("oci-archive", written),
        ("docker-archive", written),
    ):
        path.write_bytes(data)
        image, layers = read_archive(kind, path)
        assert [layer.read_bytes() for layer in layers] == [made.blobs[d] for d in made.layers]
        assert kind == "docker-archive" or image.digest == made.digest


def test_a_bad_archive_is_refused(tmp_path):
    made, other = images.image(compression=None), images.image({"a": b""})
    unnamed = json.dumps({"schemaVersion": 2, "manifests": [made.descriptor, other.descriptor]})
    blobs = made.blobs | other.blobs | {each.digest: each.manifest for each in (made, other)}
    two = images.Made(f"{images.OCI}.index.v1+json", unnamed.encode(), blobs)
    for kind, data, why in (
        ("oci-archive", made.docker_archive(), "write `docker-archive:` instead"),
        ("docker-archive", tar(system()), "docker save"),
        (
            "docker-archive",
            images.image(architecture="arm64").docker_archive(),
            "it has linux/arm64",
        ),
        (
            "docker-archive",
            made.docker_archive().replace(b"import abc", b"import xyz"),
            "its digest",
        ),
        ("docker-archive", tar({"manifest.json": b'[{"Config": "c"}]', "c": "-> c"}), "lacks 'c'"),
        ("docker-archive", tar({"manifest.json": "-> ../manifest.json"}), "leaves its folder"),
        ("oci-archive", made.oci_archive()[:3000], "no sound tar"),
        ("oci-archive", two.oci_archive(), "holds 2 images"),
    ):
        (tmp_path / "a.tar").write_bytes(data)
        with pytest.raises(Error) as caught:
            read_archive(kind, tmp_path / "a.tar")
        assert why in str(vars(caught.value))


def test_a_layer_is_not_written_under_a_false_digest():
    made = images.image()
    [layer] = Image.parse(made.manifest, next(iter(made.blobs.values())), "it").layers
    with pytest.raises(Error, match="does not have its digest"):
        ArchiveWriter(io.BytesIO()).add(layer, [bytes(layer.size)])


@pytest.mark.tools
def test_a_real_debian_is_read(tmp_path):
    Buildah()
    (tmp_path / "base.tar").symlink_to(BASE_ARCHIVE)
    image, [layer] = read_archive("docker-archive", tmp_path / "base.tar")
    reading = BaseReader(tmp_path, "it")
    reading.add_layer(layer, image.diff_ids[0])
    base = reading.contents()
    assert base.platform("x86_64") == Linux(36, "x86_64")
    assert base.pythons(image.environ["PATH"]) == [("3.11", "/usr/bin/python3.11")]
    loader = Loader(base, image.environ, "x86_64")
    python = loader.open("/usr/bin/python3")
    found = {name: loader.find(name, [python]) for name in (*python.linking.needed, "libnuma.so.1")}
    assert [name for name in found if not found[name]] == ["libnuma.so.1"] and "libz.so.1" in found
    assert package_manager(base) == "apt"
    assert "GLIBCXX_3.4.30" in base.linking("/lib/x86_64-linux-gnu/libstdc++.so.6").versions
    assert b"libz.so.1" in base.read("/etc/ld.so.cache") and b"bookworm" in base.read(
        "/etc/os-release"
    )


@pytest.mark.parametrize(("compression", "as_docker"), [("gzip", True), ("zstd", False)])
def test_every_reader_takes_the_archive(user, docker, compression, as_docker):
    same = {"etc": None, "etc/twice": b"2"}
    layers = {"etc": None, "etc/gone": b"0", "one": b"1"}, same, {"etc/.wh.gone": b""}, same
    made = images.image(*layers, compression=compression, docker=as_docker)
    path = write_archive(made, user.root / "image.tar")
    docker.run(user, "load", "-i", path)
    user.write("Dockerfile", f"FROM {NAME}\n")
    docker.run(user, "build", "--network", "none", "--output", "type=tar,dest=docker.tar", ".")
    with tarfile.open(user.root / "docker.tar") as exported:
        assert exported.getnames() == ["etc", "etc/twice", "one"]
    for kind in ("oci-archive", "docker-archive"):
        skopeo(user, "copy", f"{kind}:image.tar", f"dir:{kind}")
        buildah = Buildah(user.home / kind).command
        user.sh(*buildah, "pull", f"{kind}:image.tar")
        user.sh(*buildah, "inspect", "--type", "image", NAME)
        user.sh(reader("apptainer"), "build", "--sandbox", f"{kind}.d", f"{kind}:image.tar")
        assert (user.root / f"{kind}.d/etc/twice").read_text() == "2"
        assert not (user.root / f"{kind}.d/etc/gone").exists()
