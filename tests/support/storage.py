"""A mirror's objects as a disk or a bucket holds them, reached without rocmlock."""

import json
import os


def without_checksums(storage):
    """Rewrite a mirror's documents as releases before 0.2 wrote them."""
    for key, data in storage.objects().items():
        if key.endswith(".json") and b'"checksum"' in data:
            kept = {k: v for k, v in json.loads(data).items() if k not in ("checksum", "checked")}
            storage.overwrite(key, json.dumps(kept, separators=(",", ":")).encode())


def rot(storage, section, text):
    """Flip the lowest bit at the end of a text, in each document of a section that has it."""
    changed = text[:-1] + bytes([text[-1] ^ 1])
    found = {
        key: data for key, data in storage.objects().items() if section in key and text in data
    }
    assert found
    for key, data in found.items():
        storage.overwrite(key, data.replace(text, changed, 1))
    return sorted(found)


class Folder:
    def __init__(self, path):
        self.path, self.location, self.env = path, str(path), {}

    def objects(self):
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {str(path.relative_to(self.path)): path.read_bytes() for path in files}

    def overwrite(self, key, data):
        """Change the bytes in place, as a failing disk would: links to the file change too."""
        path = self.path / key
        before = path.stat()
        path.chmod(0o644)
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete(self, key):
        (self.path / key).unlink()


class Bucket:
    def __init__(self, minio):
        self._s3, self._name, self.env = minio.s3, minio.bucket(), minio.env
        self.location = f"s3://{self._name}"
        self._by_etag = {}

    def objects(self):
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=self._name)
        listed = [entry for page in pages for entry in page.get("Contents", [])]
        for entry in listed:
            if entry["ETag"] not in self._by_etag:
                reply = self._s3.get_object(Bucket=self._name, Key=entry["Key"])
                self._by_etag[entry["ETag"]] = reply["Body"].read()
        return {entry["Key"]: self._by_etag[entry["ETag"]] for entry in listed}

    def overwrite(self, key, data):
        self._s3.put_object(Bucket=self._name, Key=key, Body=data)

    def delete(self, key):
        self._s3.delete_object(Bucket=self._name, Key=key)
