"""Downloads that break, indexes that misbehave, proxies, private CAs and logins."""

import base64
import io
import json
import signal
import ssl
import threading
import zipfile
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import trustme

from rocmlock.net.client import Client
from rocmlock.net.download import Remote, download
from tests.support import tools
from tests.support.builds import days, fat
from tests.support.networks import Proxy
from tests.support.upstream import R2, Upstream
from tests.support.user import finish
from tests.support.wheels import wheel

MB = 2**20


def big(upstream, mark=""):
    file = wheel("torch", "2.6.0.dev20241113+rocm6.2", padding=9 * MB, mark=mark)
    upstream.pytorch("6.2", sidecars=True).add(file)
    return file


def locked_hash(user):
    return user.packages()["torch"]["wheels"][0]["hashes"]["sha256"]


def is_download(request):
    return request.method == "GET" and request.path.endswith(".whl")


def first_byte(request):
    return int(request.headers.get("Range", "bytes=0-")[6:].partition("-")[0])


def test_a_file_replaced_between_ranges_is_never_spliced(user, upstream):
    big(upstream)
    new, lock = [], threading.Lock()

    def replace_once(request):
        with lock:
            if (
                is_download(request)
                and any(r.sent for r in upstream.log if is_download(r))
                and not new
            ):
                new.append(big(upstream, "new"))
            elif is_download(request) and not new:
                request.cut_at = first_byte(request) + 1000

    upstream.hook = replace_once
    user.settings(["torch"])("lock")
    assert locked_hash(user) == new[0].sha256
    assert user.mirrored("torch*").read_bytes() == new[0].data


@pytest.mark.parametrize(
    ("ranges", "validators", "most"), [(True, True, 1.0), (False, True, 1.9), (True, False, 1.9)]
)
def test_a_connection_that_closes_at_90_percent(user, upstream, ranges, validators, most):
    file, cuts = big(upstream), []
    upstream.ranges, upstream.validators, at = ranges, validators, int(len(file.data) * 0.9)

    def cut_once(request):
        if (
            is_download(request)
            and not cuts
            and at - 2 * MB * (1 if most == 1 else 9) < first_byte(request) < at
        ):
            request.cut_at = at
            cuts.append(request)

    upstream.hook = cut_once
    user.settings(["torch"])("lock")
    assert cuts and locked_hash(user) == file.sha256
    assert upstream.served()[file.filename] <= most * len(file.data)


def test_an_interrupted_download_resumes_in_the_next_run(user, upstream):
    file, stalled, release = big(upstream), threading.Event(), threading.Event()

    def stall(request):
        if is_download(request) and first_byte(request) >= 4 * MB:
            stalled.set()
            release.wait()
            request.cut_at = 0

    upstream.hook = stall
    with user.settings(["torch"]).start("lock") as process:
        stalled.wait()
        while not any(
            str(4 * MB) in path.read_text() for path in user.mirror.glob("incoming/*.json")
        ):
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert finish(process) == 130
    release.set()
    assert not user.lock_bytes() and not list(user.mirror.glob("files/*")) + list(
        user.mirror.glob("leases/*")
    )
    upstream.hook, upstream.log = lambda request: None, []
    user("lock")
    assert locked_hash(user) == file.sha256
    assert upstream.served()[file.filename] == len(file.data) - 4 * MB


@pytest.mark.parametrize(("needs_hash", "kept"), [([], 60), ([None], 60), (["0" * 64], 0)])
def test_a_stored_checkpoint_resumes_unless_it_needs_a_hash(upstream, tmp_path, needs_hash, kept):
    data, path = bytes(range(100)), tmp_path / "a.part"
    upstream.put("/files.test/a.whl", data)
    path.write_bytes(data[:60])
    with closing(Client({})) as client:
        remote = Remote.probe(client, f"{upstream.url}/files.test/a.whl")
        path.with_suffix(".json").write_text(json.dumps([remote.validator, 100, 60, *needs_hash]))
        download(client, remote, path, lambda count: None, sha256=None)
    assert (path.read_bytes(), first_byte(upstream.log[-1])) == (data, kept)


