"""`init --from` never parts a requirement from the private index that it comes from."""

import pytest

from tests.support.dockerfiles import TARGET_FLAGS, adopt
from tests.support.in_process import InProcessUser
from tests.support.upstream import GENERAL
from tests.support.wheels import wheel

COPY = "FROM x\nCOPY . .\nRUN "
CASES = {
    "a file's index": {"r.txt": "--index-url {url}\ncorp\nsix\n"},
    "a file's extra index": {"r.txt": "--extra-index-url {url}\ncorp\nsix\n"},
    "a file that is copied": {
        "r.txt": "-i {url}\ncorp\nsix==0.1\n",
        "Dockerfile": COPY + "pip install -r r.txt && pip install six==1",
    },
    "a file of options": {
        "r.txt": "--extra-index-url {url}\n",
        "Dockerfile": COPY + "pip install -r r.txt corp six",
    },
    "a file that stays": {
        "r.txt": "corp\nsix\n",
        "Dockerfile": COPY + "pip install -r r.txt --extra-index-url {url}",
    },
    "one of two installs": {"Dockerfile": COPY + "pip install six && pip install -i {url} corp"},
    "after a copy of the general index": {
        "Dockerfile": COPY
        + "export PIP_INDEX_URL={general}; pip install six; pip install corp --extra-index-url {url}"
    },
}


@pytest.fixture
def quick(tmp_path, upstream):
    return InProcessUser(tmp_path, upstream)


@pytest.fixture
def private(upstream):
    """Its address looks like a copy of PyPI, which has a namesake of its one package."""
    upstream.pypi.add(wheel("corp", "99"), wheel("six", "1"))
    index = upstream.index(f"/{GENERAL}/api/pypi/corp/", "bare", hashes=True)
    index.add(wheel("corp", "1"))
    return index


@pytest.mark.parametrize("files", CASES.values(), ids=CASES)
def test_the_private_package_is_locked(quick, upstream, private, files):
    addresses = {"url": private.url, "general": upstream.pypi.url}
    quick.write_all({name: text.format(**addresses) for name, text in files.items()})
    quick("init", "--from", [*files][-1], *TARGET_FLAGS, "--index", "none")
    assert quick.lock() == {"corp": "1", "six": "1"}


def test_a_file_with_its_own_index_is_followed_and_not_copied(quick, private):
    quick.write("r.txt", f"--index-url {private.url}\ncorp\n")
    assert adopt(quick, COPY + "pip install -r r.txt")[0]["requirements"] == ["-r r.txt"]


def test_a_copied_files_options_keep_their_meaning(quick):
    file = wheel("corp", "1")
    quick.write(f"req/wheels/{file.filename}", file.data)
    text = "--no-index\n-f wheels\n--only-binary :all:\ncorp --config-settings=a=b\n"
    settings, _ = adopt(quick, text, name="req/r.txt")
    assert settings["requirements"] == [
        "--find-links ./req/wheels",
        "--no-index",
        "--only-binary :all:",
        "corp --config-settings=a=b",
    ]


def test_a_folder_of_wheels_that_only_the_image_has_stops_the_lock(quick, private):
    quick.write("Dockerfile", "FROM x\nRUN pip install -f /no/such/wheels corp\n")
    quick("init", "--from", "Dockerfile", *TARGET_FLAGS, "--index", "none")
    assert "wheels" in quick("lock", status=None).stderr and not quick.lock_bytes()


def test_a_private_index_is_taken_without_its_secrets(quick):
    text = "FROM x\nARG TOKEN\nRUN pip install a -i https://ci:hunter2@h.test/$TOKEN/simple\n"
    settings, said = adopt(quick, text, "--build-arg", "TOKEN=hunter2")
    assert settings["requirements"] == ["--extra-index-url https://h.test/${TOKEN}/simple", "a"]
    assert "hunter2" not in said and "put it in ~/.netrc" in said


def test_files_that_each_include_the_next_three_times(quick):
    quick.write_all({f"{n}.txt": f"-r {n + 1}.txt\n" * 3 for n in range(1, 19)})
    quick.write("19.txt", "six\n")
    assert adopt(quick, "-r 1.txt\n", name="0.txt")[0]["requirements"] == ["six"]
    assert adopt(quick, COPY + "pip install -r 1.txt")[0]["requirements"] == ["-r 1.txt"]
