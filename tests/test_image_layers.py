"""The bytes of `image`'s layers: they unpack to what pip installs, whatever a wheel holds."""

import csv
import gzip
import io
import random
import struct
import sys
import tarfile
import tracemalloc
import zipfile
import zlib

import pytest
from uv import find_uv_bin

from rocmlock.errors import Error
from rocmlock.image import layout
from rocmlock.image.layer_stream import Deflated, Entry, LayerStream
from rocmlock.image.wheel_files import WheelFiles
from rocmlock.wheel import binaries, elf
from rocmlock.wheel.archive import open_zip
from rocmlock.wheel.artifact import Artifact
from tests.support import images, tools
from tests.support.user import BIN
from tests.support.wheels import File, wheel

SITE = "lib/python3.11/site-packages"


def repacked(file, choose=lambda name: (zipfile.ZIP_DEFLATED, 0o100644)):
    """The same wheel, with each member's method and mode chosen by its name."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(file.data)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            member = zipfile.ZipInfo(name)
            member.compress_type, mode = choose(name)
            member.external_attr = mode << 16
            new.writestr(member, old.read(name))
    return File(file.project, file.filename, buffer.getvalue(), file.metadata)


def any_wheel(rng, name):
    words = ["a", "é", "数据", "with space", "x" * 70, "y" * 120, 'com,ma"', "-", "=", "#"]
    tops = [
        name,
        "shared",
        *(f"{name}-1.data/{key}/{name}" for key in ("purelib", "platlib", "data")),
    ]
    files = {"shared/__init__.py": name, "shared/same.py": "", f"{name}-1.data/headers/h.h": name}
    for number in range(rng.randrange(1, 15)):
        path = "/".join(
            [rng.choice(tops), *rng.choices(words, k=rng.randrange(3)), f"{number}.txt"]
        )
        size = rng.choice([0, 1, 511, 512, 513, 65_535, 65_536, 70_000])
        files[path] = rng.choice([rng.randbytes(size), bytes(size)])
    for number, start in enumerate(
        rng.sample(["#!python\n", "#!pythonw -u\r\n", "#!/bin/sh\n", "\x7fELF", ""], 3)
    ):
        files[f"{name}-1.data/scripts/{name}{number}"] = f"{start}body\n"
    files[f"{name}-1.dist-info/entry_points.txt"] = (
        f"[console_scripts]\n{name} = {name}.cli:App.main [x]\n[gui_scripts]\n{name}-gui={name}:gui\n"
        "[other]\ntwice = a:b\ntwice = a:c\n"
    )
    methods = [zipfile.ZIP_DEFLATED] * 3 + [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2]
    modes = [0o100644, 0o100755, 0o100600, 0o104711, 0o755, 0]
    return repacked(
        wheel(name, "1", files=files), lambda _: (rng.choice(methods), rng.choice(modes))
    )


def installed_both_ways(user, names):
    """Return the venv of an image with these packages, and one that pip has filled from its lock."""
    user.write("base.tar", images.image().oci_archive())
    user.settings(names, index="none", base_image="oci-archive:base.tar")("lock")
    user("image", "--output", "image.tar", "--no-compile-bytecode")
    images.unpack_image(user, user.root / "image.tar", user.home / "root")

    user.sh("uv", "venv", "--python", sys.executable, user.home / "v")
    options = (
        "--no-index",
        "--no-deps",
        "--no-compile",
        "--find-links",
        user("fetch").stdout.strip(),
    )
    listing = user.lock_folder() / "requirements.txt"
    user.sh(
        BIN / "pip", "--python", user.home / "v", "install", *options, "-r", listing, umask=0o22
    )
    return user.home / "root/opt/rocmlock/venv", user.home / "v"


@pytest.mark.pypi
def test_an_images_files_are_pips_on_real_wheels(user):
    """They have bundled libraries, a program, headers, data, a .pth file and a namespace."""
    user.env |= tools.real_index()
    names = "numpy ninja greenlet sympy ipykernel setuptools protobuf googleapis-common-protos"
    assert images.differences_from_pip(*installed_both_ways(user, names.split())) == []


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_an_images_files_are_those_that_pip_installs(user, upstream, seed):
    rng, names = random.Random(seed), [f"p{number}" for number in range(12)]
    upstream.pypi.add(*(any_wheel(rng, name) for name in names))
    venv, pips = installed_both_ways(user, names)
    assert images.differences_from_pip(venv, pips) == []
    for name in names:
        ours, theirs = (
            {
                row[0]
                for row in csv.reader(
                    (root / SITE / f"{name}-1.dist-info/RECORD").read_text().splitlines()
                )
            }
            for root in (venv, pips)
        )
        # pip keeps the rows of a wheel's RECORD that name no file.
        assert ours == {path for path in theirs if (venv / SITE / path).is_file()}


def layer_of(tmp_path, file, part=0, parts=1):
    (path := tmp_path / file.filename).write_bytes(file.data)
    with open_zip(path, file.filename) as archive:
        entries = WheelFiles(archive, Artifact.built(path, file.project), "3.11").entries(
            part, parts, ()
        )
        return b"".join(LayerStream(entries, is_checked=True))


def with_listed(file, **fields):
    """The wheel with another CRC or size for its first member, in both of its headers."""
    data = bytearray(file.data)
    for start in (14, data.index(b"PK\1\2") + 16):
        for name, value in fields.items():
            struct.pack_into("<I", data, start + 4 * ["crc", "packed", "size"].index(name), value)
    return File(file.project, file.filename, bytes(data))


BOMB = repacked(wheel("a", "1", files={"a.bin": bytes(50_000_000)}))
SOUND = repacked(wheel("a", "1", files={"a.py": "x = 1\n" * 99}))
PACKED = zipfile.ZipFile(io.BytesIO(SOUND.data)).filelist[0].compress_size


@pytest.mark.parametrize(
    "file",
    [
        with_listed(SOUND, crc=1),
        with_listed(SOUND, size=595),
        with_listed(SOUND, packed=PACKED - 1),
        with_listed(SOUND, packed=PACKED + 1),
        with_listed(SOUND, packed=2**31),
        with_listed(BOMB, size=10),
        with_listed(wheel("a", "1"), size=999),
        File("a", SOUND.filename, SOUND.data[:34] + b"\xff" * 4 + SOUND.data[38:]),
        *(
            wheel("a", "1", files={name: "", "b/c": ""})
            for name in (
                "../x",
                "/etc/x",
                "a/.wh.b",
                ".wh..wh..opq",
                "a-1.data/data/../x",
                "a-1.data/x/y",
                "b",
            )
        ),
        wheel("a", "1", files={"a-1.dist-info/entry_points.txt": "[gui_scripts]\nx/../../y = a:b"}),
    ],
    ids=lambda file: file.sha256[:6],
)
def test_a_wheel_that_is_not_what_it_lists_is_refused_in_flat_memory(tmp_path, file):
    assert layer_of(tmp_path, SOUND)
    tracemalloc.start()
    try:
        with pytest.raises(Error, match="is damaged"):
            layer_of(tmp_path, file)
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_the_parts_of_a_wheel_hold_each_file_once(tmp_path):
    files = {f"a/{number}": random.Random(number).randbytes(1000) for number in range(30)}

    def names(*part):
        layer = layer_of(tmp_path, repacked(wheel("a", "1", files=files)), *part)
        with tarfile.open(fileobj=io.BytesIO(layer)) as tar:
            return [member.name for member in tar if member.isfile()]

    parts = [names(part, 3) for part in range(3)]
    assert all(len(part) >= 9 for part in parts)
    assert [name for part in parts for name in part] == names()


def test_headers_of_any_name_and_padding_of_any_length_can_be_read():
    entries = [
        Entry.of(f"/opt/{'é' * (size % 2)}{'n' * size}", b"x" * size) for size in range(1, 1030)
    ]
    entries.append(Entry("/opt/link", link="t" * 200))
    with tarfile.open(fileobj=io.BytesIO(b"".join(LayerStream(entries, is_checked=False)))) as tar:
        found = [(f"/{member.name}", member.size, member.linkname or None) for member in tar]
    assert found == [(entry.path, entry.size, entry.link) for entry in entries]

    huge = Entry("/opt/huge", 2**34, Deflated("", 0, [zlib.compress(b"", wbits=-15)]))
    start = gzip.GzipFile(fileobj=io.BytesIO(next(iter(LayerStream([huge], is_checked=False)))))
    assert tarfile.TarFile(fileobj=io.BytesIO(start.read1(1536))).firstmember.size == 2**34


def test_a_large_lock_stays_near_twenty_layers_and_a_night_moves_only_its_own():
    def artifact(name, size, night=0):
        facts = {"version": "1", "filename": f"{name}.whl", "source": "pypi"}
        return Artifact(
            name=name, sha256=f"{zlib.crc32(name.encode()) + night:064x}", size=size, **facts
        )

    def recipes(night):
        rest = [artifact(f"p{number}", 10**8 // number) for number in range(1, 220)]
        stack = [artifact("torch", 4 * 10**9, night), artifact("torchvision", 10**6, night)]
        lost = dict.fromkeys([*rest, *stack], ())
        found = layout.wheel_recipes({"torch": stack, "rest": rest}, lost, with_bytecode=True)
        return {recipe.key("3.12", ""): recipe.label for recipe in found}

    old, new = recipes(0), recipes(1)
    assert len(new) == 17
    assert [label for key, label in new.items() if key not in old] == [
        *(f"torch 1, part {part} of 3" for part in (1, 2, 3)),
        "torchvision 1",
        "bytecode of torch and 1 more",
    ]


def test_a_librarys_links_are_read_from_its_wheel(tmp_path, monkeypatch):
    monkeypatch.setattr(binaries, "_TAIL", 1000)
    with open(find_uv_bin(), "rb") as file:
        expected = elf.read_linking(file)
        assert elf.dynamic_segment(file) and "libc.so.6" in expected.needed
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(find_uv_bin(), "a.so")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        tracemalloc.start()
        with binaries.open_binary(archive, archive.filelist[0]) as file:
            assert elf.read_linking(file) == expected
            while_open = tracemalloc.get_traced_memory()[0]
        afterwards = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert afterwards < while_open - 1_000_000
