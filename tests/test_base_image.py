"""The `base-image` setting, through the commands."""

import json
import random
import re
import shutil
import tarfile
import threading
import time
import tomllib

import pytest

from tests.support import images, pythons
from tests.support.builds import tag
from tests.support.images import image, index, system
from tests.support.registries import BASIC, LOGIN, docker_login
from tests.support.sbom import Sbom
from tests.support.user import TARGET, flip_byte
from tests.support.wheels import wheel

WORK = f".rocmlock/{TARGET}"


def base(day, **options):
    """The base of one day. Those of all days share their first layer."""
    created = f"2026-01-{day:02}T00:00:00.5Z"
    return image(system(), {"day": b"%d" % day}, created=created, **options)


def locked(user, target=""):
    lock = tomllib.loads((user.lock_folder(target) / "pylock.toml").read_text())
    [asset] = lock["tool"]["rocmlock"].get("assets", [None])
    return asset


def digest_in(user, target=""):
    return "sha256:" + locked(user, target)["files"][0]["sha256"]


def fetched(user, *flags):
    """The tag and the layers of base.tar."""
    user("fetch", *flags)
    with tarfile.open(user.root / WORK / "base.tar") as tar:
        [saved] = json.load(tar.extractfile("manifest.json"))
        layers = [images.digest(tar.extractfile(name).read()) for name in saved["Layers"]]
    return saved["RepoTags"], layers


@pytest.fixture
def keys(upstream, registry):
    upstream.pypi.add(wheel("six", "1.0"))
    return {"requirements": ["six"], "base_image": registry.put("base:1", base(1))}


def test_a_base_is_locked_by_digest_and_outlives_its_registry(user, registry, nightly):
    made, registry.auth = base(1, docker=True), "token"
    registry.put("library/ubuntu:6.2-3.11", index(base(1, architecture="arm64"), made))
    user.env["ROCMLOCK_URL_MAP"] += f" https://registry-1.docker.io={registry.url}"
    user.settings(["torch"], base_image="ubuntu:{rocm}-{python}", arch=["gfx942", "gfx90a"])
    assert f"`docker login {registry.host}`" in user.fails_cleanly("lock")
    docker_login(user.home, registry.host)
    assert f"(base-image) ubuntu:6.2-3.11@{made.digest[7:19]}" in user("lock", "--dry-run").stdout
    assert not any(layer in call.path for call in registry.log for layer in made.layers)

    assert user("lock").stderr.count("reading docker.io/library/ubuntu:6.2-3.11\n") == 1
    assert digest_in(user, TARGET) == digest_in(user, "rocm6.2-gfx90a") == made.digest
    facts = locked(user, TARGET)["facts"]
    assert (facts["platform"], facts["pythons"]) == ("manylinux_2_36_x86_64", "3.11")
    assert not list((user.mirror / "incoming").glob("*.part"))
    stored = [
        p.read_bytes() for top in (user.root, user.mirror) for p in top.rglob("*") if p.is_file()
    ]
    secrets = LOGIN.split(":")[1], BASIC, *(token.split()[1] for token in registry.tokens)
    assert not any(secret.encode() in data for secret in secrets for data in stored)

    registry.log.clear()
    user("lock", "--night", "2024-11-15")
    assert fetched(user) == ([f"localhost/rocmlock-base:{made.digest[7:39]}"], made.layers)
    assert registry.log == []


@pytest.mark.slow
def test_a_base_moves_only_on_request_and_rolls_back(user, registry, keys):
    user.settings(**keys)("lock")
    first = user.lock_bytes()
    registry.log.clear()
    assert "moved" not in user("status").stdout
    user("lock", "--upgrade")
    assert {call.method for call in registry.log if "/base/" in call.path} == {"HEAD"}

    registry.put("base:1", index(base(1), base(2, architecture="arm64")))
    assert user.json("status")["targets"][0]["base_image"]["current"] == base(1).digest
    user("lock", "--upgrade")
    registry.put("base:1", base(2))
    user("lock", "-P", "six")
    assert "since --offline is set" in user("lock", "--upgrade", "--offline").stderr
    assert user.lock_bytes() == first and fetched(user)[1] == base(1).layers

    said = " ".join(user("status", "--check").stdout.split())
    assert f"base:1 has moved to {base(2).digest[:19]}" in said
    registry.log.clear()
    changes = user(*re.search("`rocmlock (.*?)`", said)[1].split()).stdout
    assert f"+ (base-image) base:1@{base(2).digest[7:19]}" in changes
    assert not any(base(1).layers[0] in call.path for call in registry.log)
    assert fetched(user)[1] == base(2).layers

    registry.manifests.clear()
    assert "has no tag `1`" in " ".join(user("status", "--check").stdout.split())
    user("rollback")
    assert user.lock_bytes() == first and fetched(user)[1] == base(1).layers
    assert "base-image" in user.settings(["six"]).fails("lock", "--check")
    user("lock")
    user("fetch")
    assert not list((user.root / WORK).glob("base.*"))


