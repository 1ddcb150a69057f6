"""Looking into bundles, and at what an import may change."""

import io
import tarfile


def rewritten(data, edit):
    out = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(data)) as old, tarfile.open(fileobj=out, mode="w") as new:
        for name, content in edit([(m.name, old.extractfile(m).read()) for m in old if m.isfile()]):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            new.addfile(member, io.BytesIO(content))
    return out.getvalue()


def members(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}


def state(user):
    """The bytes of every file in the project and the mirror, by its path."""
    files = (path for top in (user.root, user.mirror) for path in top.rglob("*") if path.is_file())
    return {str(path.relative_to(user.home)): path.read_bytes() for path in files}


def refused(user, *arguments):
    """The error of an import that must leave everything as it was."""
    before = state(user)
    error = user.fails("bundle", "import", *arguments)
    assert state(user) == before
    return error
