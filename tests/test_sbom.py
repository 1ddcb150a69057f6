"""`sbom`, checked against the CycloneDX schema and with the reference parser of purls."""

import shutil
from pathlib import Path

import pytest

from tests.support import hip_extension, projects, wheels
from tests.support.builds import slim
from tests.support.sbom import Sbom
from tests.support.wheels import wheel

FORMAT_1 = Path(__file__).with_name("fixtures") / "format-1"
INDEX = "https://download.pytorch.org/whl/nightly/rocm7.14/"


def licensed(monkeypatch, name, headers):
    metadata = wheels.core_metadata(name, "1.0") + headers.encode()
    with monkeypatch.context() as patch:
        patch.setattr(wheels, "core_metadata", lambda *_: metadata)
        return wheel(name, "1.0")


@pytest.mark.slow
def test_a_rocm_lock(user, upstream):
    slim(upstream, ["20260901"])
    user.settings(rocm="7.14")("lock")
    upstream.log.clear()
    sbom = Sbom(user)
    assert upstream.log == [] and sbom.components.keys() == user.pins().keys()
    for name, package in user.packages().items():
        sha256 = package["wheels"][0]["hashes"]["sha256"]
        assert sbom.components[name]["hashes"] == [{"alg": "SHA-256", "content": sha256}]
        assert sbom.graph[name] == [need["name"] for need in package.get("dependencies", [])]
        assert (sbom.purl(name).name, sbom.purl(name).version) == (name, package["version"])
    plain = {name for name in sbom.components if not sbom.purl(name).qualifiers}
    assert plain == {"filelock"} and {"torch", "torchvision"} <= set(sbom.roots)
    assert sbom.purl("torch").qualifiers == {"repository_url": INDEX}
    assert sbom.facts("torch").items() >= {"origin": INDEX, "gpu:gfx942": "verified"}.items()
    assert sbom.purl("triton").type == "generic"
    assert sbom.facts("triton")["alias-of"] == "triton-rocm"
    [source] = sbom.components["rocm"]["pedigree"]["ancestors"]
    assert source["hashes"][0]["content"] == user.facts("rocm")["build"]["source"]["sha256"]


def test_licences_are_the_same_from_any_copy_or_an_error(user, new_user, upstream, monkeypatch):
    mit = "Classifier: License :: OSI Approved :: MIT License\n"
    headers = {
        "spdx": f"License-Expression: MIT OR Apache-2.0\n{mit}",
        "named": f"License: BSD © Zoë\n{mit}Classifier: Topic :: Utilities\n",
        "whole": "License: Copyright\n        \n        Use it freely.\n",
        "silent": "License: UNKNOWN\n",
    }
    upstream.pypi.add(*(licensed(monkeypatch, *pair) for pair in headers.items()))
    user.settings(list(headers), index="none")("lock")
    sbom = Sbom(user, "--offline")
    found = {name: component.get("licenses") for name, component in sbom.components.items()}
    assert [entry["expression"] for entry in found["spdx"]] == ["MIT OR Apache-2.0"]
    assert [entry["license"]["name"] for entry in found["named"]] == ["BSD © Zoë", "MIT License"]
    assert found["whole"][0]["license"]["text"] == {"content": "Copyright\n\nUse it freely."}
    assert found["silent"] is None

    other = new_user().checks_out(user)
    other.env["LANG"] = "C"
    assert other("sbom").stdout == sbom.text
    for record in user.mirror.glob("records/*/spdx/*/*"):
        record.write_text("{")
    shutil.rmtree(user.mirror / "records/pypi/named")
    assert user("sbom", "--offline").stdout == sbom.text
    user("fetch")
    shutil.rmtree(user.mirror / "files")
    assert user("sbom", "--offline").stdout == sbom.text
    shutil.rmtree(user.root / ".rocmlock")
    failed = user("sbom", "--offline", status=1)
    assert failed.stdout == "" and ("named" in failed.stderr or "spdx" in failed.stderr)


@pytest.mark.slow
def test_groups_folders_provided_packages_and_addresses(user, new_user, upstream):
    projects.publish(upstream, "six 1.17", "pytest 9.0")
    upstream.pypi.add(projects.source("legacy"))
    owner = new_user()
    projects.commit(owner, projects.project("tool", ["numpy"]), "sub", tag="v1")
    repository = projects.serve_repository(owner, "tool")
    file = wheel("direct", "1.0")
    address = projects.serve_file(upstream, file.filename, file.data)
    user.write("local-1.0-py3-none-any.whl", wheel("local", "1.0").data)
    user.write_all(projects.project("app", ["six"], more='[dependency-groups]\ndev = ["pytest"]'))
    private = [f"tool @ git+{repository}@v1#subdirectory=sub", f"{address}?token=hunter2"]
    requirements = [text.replace("://", "://me:hunter2@") for text in private]
    requirements += ["-e .", "legacy", "./local-1.0-py3-none-any.whl"]
    user.settings(requirements, index="none", groups=["dev"], provided=["numpy==2.1", "torch"])
    user("lock")
    sbom = Sbom(user)
    assert "hunter2" not in sbom.text and str(user.home) not in sbom.text
    commit = owner.sh("git", "rev-parse", "HEAD").stdout.strip()
    assert sbom.components["tool"]["pedigree"]["commits"] == [{"uid": commit}]
    assert sbom.purl("tool").qualifiers == {"vcs_url": f"git+{repository}@{commit}"}
    assert sbom.purl("tool").subpath == "sub"
    assert sbom.purl("direct").qualifiers == {"download_url": address}
    assert sbom.purl("local").type == "generic"
    assert sbom.components["legacy"]["pedigree"]["ancestors"][0]["purl"] == "pkg:pypi/legacy@1.0"
    assert (sbom.facts("app"), sbom.graph["app"]) == ({"origin": "folder:."}, ["six"])
    assert sbom.facts("numpy") == {"origin": "provided"} and "numpy" not in sbom.graph
    assert sbom.components["numpy"]["version"] == "2.1" and "purl" not in sbom.components["torch"]
    assert "pytest" not in sbom.components
    assert Sbom(user, "--group", "dev").facts("pytest")["group"] == "dev"
    user.settings(["six"], index="none")
    assert "other settings" in user.fails("sbom")


def test_a_compiled_wheel(user, repository):
    hip_extension.configure(user, repository)("lock", "--build")
    sbom = Sbom(user)
    commit = repository.sh("git", "rev-parse", "v1").stdout.strip()
    assert sbom.components["flash-attn"]["pedigree"]["commits"] == [{"uid": commit}]
    assert sbom.purl("flash-attn").type == "generic" and str(repository.root) not in sbom.text
    assert sbom.facts("flash-attn")["gpu:gfx90a"] == "verified"


def test_a_lock_of_format_1_and_the_choice_of_target(user):
    shutil.copytree(FORMAT_1 / "project", user.root, dirs_exist_ok=True)
    shutil.copytree(FORMAT_1 / "mirror", user.mirror)
    user.settings(rocm="7.14", arch=["gfx942", "gfx950"])
    assert "takes one target" in user.fails("sbom", status=2)
    sbom = Sbom(user, "gfx942", "--offline")
    assert sbom.components.keys() == user.pins().keys()
    assert sbom.purl("rocm").qualifiers == {"repository_url": INDEX}
