"""Shared mirrors, and looking after them."""

import json
import os
import shutil
import signal
from contextlib import contextmanager

import httpx
import pytest
from uv import find_uv_bin

from tests.support.builds import fat, slim
from tests.support.user import finish, flip_byte

SHOW = "RUN python3 -c \"import torch; print('got', torch.__version__)\""


def on_s3(user, bucket, env):
    user.env |= env | {"ROCMLOCK_MIRROR": f"s3://{bucket}/rocm"}
    return user


@contextmanager
def serving(user):
    with user.start("mirror", "serve", "--port", "0") as process:
        yield process.stdout.readline().strip()
        process.send_signal(signal.SIGINT)
        assert finish(process) == 0


def nights_in(mirror):
    return sorted(path.name[19:23] for path in mirror.glob("files/*/torch-*"))


def test_machine_b_builds_with_read_only_keys_after_upstream_dies(
    new_user, nightly, upstream, minio, buildah
):
    bucket = minio.bucket()
    a = on_s3(new_user().settings(), bucket, minio.env)
    a("lock")
    # Without ListBucket, S3 answers 403 for a key that is not there.
    b = on_s3(new_user().checks_out(a), bucket, minio.keys_that_may("s3:GetObject"))
    upstream.log.clear()
    upstream.hook = lambda request: setattr(request, "status", 403)
    b("lock")
    assert "got 2.6.0.dev20241122+rocm6.2" in b.build(after=SHOW)
    assert upstream.log == []
    shutil.rmtree(b.root / ".rocmlock")
    assert "fetch" not in b("fetch").stderr


@pytest.mark.parametrize("kind", ["s3", "http", "folder"])
def test_a_read_only_mirror(user, new_user, upstream, minio, root, kind):
    fat(upstream, ["20241113", "20241114"], padding=100_000)
    bucket, reader = minio.bucket(), new_user()
    if kind != "folder":
        on_s3(user, bucket, minio.env)
        on_s3(reader, bucket, minio.keys_that_may("s3:GetObject", "s3:ListBucket"))
    user.settings()("lock", "--night", "20241113")
    if kind == "http":
        minio.make_public(bucket)
        reader.env["ROCMLOCK_MIRROR"] = f"{minio.url}/{bucket}/rocm"
    if kind == "folder":
        reader.env["ROCMLOCK_MIRROR"] = str(user.mirror)
        reader.prefix = [
            "unshare",
            "-m",
            "sh",
            "-c",
            'mount -o bind,ro "$0" "$0" && exec "$@"',
            user.mirror,
        ]
    upstream.log.clear()
    assert "is read-only" in reader.checks_out(user).fails("lock", "--night", "latest")
    assert upstream.downloaded() == []
    reader("fetch")
    assert upstream.downloaded() == []

    user("lock", "--night", "latest", "--mirror", "elsewhere")
    reader.checks_out(user)("fetch")
    assert len(list(reader.root.glob(".rocmlock/*/wheels/*1114*"))) == 2


def test_aws_answers_403_for_a_missing_key_without_list_bucket(user, new_user, nightly, upstream):
    """MinIO does not, so the stand-in plays the bucket."""
    user.settings()("lock")
    user.mirrored("numpy*").unlink()
    for path in filter(os.path.isfile, user.mirror.rglob("*")):
        upstream.put(f"/bucket.test/rocm/{path.relative_to(user.mirror)}", path)
    reader = on_s3(new_user().checks_out(user), "bucket.test", {"AWS_ENDPOINT_URL": upstream.url})
    assert reader.json("status", "--offline")["targets"][0]["unmirrored"] == ["numpy"]
    stderr = reader("fetch").stderr
    assert "fetched 5 files" in stderr and "downloaded 1 file " in stderr
    assert "is denied" in reader.fails("status", "--mirror", "s3://bucket.test/other")


