"""The part `patch`: one file of a 1.6 GB wheel, beside a copy of that wheel."""

import base64
import hashlib
import os
import shutil
import sys
import zipfile

from tests.benchmarks.rig import MB, median, report, timed, torch_body
from tests.support.builds import tag
from tests.support.user import User
from tests.support.wheels import File, core_metadata

_VERSION = "2.6.0.dev20241113+rocm6.2"
_DIFF = "--- a/torch/__init__.py\n+++ b/torch/__init__.py\n@@ -0,0 +1 @@\n+ROUND = {}\n"
_ROUNDS = 5


def recorded_torch(folder, size):
    """A torch whose RECORD has every hash, as a real one does."""
    path = torch_body(folder / f"torch-{_VERSION}-{tag()}.whl", size)
    info, metadata = f"torch-{_VERSION}.dist-info", core_metadata("torch", _VERSION)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{info}/METADATA", metadata)
        archive.writestr(
            f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag()}\n"
        )
        rows = []
        for member in archive.infolist():
            with archive.open(member) as file:
                digest = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest())
            rows.append(
                f"{member.filename},sha256={digest.decode().rstrip('=')},{member.file_size}\n"
            )
        archive.writestr(f"{info}/RECORD", "".join(rows) + f"{info}/RECORD,,\n")
    return File("torch", path.name, path, metadata)


def locked_hash(user):
    return user.packages()["torch"]["wheels"][0]["hashes"]["sha256"]


def patch(folder, upstream):
    """Time the whole of `lock` after an edit of the diff, with both hashes and the flush."""
    upstream.pytorch("6.2").add(recorded_torch(folder, 1600 * MB))
    user = User(folder / "home", upstream).settings(["torch"])
    user("lock")
    original, table = user.mirrored("torch-*"), {"name": "torch", "diff": "fix.diff"}
    user.settings(["torch"], patch=[table])
    hashing = f"import hashlib; hashlib.file_digest(open('{original}', 'rb'), 'sha256')"
    scripts = {
        "cp, to the page cache": f"cp --reflink=never {original} copy",
        "cp and sync": f"cp --reflink=never {original} copy; sync copy",
        "one pass of sha256": f'{sys.executable} -c "{hashing}"',
        "rocmlock lock": "rocmlock lock",
    }
    runs = {name: [] for name in scripts}
    for number in range(_ROUNDS):
        user.write("fix.diff", _DIFF.format(number))
        for name, script in scripts.items():
            os.sync()
            runs[name].append(timed(user, script))
            (user.root / "copy").unlink(missing_ok=True)
        shutil.rmtree(user.mirror / "files" / locked_hash(user))
    cached, flushed, hashed, ours = map(median, runs.values())
    print("Patching one file of a 1.6 GB wheel")
    for name, run in zip(scripts, (cached, flushed, hashed), strict=False):
        report(f"  {name}", f"{run.seconds:.2f} s")
    value = f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB of memory"
    report("  rocmlock lock", value, ours.megabytes < 250)
    ratio = ours.seconds / flushed.seconds
    report("  over cp and sync", f"{ratio:.2f}", ratio <= 3)
    report("  over cp alone", f"{ours.seconds / cached.seconds:.2f}")

    shutil.rmtree(user.mirror)
    other = User(folder / "other", upstream).settings(["torch"], patch=[table])
    other.write("fix.diff", user.read("fix.diff").replace("\n", "\r\n"))
    other("lock", umask=0o077, env={"TZ": "Asia/Tokyo"})
    is_same = locked_hash(other) == locked_hash(user)
    report("  the hash with another mirror, umask and zone", locked_hash(other)[:12], is_same)
