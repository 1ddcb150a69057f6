"""`bundle create --sign` and `bundle import --allowed-signers`, with the real ssh-keygen."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.bundles import members, refused, rewritten
from tests.support.upstream import Upstream
from tests.support.user import BIN, User
from tests.support.wheels import wheel

MANIFEST, SIGNATURE = "rocmlock-bundle.json", "rocmlock-bundle.json.sig"
REQUIREMENTS = "rocmlock-settings/requirements.txt"


@pytest.fixture(scope="module")
def maker(tmp_path_factory):
    """Someone with the keys `ann` and `eve`, who has made signed.tar with the first and plain.tar."""
    tools.need(shutil.which("ssh-keygen"), "ssh-keygen")
    upstream = Upstream()
    upstream.pypi.add(wheel("six", "1.17"))
    maker = User(tmp_path_factory.mktemp("maker"), upstream)
    maker.write("requirements.txt", "six\n")
    maker.settings(["-r requirements.txt"], index="none")("lock")
    upstream.stop()
    for name in ("ann", "eve"):
        maker.sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", maker.home / name)
    maker("bundle", "create", maker.home / "signed.tar", "--sign", maker.home / "ann")
    maker("bundle", "create", maker.home / "plain.tar")
    return maker


def allow(user, maker, *lines):
    """Write a list in which {ann} and {eve} are their keys, and return the flag for it."""
    keys = {name: (maker.home / f"{name}.pub").read_text().strip() for name in ("ann", "eve")}
    (user.home / "signers").write_text("".join(f"{line.format(**keys)}\n" for line in lines))
    return "--allowed-signers", user.home / "signers"


def edited(user, maker, changes):
    """The signed bundle with these members replaced or added. None drops one."""

    def edit(old):
        return [(name, data) for name, data in (dict(old) | changes).items() if data is not None]

    path = user.home / "edited.tar"
    path.write_bytes(rewritten((maker.home / "signed.tar").read_bytes(), edit))
    return path


def test_a_signed_bundle_names_its_signer_or_says_that_nobody_looked(maker, new_user):
    signed, plain = (members(maker.home / name) for name in ("signed.tar", "plain.tar"))
    assert list(signed)[:2] == [MANIFEST, SIGNATURE] and SIGNATURE not in plain
    assert [json.loads(one[MANIFEST])["format"] for one in (signed, plain)] == [3, 2]

    inside = new_user()
    lines = "# the release team", "eve {eve}", 'git namespaces="git" {ann}'
    _, signers = allow(inside, maker, *lines, 'ann@example.org namespaces="rocmlock-bundle" {ann}')
    command = f"cat {maker.home}/signed.tar | rocmlock bundle import -"
    said = inside.sh("sh", "-c", command, env={"ROCMLOCK_ALLOWED_SIGNERS": str(signers)}).stderr
    fingerprint = maker.sh("ssh-keygen", "-lf", maker.home / "ann.pub").stdout.split()[1]
    assert f"signed by ann@example.org (ED25519 key {fingerprint})" in " ".join(said.split())
    assert "warning" not in said and inside.lock_bytes() == maker.lock_bytes()

    said = new_user()("bundle", "import", maker.home / "signed.tar").stderr
    assert "warning: the bundle's signature was not checked" in said and "signed by" not in said


def test_only_a_key_that_is_allowed_today_gets_in(maker, user):
    signed = maker.home / "signed.tar"
    for line, why in {
        "eve {eve}": "ED25519 key SHA256:",
        "": "ED25519 key SHA256:",
        'ann valid-before="20200101" {ann}': "has expired",
        'ann valid-after="20990101" {ann}': "not yet valid",
        'ann namespaces="git" {ann}': "not permitted for use in signature namespace",
    }.items():
        error = " ".join(refused(user, signed, *allow(user, maker, line)).split())
        assert "does not allow" in error and why in error
    flag = allow(user, maker, "ann {ann}")
    assert "is not signed" in refused(user, maker.home / "plain.tar", *flag)
    for nothing in ("", str(user.home / "absent")):
        variable = {"ROCMLOCK_ALLOWED_SIGNERS": nothing}
        assert "names no file" in user.fails("bundle", "import", signed, env=variable, status=2)
    without_ssh = {"PATH": str(BIN)}
    assert "need ssh-keygen" in user.fails("bundle", "import", signed, *flag, env=without_ssh)
    assert not user.mirror.exists() and not list(user.root.iterdir())
    user("bundle", "import", signed, *flag)


def test_an_altered_bundle_is_refused(maker, user):
    flag, old = allow(user, maker, "ann {ann}"), members(maker.home / "signed.tar")
    manifest, [file] = json.loads(old[MANIFEST]), [n for n in old if n.startswith("files/")]
    hashes = manifest["members"] | {REQUIREMENTS: hashlib.sha256(b"other\n").hexdigest()}
    consistent = json.dumps(manifest | {"members": hashes}).encode()
    for_git = "ssh-keygen", "-Y", "sign", "-f", maker.home / "ann", "-n", "git"
    for why, changes in [
        ("is not valid", {REQUIREMENTS: b"other\n", MANIFEST: consistent}),
        ("is not valid", {SIGNATURE: b"no signature"}),
        (
            "namespace",
            {SIGNATURE: maker.sh(*for_git, input=old[MANIFEST].decode()).stdout.encode()},
        ),
        ("signature is missing", {SIGNATURE: None}),
        (
            "is not signed",
            {SIGNATURE: None, MANIFEST: json.dumps(manifest | {"format": 2}).encode()},
        ),
        ("does not have its hash", {REQUIREMENTS: b"other\n"}),
        ("does not have its hash", {file: old[file][::-1]}),
        ("does not list", {"rocmlock-settings/added.txt": b""}),
    ]:
        assert why in refused(user, edited(user, maker, changes), *flag)
        assert not user.mirror.exists() and not list(user.root.iterdir())


def test_what_the_signature_does_not_cover_has_no_effect(maker, user):
    flag, path = allow(user, maker, "ann {ann}"), user.home / "longer.tar"

    def appended(*added):
        shutil.copy(maker.home / "signed.tar", path)
        with tarfile.open(path, "a") as tar:
            for name, kind in added:
                member = tarfile.TarInfo(name)
                member.type, member.linkname = kind, MANIFEST
                tar.addfile(member, io.BytesIO())
        return path

    for kind in (tarfile.REGTYPE, tarfile.SYMTYPE):  # with tar, the later member would win
        assert "does not list" in refused(user, appended((REQUIREMENTS, kind)), *flag)
    longer = appended((REQUIREMENTS, tarfile.LNKTYPE), ("added", tarfile.DIRTYPE))
    user("bundle", "import", longer, *flag)
    assert user.read("requirements.txt") == "six\n" and not (user.root / "added").exists()


def test_a_bundle_cannot_replace_the_list_of_signers(maker, user):
    _, signers = allow(user, maker, "ann {ann}")
    shutil.copy(signers, user.root / "requirements.txt")
    arguments = maker.home / "signed.tar", "--overwrite", "--allowed-signers"
    assert "the list of signers" in refused(user, *arguments, "requirements.txt")
    user("bundle", "import", *arguments, signers)


def test_a_key_that_cannot_sign_leaves_the_old_bundle(maker, tmp_path):
    bundle = Path(shutil.copy(maker.home / "plain.tar", tmp_path))
    before, public = bundle.read_bytes(), shutil.copy(maker.home / "ann.pub", tmp_path)
    assert "cannot sign with" in maker.fails("bundle", "create", bundle, "--sign", public)
    assert bundle.read_bytes() == before


@pytest.mark.slow
def test_an_agents_key_and_a_certificate_sign_too(maker, user):
    home = user.home
    user.sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / "bot")

    def signed_while(validity):
        authority = "-s", maker.home / "ann", "-I", "bot", "-n", "bot@ci", "-V", validity
        user.sh("ssh-keygen", "-q", *authority, home / "bot.pub")
        public = shutil.copy(home / "bot-cert.pub", home / "only-public.pub")
        script = f"ssh-add {home}/bot && rocmlock bundle create {home}/b.tar --sign {public}"
        maker.sh("ssh-agent", "sh", "-c", script)
        return home / "b.tar"

    flag = allow(user, maker, "*@ci cert-authority {ann}")
    assert "expired" in refused(user, signed_while("20200101:20200102"), *flag)
    assert "signed by bot@ci" in user("bundle", "import", signed_while("-1d:+1d"), *flag).stderr
