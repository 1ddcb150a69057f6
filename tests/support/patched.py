"""Reading the derived wheel of a [[patch]]."""

import csv
import io
import zipfile

from tests.support.wheels import record_hash


def sha256(user, name="torch", target=""):
    return user.packages(target)[name]["wheels"][0]["hashes"]["sha256"]


def derived(user, name="torch", target=""):
    [path] = (user.mirror / "files" / sha256(user, name, target)).iterdir()
    return path


def contents(path):
    """The files of a wheel outside its .dist-info, once its RECORD has proved true."""
    with zipfile.ZipFile(path) as archive:
        files = {m.filename: archive.read(m) for m in archive.infolist() if not m.is_dir()}
    [record] = [name for name in files if name.endswith(".dist-info/RECORD")]
    listed = sorted(csv.reader(io.StringIO(files.pop(record).decode())))
    true = [[name, record_hash(data), str(len(data))] for name, data in files.items()]
    assert listed == sorted([*true, [record, "", ""]])
    return {name: data for name, data in files.items() if ".dist-info/" not in name}
