"""No login is shown or stored, however malformed its address is."""

import json
import string

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rocmlock import urls
from rocmlock.cli.output import print_json
from rocmlock.logins import without_logins

SCHEMES = st.sampled_from(["http", "HTTPS", "git+https", "git+ssh", "socks5", "s3"])
PLACES = st.sampled_from(["h.test", "h.test:8080/simple/", "[::1]:80/a.whl#sha256=0", "bucket/p"])
TEXTS = st.sampled_from(["{}", "cannot read `{}`: no", "'torch -i {}' is bad", "a {} b {} c"])
# Nothing tells `me:a@b/c@host` from a login to `b`, so a password has either `@` or `/`.
PASSWORDS = st.one_of(
    st.text(string.ascii_letters + string.digits + "#[]?:;%+=&!$*()<>\\é" + extra)
    for extra in ("@", "/")
).filter(lambda password: "://" not in password)


@pytest.mark.slow
@settings(max_examples=500)
@given(SCHEMES, PASSWORDS, PLACES, TEXTS)
@example("http", "with a space", "h.test", "{}")
def test_any_login_is_removed_and_the_rest_is_kept(scheme, password, place, text):
    address, public = f"{scheme}://me:x{password}x@{place}", f"{scheme}://{place}"
    assert without_logins(text.replace("{}", address)) == text.replace("{}", public)
    assert urls.public(address) == urls.public(public)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("git+https://token@h.test/r@v1", "git+https://h.test/r@v1"),
        ("s3://KEY:12/ab+c@bucket/p", "s3://bucket/p"),
        ("http://me:12#3@h.test/", "http://h.test/"),
        ("http://me@corp.test:pw@h.test/", "http://h.test/"),
        ("https:/me:pw@h.test/", "https:/h.test/"),
        ("proxy me:pw@h.test:3128", "proxy h.test:3128"),
    ],
)
def test_other_forms_of_login(text, shown):
    assert without_logins(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "a @ git+https://h.test:8443/r@v1#subdirectory=p",
        "git+ssh://git@h.test/r@main",
        "git+ssh://git@h.test:team/r.git",
        "git@h.test:team/r.git",
        "git+local:r@feature/x",
        "file:///home/me@corp/a.whl",
        "s3://bucket/me@corp",
        "rocm/pytorch:latest@sha256:00ff",
        "see https://h.test, or write to me@h.test",
    ],
)
def test_what_is_no_login_stays(text):
    assert without_logins(text) == text


def test_json_stays_valid(capsys):
    print_json({"a": ['http://me:p"w@h.test/é', "http://h.test:x", "me@h.test"]})
    expected = {"a": ["http://h.test/é", "http://h.test:x", "me@h.test"]}
    assert json.loads(capsys.readouterr().out) == expected


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"requirements": ["torch --index-url http://u:hunter2@localhost/x"]}, "--index-url"),
        ({"requirements": ["a @ http://u:hunter[2@localhost/a-1-py3-none-any.whl"]}, "netrc"),
        ({"requirements": ["a @ git+https://u:hunter#2@localhost/a@v1"]}, "netrc"),
        ({"index": "http://u:12#hunter2@localhost/x"}, "netrc"),
        ({"index": "ftp://u:hunter[2@localhost/x"}, "ftp://localhost/x"),
        ({"mirror": "s3://KEY:hunter/2@bucket/x"}, "AWS_SECRET_ACCESS_KEY"),
        ({"mirror": "https://u:hunter#2@localhost/x"}, "netrc"),
    ],
)
def test_a_login_in_the_settings_is_never_printed(user, keys, said):
    del user.env["ROCMLOCK_MIRROR"]
    done = user.settings(**keys)("lock", status=2)
    assert said in done.stderr and "hunter" not in done.stdout + done.stderr


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "HTTP_PROXY"])
def test_a_malformed_login_in_a_variable_is_never_printed(user, variable):
    env = {variable: "http://u:hunter#2@127.0.0.1:9/"}
    done = user.settings(["a"], index="none")("lock", status=2, env=env)
    assert "http://127.0.0.1:9/" in done.stderr and "hunter" not in done.stderr


def test_init_leaves_logins_out_and_points_to_netrc(user):
    target = ["--rocm", "6.2", "--arch", "gfx942", "--python", "3.11"]
    index, mirror = "http://u:hunter#2@localhost/rocm", "s3://KEY:hunter/2@bucket"
    source = "a @ git+https://hunter2@localhost/a@v1"
    done = user("init", source, *target, "--index", index, "--mirror", mirror)
    assert "the login in http://localhost/rocm was left out; put it in ~/.netrc" in done.stderr
    assert 'index = "http://localhost/rocm"' in user.read("rocmlock.toml")
    assert "hunter" not in done.stdout + done.stderr + user.read("rocmlock.toml")
