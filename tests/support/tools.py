"""The outside programs that `tests/install-tools` provides."""

import json
import os
import re
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import boto3
import pytest

from rocmlock.cli.terminal import Terminal
from rocmlock.environment.installer import Installer
from rocmlock.index.pip_config import read_pip_config

ROOT = Path(__file__).parents[2]
DOCS, TOOLS = ROOT / "docs", ROOT / ".tools"
BUILDAH = [
    "buildah",
    "--root",
    TOOLS / "images",
    "--runroot",
    TOOLS / "run",
    "--storage-driver",
    "overlay",
]
_CERTIFICATES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "HTTPS_PROXY", "NO_PROXY")
KEYS = {"AWS_ACCESS_KEY_ID": "testkey", "AWS_SECRET_ACCESS_KEY": "testsecret123"}


def need(present, what, see="tests/install-tools"):
    """Skip the test unless `present`. Under `.ci/run`, fail it instead."""
    if not present:
        stop = pytest.fail if os.environ.get("ROCMLOCK_TESTS_NO_SKIP") else pytest.skip
        stop(f"needs {what}; see {see}")


def blocks(page, language="console"):
    """The code blocks of one language on a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


def python(version):
    found = Installer(os.environ, Terminal()).find_python(version)
    need(found, f"Python {version}")
    return found


@cache
def real_index():
    """The variables with which a user reaches the general index that this machine's pip uses."""
    url = read_pip_config(os.environ).index_url
    passed_on = {name: os.environ[name] for name in _CERTIFICATES if name in os.environ}
    return passed_on | {"TEST_MAY_REACH_PYPI": "1", "PIP_INDEX_URL": url, "UV_DEFAULT_INDEX": url}


class Minio:
    def __init__(self, url, ca=None):
        self.url = url
        self.env = {**KEYS, "AWS_ENDPOINT_URL": url}
        self.s3 = self.client("s3", ca)

    def client(self, service, ca=None):
        keys = {name.lower(): value for name, value in KEYS.items()}
        return boto3.client(
            service, endpoint_url=self.url, region_name="us-east-1", verify=ca, **keys
        )

    def bucket(self):
        name = f"b{os.urandom(6).hex()}"
        self.s3.create_bucket(Bucket=name)
        return name

    def _policy(self, actions, **more):
        statement = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"], **more}
        return json.dumps({"Version": "2012-10-17", "Statement": [statement]})

    def keys_that_may(self, *actions):
        reply = self.client("sts").assume_role(
            RoleArn="arn:minio:iam:::role/any", RoleSessionName="test", Policy=self._policy(actions)
        )["Credentials"]
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": reply["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": reply["SecretAccessKey"],
            "AWS_SESSION_TOKEN": reply["SessionToken"],
        }

    def make_public(self, bucket):
        resource = [f"arn:aws:s3:::{bucket}/*"]
        policy = self._policy(["s3:GetObject"], Principal={"AWS": ["*"]}, Resource=resource)
        self.s3.put_bucket_policy(Bucket=bucket, Policy=policy)


@contextmanager
def running_minio(folder, ca=None):
    """With `ca`, the folder's certs/ must hold a certificate that it signed."""
    import ssl

    program = TOOLS / "conda/bin/minio"
    need(program.exists(), "MinIO")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = dict(zip(("MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD"), KEYS.values(), strict=True))
    env |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    command = [
        program,
        "server",
        "--quiet",
        "--address",
        address,
        "--certs-dir",
        folder / "certs",
        folder / "data",
    ]
    url, context = f"http{'s' * bool(ca)}://{address}", ca and ssl.create_default_context(cafile=ca)
    with subprocess.Popen(
        command, env={**env, "HOME": str(folder)}, stdout=subprocess.DEVNULL
    ) as server:
        try:
            for _ in range(600):
                with (
                    suppress(OSError),
                    urllib.request.urlopen(f"{url}/minio/health/cluster", context=context),
                ):
                    break
                time.sleep(0.05)
            yield Minio(url, ca)
        finally:
            server.kill()