@pytest.mark.slow
def test_a_file_that_never_arrives_whole_is_never_locked(user, upstream):
    big(upstream)
    upstream.hook = lambda request: is_download(request) and setattr(request, "cut_at", 8 * MB)
    assert "cannot fetch" in user.settings(["torch"]).fails("lock")
    assert not user.lock_bytes() and not list(user.mirror.glob("files/*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "part"), [(401, "/torch/"), (429, "1113"), (503, "/torchvision/")]
)
def test_an_error_is_never_read_as_absence(user, upstream, status, part):
    fat(upstream, days("2024-11-11", 3))
    upstream.hook = lambda request: part in request.path and setattr(request, "status", status)
    assert f"answered {status}" in user.settings().fails("lock")
    tries = [r for r in upstream.log if part in r.path and "/torch-" not in r.path]
    assert sum(r.method == "GET" for r in tries) == (1 if status == 401 else 5)


def test_passing_errors_are_retried(user, upstream):
    fat(upstream, days("2024-11-11", 3))

    def fail_first(request):
        if sum((r.method, r.path) == (request.method, request.path) for r in upstream.log) == 1:
            request.status = 429 if request.method == "HEAD" else 502

    upstream.hook = fail_first
    assert user.settings().lock()["torch"] == "2.6.0.dev20241113+rocm6.2"


@pytest.mark.parametrize("where", ["url", "netrc"])
def test_a_login_goes_to_its_host_only_and_is_stored_nowhere(user, upstream, where):
    private = Upstream()
    index = fat(private, ["20241113"], style="r2")
    fat(upstream, ["20241113"], style="r2")
    wanted = "Basic " + base64.b64encode(b"me:hunter@2").decode()
    private.hook = lambda r: r.headers.get("Authorization") != wanted and setattr(r, "status", 401)
    url = index.url.replace(
        "127.0.0.1", "me:hunter%402@localhost" if where == "url" else "localhost"
    )
    if where == "netrc":
        (user.home / ".netrc").write_text(
            "machine localhost login me password hunter@2\ndefault login x password y"
        )
    try:
        done = user.settings(index=url)("lock")
        kept = [
            *user.lock_bytes().values(),
            *(p.read_bytes() for p in user.mirror.rglob("*.*") if p.is_file()),
        ]
        error = user.settings(["torch", "rocm"], index=url).fails("lock")
    finally:
        private.stop()
    assert any(R2 in r.path for r in upstream.log)
    assert not any("Authorization" in r.headers for r in upstream.log)
    assert b"hunter" not in b"".join(kept) + (done.stdout + done.stderr + error).encode()


@pytest.mark.parametrize("style", ["pytorch", "r2"])
def test_a_prefixing_proxy_gives_the_same_lock(new_user, upstream, style):
    fat(upstream, ["20241113"], style=style)
    direct, proxied = new_user().settings(), new_user().settings()
    direct("lock")
    proxied("lock", env={"ROCMLOCK_URL_MAP": upstream.url_map("/download.pytorch.org")})
    assert proxied.lock_bytes() == direct.lock_bytes()
    assert "entry 1" in direct.fails("lock", "-U", env={"ROCMLOCK_URL_MAP": "junk"}, status=2)


def test_a_private_ca_and_a_proxy_for_index_and_s3(user, tmp_path):
    authority, ca = trustme.CA(), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(ca)
    certificate, tls = (
        authority.issue_cert("127.0.0.1"),
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
    )
    certificate.configure_cert(tls)
    (tmp_path / "certs").mkdir()
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "certs/public.crt")
    certificate.private_key_pem.write_to_path(tmp_path / "certs/private.key")
    secure = Upstream(tls)
    secure.pypi.add(wheel("a", "1"))
    user.settings(["a"], pypi=secure.pypi.url)
    with tools.running_minio(tmp_path, ca) as minio, Proxy() as proxy:
        assert "TLS failed" in user.fails("lock")
        user.env |= minio.env | {
            "ROCMLOCK_MIRROR": f"s3://{minio.bucket()}",
            "AWS_MAX_ATTEMPTS": "1",
        }
        assert "TLS certificate" in user.fails("mirror", "list")
        assert user.lock(env={"SSL_CERT_FILE": ca, "HTTPS_PROXY": proxy.url}) == {"a": "1"}
        assert set(proxy.ports) == {urlsplit(server.url).port for server in (secure, minio)}
        user("lock", "-U", env={"REQUESTS_CA_BUNDLE": ca})
    secure.stop()


@pytest.mark.slow
def test_limits(user, upstream):
    upstream.put(f"{upstream.pypi.path}page/", bytes(65 * MB))
    assert "over the limit of 64 MiB" in user.settings(["page"]).fails("lock")
    assert sum(request.sent for request in upstream.log) < 32 * MB

    for name, members, said in (
        ("wordy", {"wordy-1.dist-info/METADATA": bytes(9 * MB)}, "over the limit of 8 MiB"),
        (
            "crowded",
            dict.fromkeys(map(str, range(200_001)), b""),
            "over the limit of 200,000 members",
        ),
    ):
        file, buffer = wheel(name, "1"), io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for path, data in members.items():
                archive.writestr(path, data, zipfile.ZIP_DEFLATED if data else None)
        file.data = buffer.getvalue()
        upstream.pypi.add(file)
        assert said in user.settings([name]).fails("lock")
