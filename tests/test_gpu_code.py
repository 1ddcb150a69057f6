"""Reading archs from binaries."""

import io
import json
import random
import re
import resource
import struct
import sysconfig
import zipfile
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from rocmlock.accelerators.gpu_code.evidence import Library, verdict
from rocmlock.accelerators.gpu_code.scan import scan
from rocmlock.wheel.archive import member_chunks
from rocmlock.wheel.elf import DamagedElf, find_sections, read_needs
from tests.support.wheels import bundle, elf, elf_ends, gpu_library, wheel

KERNEL = 'extern "C" __attribute__((global)) void kernel() {}\n'
COMPRESSIONS = [None, (2, 0), (2, 1), (3, 1)]


def scanned(library):
    with zipfile.ZipFile(io.BytesIO(wheel("a", "1", files={"a/x.so": library}).data)) as archive:
        return scan(archive).libraries


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_we_agree_with_clangs_own_reader(user, clang, flags):
    archs = [f"--offload-arch={arch}" for arch in ("gfx942", "gfx90a:xnack-", "gfx1100")]
    compile_hip = ["clang++-19", "-x", "hip", "-nogpuinc", "-nogpulib", "-fPIC", *archs, *flags]
    user.write(
        "k.hip",
        'struct dim3 { unsigned x, y, z; };\nextern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);\n'
        + KERNEL,
    )
    user.sh(*compile_hip, "-c", "k.hip", "-o", "k.o")
    user.sh("ld.lld-19", "-shared", "k.o", "-o", "k.so")
    user.sh(*compile_hip, "--offload-device-only", "-c", "k.hip", "-o", "k.bundle")
    listed = user.sh("clang-offload-bundler-19", "--list", "--type=o", "--input=k.bundle").stdout
    file = wheel("k", "1", files={"k.so": (user.root / "k.so").read_bytes()})
    found = user.json("inspect", user.write(file.filename, file.data))["archs"]
    assert found == sorted(re.findall(r"gfx\w+", listed)) == ["gfx1100", "gfx90a", "gfx942"]