@pytest.mark.slow
def test_the_glibc_of_the_base_is_a_hard_limit(user, upstream, registry):
    def for_glibc(version, minor):
        return wheel("probe", version, tag=tag(platform=f"manylinux_2_{minor}_x86_64"))

    def on(glibc, requirement, **keys):
        reference = registry.put(f"base:{glibc}", image(system(glibc)))
        return user.settings([requirement], base_image=reference, **keys)

    upstream.pypi.add(for_glibc("1", 17), for_glibc("2", 28), for_glibc("3", 35))
    error = on("2.31", "probe==3").fails_cleanly("lock")
    assert "the base image has only glibc 2.31" in error and "glibc 2.35 or later" in error
    assert 'set platform = "manylinux_2_31_x86_64"' in on("2.31", "probe", platform="rhel9").fails_cleanly("lock")  # fmt: skip
    assert on("2.35", "probe==3").lock() == {"probe": "3"}
    assert on("2.31", "probe").lock() == {"probe": "2"}
    assert on("2.17", "probe").lock() == {"probe": "1"}
    user("lock", "--check")
    user.write(for_glibc("3", 35).filename, for_glibc("3", 35).data)
    assert "glibc 2.31" in on("2.31", f"./{for_glibc('3', 35).filename}").fails_cleanly("lock")


def test_a_bad_base_gets_one_error_and_changes_nothing(user, registry, keys):
    user.settings(**keys)("lock")
    damaged = image(system(), {"sound": b"1"}, {"damaged": b"1"})
    damaged.blobs[damaged.layers[2]] = damaged.blobs[damaged.layers[2]][::-1]
    user.write("arm.tar", base(1, architecture="arm64").docker_archive())
    for value, why, status in (
        (f"{registry.host}/base:2", "has no tag `2`", 1),
        (registry.put("a:1", index(base(1, architecture="arm64"))), "no image for linux/amd64", 1),
        (registry.put("b:1", image(system("2.37"), {"../up": b""})), "leaves its folder", 1),
        (registry.put("c:1", image({"lib/ld-musl-x86_64.so.1": b""})), "has no glibc", 1),
        (registry.put("d:1", damaged), "does not have its digest", 1),
        ("docker-archive:arm.tar", "it has linux/arm64", 1),
        ("oci-archive:absent.tar", "is not a file", 1),
        ("oci-archive:", "needs a path", 2),
        ("me:hunter2@example.invalid/a", "docker login", 2),
    ):
        error = user.settings(["six"], base_image=value).fails_cleanly("lock", status=status)
        assert why in error and "hunter2" not in error
    user.settings(["six"], base_image=registry.put("e:1", base(3)))
    assert "without --offline" in user.fails_cleanly("lock", "--offline")


@pytest.mark.slow
def test_what_a_killed_or_failed_lock_downloaded_is_kept(user, registry, keys):
    made = image(system() | {"big": random.Random(0).randbytes(5 * 10**6)})
    reference, released = registry.put("base:big", made), threading.Event()

    def hold_the_end(call):
        if call.headers.get("Range", "").endswith(f"-{len(made.blobs[made.layers[0]]) - 1}"):
            call.status = 503
            released.wait()

    registry.hook = hold_the_end
    with user.settings(["six"], base_image=reference).start("lock") as killed:
        while not list(user.mirror.glob("incoming/*.json")):
            assert killed.poll() is None
            time.sleep(0.02)
        killed.kill_all()
    released.set()
    registry.hook, registry.log = lambda call: None, []
    user.settings(["absent"], base_image=reference).fails_cleanly("lock")
    user.settings(["six"], base_image=reference)("lock")
    assert 0 < registry.moved() < 3 * 10**6 and fetched(user)[1] == made.layers


