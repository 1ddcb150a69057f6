"""Writing a pure wheel so that its bytes follow from its contents alone.

SOURCE_DATE_EPOCH is not enough: umask, member order and the zlib version all reach the hash. So
members are sorted, stored uncompressed, and given one time and one of two modes.
"""

import base64
import csv
import hashlib
import io
import stat
import zipfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from rocmlock.wheel.archive import open_zip

#: Part of every build key. A change to the bytes written here needs a new number.
RECIPE = 1
#: The zip format's code for the system whose file modes `external_attr` holds.
_UNIX = 3


def write_wheel(path: Path, files: Mapping[str, bytes], executable: Collection[str] = ()) -> None:
    """Write `files` as a reproducible wheel, with a new RECORD and `.dist-info` last."""
    [dist_info] = [
        n.removesuffix("WHEEL") for n in files if n.count("/") == 1 and n.endswith("o/WHEEL")
    ]
    names = sorted(
        files.keys() - {f"{dist_info}RECORD"}, key=lambda n: (n.startswith(dist_info), n)
    )
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    for name in names:
        digest = base64.urlsafe_b64encode(hashlib.sha256(files[name]).digest()).rstrip(b"=")
        rows.writerow([name, f"sha256={digest.decode()}", len(files[name])])
    rows.writerow([f"{dist_info}RECORD", "", ""])
    members = [(name, files[name]) for name in names]
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in [*members, (f"{dist_info}RECORD", record.getvalue().encode())]:
            member = zipfile.ZipInfo(name)
            member.create_system = _UNIX
            member.external_attr = (0o100755 if name in executable else 0o100644) << 16
            wheel.writestr(member, data)


def repack(path: Path, edit_metadata: Callable[[str], str]) -> None:
    """Rewrite a wheel in place as a reproducible one, passing METADATA to `edit_metadata`."""
    with open_zip(path, path.name) as wheel:
        members = [member for member in wheel.filelist if not member.is_dir()]
        files = {member.filename: wheel.read(member) for member in members}
    for name in files:
        if name.count("/") == 1 and name.endswith(".dist-info/METADATA"):
            files[name] = edit_metadata(files[name].decode()).encode()
    executable = {m.filename for m in members if (m.external_attr >> 16) & stat.S_IXUSR}
    write_wheel(path, files, executable)