@given(
    st.lists(
        st.tuples(
            st.sets(st.sampled_from(["gfx90a", "gfx942", "gfx1201"]), min_size=1),
            st.sampled_from(COMPRESSIONS),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_a_library_has_the_archs_of_all_its_bundles(bundles):
    packed = [bundle(sorted(archs), compression) for archs, compression in bundles]
    [library] = scanned(elf({".hip_fatbin": b"".join(b + bytes(-len(b) % 4096) for b in packed)}))
    assert set(library.archs) == {arch for archs, _ in bundles for arch in archs}


@given(st.sampled_from(COMPRESSIONS), st.data())
def test_no_damage_to_a_library_is_fatal(compression, data):
    library = bytearray(gpu_library(compression=compression))
    for _ in range(4):
        library[data.draw(st.integers(-260, 260))] = data.draw(st.integers(0, 255))
    assert all(found.problem or found.archs or found.split for found in scanned(bytes(library)))


def test_sections_agree_with_pyelftools_on_real_libraries():
    libraries = sorted(Path(sysconfig.get_path("platlib")).glob("*/*.so"))
    assert len(libraries) > 3
    for path in libraries:
        with path.open("rb") as file:
            theirs = {s.name: (s["sh_offset"], s["sh_size"]) for s in ELFFile(file).iter_sections()}
            ours = find_sections(file, [*theirs, ".tex", ".hip_fatbin"])
        assert {name: (s.offset, s.size) for name, s in ours.items()} == theirs


@pytest.mark.slow
def test_no_damage_to_a_real_binary_is_fatal_to_reading_its_needs(tmp_path):
    sound = Path(msgspec._core.__file__).read_bytes()
    with io.BytesIO(sound) as file:
        assert "libc.so.6" in read_needs(file).libraries
        tables = find_sections(file, [".dynamic", ".gnu.version_r"]).values()
        start = ELFFile(file)["e_shoff"]
    spans = [(0, 64), (start, len(sound)), *((s.offset, s.offset + s.size) for s in tables)]
    chance = random.Random(0)
    for _ in range(200):
        damaged = bytearray(sound)
        for _ in range(4):
            damaged[chance.randrange(*chance.choice(spans))] = chance.randrange(256)
        (tmp_path / "x.so").write_bytes(damaged)
        with (tmp_path / "x.so").open("rb") as file, suppress(DamagedElf):
            read_needs(file)


def test_section_numbers_may_be_in_the_first_header():
    library = bytearray(gpu_library(["gfx942"]))
    [start] = struct.unpack_from("<Q", library, 40)
    struct.pack_into("<QI", library, start + 32, *struct.unpack_from("<HH", library, 60))
    struct.pack_into("<HH", library, 60, 0, 0xFFFF)
    assert scanned(bytes(library))[0].archs == ("gfx942",)


@given(
    st.binary(min_size=1, max_size=300),
    st.sampled_from([1, 40, 2**14]),
    st.sampled_from([zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED]),
    st.data(),
)
def test_a_member_unpacks_to_its_bytes_or_is_damaged(unit, repeats, method, data):
    def unpacked(packed):
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            return b"".join(member_chunks(archive, archive.filelist[0]))

    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("x", unit * repeats)
    packed = bytearray(buffer.getvalue())
    assert unpacked(packed) == unit * repeats
    packed[31 + data.draw(st.integers(0, archive.filelist[0].compress_size - 1))] ^= 4
    with suppress(zipfile.BadZipFile):
        assert unpacked(packed) == unit * repeats


def test_a_bundle_past_the_limit_is_unknown():
    huge = struct.pack("<4sHHQQ8x", b"CCOB", 3, 1, 64, 2**40).ljust(64, b"x")
    assert "over the limit" in scanned(elf({".hip_fatbin": huge}))[0].problem


def test_a_mention_of_gfx_is_no_evidence():
    assert scanned(elf({".rodata": b"hipv4-amdgcn-amd-amdhsa--gfx942"})) == []


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("gfx1151", "verified"),
        ("gfx950", "verified"),
        ("gfx1200", "missing"),
        ("gfx90a", "missing"),
    ],
)
def test_generic_processors(arch, expected):
    assert (
        verdict(scanned(gpu_library(["gfx11-generic", "gfx9-4-generic:xnack-"])), arch) == expected
    )


@pytest.mark.parametrize(
    ("code", "arch", "expected"),
    [
        ("gfx12-generic", "gfx1202", "unknown"),
        ("gfx14-generic", "gfx1400", "unknown"),
        ("gfx14-generic", "gfx942", "missing"),
        ("gfx12-generic", "gfx1400", "missing"),
        ("gfx11-generic", "gfx1170", "missing"),
    ],
)
def test_generic_code_or_a_gpu_that_is_newer_than_the_table(code, arch, expected):
    assert verdict(scanned(gpu_library([code])), arch) == expected


def test_an_unreadable_library_is_not_counted_as_lacking():
    libraries = [Library(path="a", archs=("gfx90a",)), Library(path="b", problem="cut short")]
    assert verdict(libraries, "gfx942") == verdict(libraries, "gfx90a") == "unknown"


def test_inspect(user, snapshot):
    files = {
        "a/one.so": gpu_library(),
        "a/two.so.1": gpu_library(["gfx942"], (3, 1)),
        "a/script.so": "INPUT(x)",
    }
    snapshot(
        "inspect",
        user(
            "inspect", user.write("a.whl", wheel("a", "1", files=files).data), "--arch", "RX 9070"
        ).stdout,
    )
    assert "is damaged" in user.fails("inspect", user.write("b.whl", "junk"))


@pytest.mark.slow
def test_memory_stays_flat_on_a_huge_library(user):
    size, one = 1500 * 2**20, bundle(["gfx942"])
    head, tail = elf_ends({".text": size, ".hip_fatbin": len(one)})
    with (
        zipfile.ZipFile(
            user.root / "big.whl", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive,
        archive.open("a.so", "w") as member,
    ):
        for chunk in (head, *[bytes(2**20)] * 1500, one, tail):
            member.write(chunk)
    done = user(
        "inspect",
        "--json",
        "big.whl",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (200 * 2**20,) * 2),
    )
    assert json.loads(done.stdout)["archs"] == ["gfx942"]