@pytest.mark.parametrize(
    "kind", ["oci-archive", pytest.param("docker-archive", marks=pytest.mark.slow)]
)
def test_a_base_from_an_archive_crosses_an_air_gap(user, new_user, keys, kind):
    def save(made):
        user.write("images/b.tar", made.oci_archive() if kind[0] == "o" else made.docker_archive())

    save(base(1, compression="zstd"))
    user.settings(["six"], base_image=f"{kind}:./images/b.tar")("lock")
    assert str(user.home) not in user.read(f"locks/{TARGET}/pylock.toml")
    user("bundle", "create", user.home / "all.tar")
    save(base(2))
    assert "has moved" in user("status").stdout
    assert "+ (base-image) b.tar@" in user("lock").stdout

    inside = new_user()
    inside("bundle", "import", user.home / "all.tar")
    inside("lock", "--offline")
    assert fetched(inside, "--offline")[1] == base(1, compression="zstd").layers


def test_a_lost_file_of_a_base_is_mended_or_explained(user, new_user, registry, keys):
    user.settings(**keys)("lock")
    first = f"layer-{base(1).layers[0][7:19]}.tar.gz"
    registry.put("base:1", base(2))
    for name in ("manifest.json", "contents-1.json", first):
        flip_byte(user.mirrored(name))
    user.mirrored("config.json").unlink()
    user("mirror", "verify", status=None)
    user("mirror", "verify")
    assert fetched(user, "--offline")[1] == base(1).layers
    (user.root / WORK / "base.tar").write_bytes(b"overwritten")
    assert "wrote" in user("fetch").stderr and "wrote" not in user("fetch").stderr

    user("mirror", "copy", user.mirror, user.home / "copy")
    registry.blobs.clear()
    shutil.rmtree(user.mirrored(first).parent)
    other = new_user().checks_out(user)
    error = other.fails("fetch", "--mirror", user.mirror)
    assert f"{first} is not in the mirror" in error and "--mirror" in error
    assert not list((other.root / WORK).glob("base.*"))
    assert fetched(other, "--mirror", user.home / "copy")[1] == base(1).layers


@pytest.mark.slow
def test_a_merge_takes_the_newer_base(user, registry, keys):
    def moves_to(day):
        return lambda: (registry.put("base:1", base(day)), user("lock", "--upgrade"))

    user.settings(**keys)("lock")
    user.merge(ours=moves_to(2), theirs=moves_to(3))
    assert f"kept base-image base:1@{base(3).digest[7:19]}" in user("lock").stderr
    assert digest_in(user) == base(3).digest


@pytest.mark.slow
def test_the_sbom_lists_the_base_beside_the_python(user, registry, keys):
    python = user.write("python.tar.gz", pythons.tiny().data).name
    user.settings(**keys, interpreter=f"./{python}")("lock")
    sbom, name = Sbom(user), f"{registry.host}/base"
    assert {"asset:base-image", "asset:interpreter"} < set(sbom.roots)
    assert sbom.components[name]["type"] == "container"
    purl = sbom.purl(name)
    assert (purl.type, purl.name, purl.version) == ("oci", "base", base(1).digest)
    assert purl.qualifiers == {"repository_url": name, "tag": "1"}
    user.write("b.tar", base(2).oci_archive())
    user.settings(["six"], base_image="oci-archive:b.tar")("lock")
    assert Sbom(user).components["oci-archive:b.tar"]["version"] == base(2).digest


def test_a_twin_inherits_no_base(user, keys):
    user.settings(**keys, arch=["gfx942", "cpu"], index="none")("lock")
    assert locked(user, TARGET) and not locked(user, "rocm6.2-cpu")


def test_init_offers_the_base_of_a_dockerfile_and_the_lines_use_it(user, keys):
    stages = f"ARG V=1\nFROM {keys['base_image'][:-1]}$V AS a\nFROM a\nRUN pip install six\n"
    user.write("Dockerfile", f"{stages}# rocmlock:begin\n# rocmlock:end\n")
    flags = "--rocm", "6.2", "--arch", "gfx942", "--python", "3.11", "--index", "none"
    said = " ".join(user("init", "--from", "Dockerfile", *flags).stdout.split())
    user.write(
        "rocmlock.toml", user.read("rocmlock.toml") + re.search('base-image = ".*?"', said)[0]
    )
    user("lock")
    assert digest_in(user) == base(1).digest
    assert "does not use the locked base" in user("dockerfile", "--update", "Dockerfile").stderr
    user.write(
        "Dockerfile", "ARG ROCMLOCK_BASE\nFROM ${ROCMLOCK_BASE}\n" + user("dockerfile").stdout
    )
    [finding] = re.findall(r"^#   (base=.*)", user.read("Dockerfile"), re.M)
    assert user.sh("sh", "-c", f"{finding}; echo $base").stdout.split() == fetched(user)[0]
    assert "locked base" not in user("dockerfile", "--update", "Dockerfile", "--check").stderr