@pytest.mark.slow
def test_nothing_is_uploaded_twice_and_the_cache_keeps_its_limit(user, new_user, upstream, minio):
    fat(upstream, ["20241113"], padding=100_000)
    bucket = minio.bucket()
    assert "uploaded" in on_s3(user.settings(), bucket, minio.env)("lock").stderr
    other = on_s3(new_user().settings(), bucket, minio.env | {"ROCMLOCK_CACHE_SIZE": "150kB"})
    upstream.log.clear()
    assert "upload" not in other("lock").stderr and upstream.downloaded() == []
    other("fetch")
    assert (
        0 < sum(p.stat().st_size for p in other.home.glob(".cache/rocmlock/files/*/*")) <= 150_000
    )
    assert other.python("import torchvision; print('whole')") == "whole"


def test_s3_errors_name_their_cause(user, minio):
    on_s3(user.settings(), minio.bucket(), minio.env)
    assert "SignatureDoesNotMatch" in user.fails("lock", env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "NoSuchBucket" in user.fails("lock", "--mirror", "s3://no-such-bucket")
    del user.env["AWS_ACCESS_KEY_ID"], user.env["AWS_SECRET_ACCESS_KEY"]
    assert "AWS_PROFILE" in user.fails("lock")


def test_pip_alone_installs_from_a_public_bucket(user, nightly, minio, buildah):
    bucket = minio.bucket()
    on_s3(user.settings(), bucket, minio.env)("lock")
    minio.make_public(bucket)
    lines = user("dockerfile", "--mirror-url", "https://mirror.invalid").stdout
    assert "--mount" not in lines
    for name, data in user.lock_bytes().items():
        user.write(name, data.replace(b"\n", b"\r\n"))
    options = ["--build-arg", f"ROCMLOCK_MIRROR_URL={minio.url}/{bucket}/rocm/"]
    assert "got 2.6.0.dev20241122" in user.build(
        after=SHOW, lines=lines, options=options, network=True
    )


def test_uv_installs_through_serve_from_a_private_bucket(user, nightly, minio, buildah):
    on_s3(user.settings(), minio.bucket(), minio.env)("lock")
    shutil.copy(find_uv_bin(), user.root / "uv")
    with (user.lock_folder() / "pylock.toml").open("a") as pylock:
        pylock.write("\n")  # as a formatter might
    with serving(user) as url:
        lines = user("dockerfile", "--mirror-url", url, "--installer", "uv").stdout
        log = user.build("COPY uv /usr/local/bin/", SHOW, lines, options=[], network=True)
    assert "got 2.6.0.dev20241122" in log


def test_a_netrc_secret_stays_out_of_the_image(user, nightly, upstream, buildah):
    user.settings()("lock")
    for path in filter(os.path.isfile, user.mirror.rglob("*")):
        upstream.put(f"/m.test/{path.relative_to(user.mirror)}", path)
    upstream.hook = lambda r: "Authorization" not in r.headers and setattr(r, "status", 401)
    (user.home / "secret").write_text("machine 127.0.0.1 login me password hunter2")
    lines = user("dockerfile", "--mirror-url", f"{upstream.url}/m.test", "--netrc").stdout
    after = f"{SHOW}\nUSER 0\nRUN ! grep -rs hunter[2] /run /root /opt/rocmlock /etc /tmp"
    options = ["--secret", f"id=netrc,src={user.home}/secret"]
    before = "RUN chown -R 1000 /opt/venv\nUSER 1000"
    assert "got 2.6.0" in user.build(before, after, lines, options, network=True)


@pytest.mark.slow
def test_serve(user, new_user, nightly):
    user.settings()("lock")
    (user.mirror / "private.txt").write_text("x")
    with serving(user) as url, httpx.Client(base_url=url, trust_env=False) as web:
        assert url.startswith("http://127.0.0.1:")
        user.sh(
            "pip", "download", "-d", "got", "--index-url", f"{url}simple/", "torchvision", "--pre"
        )
        assert len(list((user.root / "got").iterdir())) == 5
        path = user.mirrored("numpy*")
        key = str(path.relative_to(user.mirror))
        assert web.get(key, headers={"Range": "bytes=-7"}).content == path.read_bytes()[-7:]
        assert web.get(key, headers={"Range": "bytes=99999-"}).status_code == 416
        assert web.put(key).status_code == 501
        for hidden in (
            "private.txt",
            "files/%2e%2e/private.txt",
            "leases/",
            "files/%2e%2e/%2e%2e/",
        ):
            assert web.get(hidden).status_code == 404
        assert new_user().settings().lock("--offline", "--mirror", user.mirror) == user.pins()
        assert "1 lock" in user("mirror", "copy", url, "copy").stdout
    assert user.json("mirror", "list", "--mirror", "copy") == user.json("mirror", "list")


@pytest.mark.slow
def test_copy_between_folder_and_s3(user, upstream, minio):
    slim(upstream, ["20260901"])
    user.settings(rocm="7.14")("lock")
    user("mirror", "pin", "--note", "v1")
    user.env |= minio.env
    bucket = f"s3://{minio.bucket()}"
    user("mirror", "copy", user.mirror, bucket)
    assert "copied 0 files" in user("mirror", "copy", user.mirror, bucket).stdout
    user("mirror", "copy", bucket, "back")

    def contents(folder):
        return {
            p.relative_to(folder): p.read_bytes()
            for p in folder.rglob("*")
            if p.is_file() and p.suffix != ".lock"
        }

    assert contents(user.root / "back") == contents(user.mirror)
    flip_byte(user.mirrored("torch-*"))
    assert "is damaged" in user.fails("mirror", "copy", user.mirror, "third")


def test_a_flipped_byte_is_caught_never_installed_and_repaired(user, nightly):
    user.settings()("lock")
    user("mirror", "copy", user.mirror, "spare")
    good = nightly.file("^torch-.*1122")
    flip_byte(user.mirrored("torch-*"))
    assert "damaged, repaired" in user("mirror", "verify").stdout

    flip_byte(user.mirrored("torch-*"))
    nightly.delete("")
    assert "is damaged in the mirror" in user.fails("sync")
    assert not list(user.root.glob(".rocmlock/**/site-packages/torch"))
    assert "damaged: files/" in user("mirror", "verify", status=1).stdout
    assert list(user.mirror.glob("damaged/files/*/torch-*")) and not nights_in(user.mirror)
    assert "missing, repaired" in user("mirror", "verify", "--from", "spare").stdout
    assert user.mirrored("torch-*").read_bytes() == good.data
    assert user.json("mirror", "verify")["faults"] == []


def test_verify_repairs_documents_and_s3_objects(user, nightly, minio):
    bucket = minio.bucket()
    on_s3(user.settings(["numpy"]), bucket, minio.env)("lock")
    keys = [
        o["Key"]
        for o in minio.s3.list_objects_v2(Bucket=bucket)["Contents"]
        if o["Key"].count("/") > 1
    ]
    for key in keys:
        minio.s3.put_object(Bucket=bucket, Key=key, Body=b"junk")
    assert {f"rocm/{fault['key']}" for fault in user.json("mirror", "verify")["faults"]} == set(
        keys
    )
    assert user.json("mirror", "verify")["faults"] == []


def test_clones_of_one_repository_are_one_project(user, nightly):
    user.settings(["numpy"]).commit()
    for remote in (
        "git@example.invalid:Team/app.git",
        "https://me:hunter2@example.invalid/team/app",
    ):
        user.sh("git", "config", "remote.origin.url", remote)
        user("lock")
    assert user.json("mirror", "list")["locks"][0]["projects"] == ["example.invalid/team/app"]


def test_a_newer_mirror_is_refused_by_name(user, nightly):
    user.settings().write("new/rocmlock-mirror.json", json.dumps({"format": 2, "more": 1}))
    assert "is a project" in user.fails("lock", "--mirror", ".", status=2)
    assert "mirror format 2; this rocmlock reads 1" in user.fails("lock", "--mirror", "new")
