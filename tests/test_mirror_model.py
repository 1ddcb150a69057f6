"""A state machine that runs two projects' commands against one mirror, in any order.

The model knows only which lock each project had when, and what is pinned. From that follow the
*wanted* locks: those that are current, in a second worktree, pinned, or were current within the
kept days. The laws:

1. Every wanted lock can be installed from the mirror alone, unless its own files were damaged.
2. No command deletes an intact file that is wanted.
3. No command reports success over a hole.
4. No command leaves a lease behind, which would hold up gc.
5. No lock loses a dependency, whatever has become of the records.

`make mirror-model` runs it for longer, and unseeded.
"""

import hashlib
import json
import os
import shutil
import tarfile
import tempfile
import time
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.support.builds import days, fat
from tests.support.images import image, system
from tests.support.in_process import InProcessUser
from tests.support.pythons import tiny
from tests.support.storage import Bucket, Folder, without_checksums

STEPS = int(os.environ.get("ROCMLOCK_TESTS_STEPS", 0))
STEPS_PER_RUN = 25
KEEP_DAYS = 30
GC = "mirror", "gc", "--keep-days", str(KEEP_DAYS)
DAY = 86400
NIGHTS = days("2024-11-11", 4)
PYTHONS = ["3.11.7", "3.11.8", "3.11.9"]
#: The tags of the base images, which share their first layer.
BASES = ["1", "2", "3"]

projects = st.sampled_from(["ours", "ours", "theirs"])
damages = st.tuples(
    st.sampled_from(["pylock", "files/", "locks/", "records/", "pins/", "pages/", "mirror.json"]),
    st.integers(0, 99),
    st.sampled_from(["flip", "cut", "delete"]),
)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@dataclass
class Locked:
    """A lock folder as a project had it."""

    folder: str
    settings: str
    contents: dict

    @property
    def id(self):
        return sha256(self.contents["pylock.toml"])

    @property
    def files(self):
        return files_of(self.contents["pylock.toml"])

    @property
    def downloaded_files(self):
        """All but the Triton alias and the list of a base's contents, which can be made again."""
        return {key for key in self.files if "/triton-" not in key and "/contents-" not in key}


def files_of(pylock):
    lock = tomllib.loads(pylock.decode())
    wheels = [package["wheels"][0] for package in lock["packages"]]
    assets = [
        file for asset in lock["tool"]["rocmlock"].get("assets", []) for file in asset["files"]
    ]
    keys = {f"files/{wheel['hashes']['sha256']}/{wheel['name']}" for wheel in wheels}
    return keys | {f"files/{file['sha256']}/{file['filename']}" for file in assets}


def intact(objects):
    """The files and locks that have the hash which their key states."""
    return {key for key, data in objects.items() if f"/{sha256(data)}/" in key}


class MirrorModel(RuleBasedStateMachine):
    def __init__(self, parent, upstream, registry, new_storage, taken):
        super().__init__()
        self.registry = registry
        self.home, self.upstream, self.taken = Path(tempfile.mkdtemp(dir=parent)), upstream, taken
        self.new_storage = lambda: new_storage(Path(tempfile.mkdtemp(dir=self.home)) / "mirror")
        self.storage, self.now = self.new_storage(), time.time()
        self.users, self.keys = {}, {}
        self.current, self.pinned, self.last_current, self.locks = {}, set(), {}, {}
        #: A second worktree of our repository, and the id of its lock, which is never committed.
        self.worktree, self.in_worktree = None, set()
        #: Files that were damaged, and have not been seen intact since.
        self.excused = set()
        #: Whether any object at all may be damaged, which entitles a command to fail.
        self.has_damage = False
        for name in ("ours", "theirs"):
            self.users[name] = user = InProcessUser(self.home / name, upstream)
            self.keys[name] = {"project": name, "rocm": "6.2"}
            self.prepare(user).commit()
        # A past to start from, so that even a short run has something old to lose.
        self.keys["ours"]["base_image"] = f"{registry.host}/base:{BASES[0]}"
        self.change_the_python("ours", NIGHTS[3], PYTHONS[0])
        self.keys["ours"]["base_image"] = f"{registry.host}/base:{BASES[1]}"
        self.change_the_python("ours", NIGHTS[2], PYTHONS[1])
        self.bump("theirs", NIGHTS[1])
        self.lock_in_a_second_worktree(NIGHTS[0], "6.3", waits=False)
        self.gc("ours")
        self.days_pass(200)
        taken["steps"] -= 1  # the invariant counts them, and also runs before the first

    def teardown(self):
        shutil.rmtree(self.home)

    def prepare(self, user):
        user.env |= self.storage.env | {
            "ROCMLOCK_MIRROR": self.storage.location,
            "TEST_NOW": str(self.now),
            "GIT_COMMITTER_DATE": f"{int(self.now)} +0000",
        }
        return user

    def run(self, user, *arguments):
        """Run a command, and return whether it succeeded. On a sound mirror it must."""
        self.now += 2
        done = self.prepare(user)(*arguments, status=None if self.has_damage else 0)
        self.taken[" ".join(arguments[: 2 if arguments[0] in ("mirror", "bundle") else 1])] += 1
        return done.returncode == 0

    def relock(self, project, night, **changes):
        """Lock with changed settings, and remove the folders that have lost their target."""
        user, keys = self.users[project], self.keys[project] | changes
        user.settings(["torch"], **keys)
        if not self.run(user, "lock", "--night", night):
            user.settings(["torch"], **self.keys[project])
            return
        self.keys[project] = keys
        self.adopt(project, keys.get("name") or f"rocm{keys['rocm']}-gfx942-py3.11")

    def adopt(self, project, target):
        user = self.users[project]
        for folder in (user.root / "locks").iterdir():
            if folder.name != target:
                shutil.rmtree(folder)
        contents = {path.name: path.read_bytes() for path in user.lock_folder().iterdir()}
        locked = Locked(target, user.read("rocmlock.toml"), contents)
        if old := self.current.get(project):
            self.last_current[old] = self.now
        self.current[project], self.locks[locked.id] = locked.id, locked
        assert locked.files <= self.storage.objects().keys()
        assert "filelock" in user.pins()
        # gc's plan is asked for at every change, since a run may never come to a gc in time.
        plan = self.prepare(user)(*GC, "--json", status=None if self.has_damage else 0)
        if plan.returncode == 0:
            doomed = json.loads(plan.stdout)["files"]
            assert all(self.locks[lock_id].files.isdisjoint(doomed) for lock_id in self.wanted())

    def wanted(self):
        cutoff = self.now - KEEP_DAYS * DAY
        recent = {lock_id for lock_id, when in self.last_current.items() if when > cutoff}
        return sorted({*self.current.values(), *self.in_worktree, *self.pinned, *recent})

    def checkout_of(self, locked):
        """Someone on a new machine who has this lock."""
        user = InProcessUser(Path(tempfile.mkdtemp(dir=self.home)), self.upstream)
        user.write("rocmlock.toml", locked.settings)
        return user.write_all(locked.contents, f"locks/{locked.folder}")

    def fetch_as(self, user, locked, *flags):
        if not self.run(user, "fetch", *flags):
            return False
        folder = user.root / ".rocmlock" / locked.folder / "wheels"
        wheels = [*folder.glob("*.whl"), *folder.glob(".layers/python/*")]
        fetched = {f"files/{sha256(path.read_bytes())}/{path.name}" for path in wheels}
        if (base := folder.with_name("base.tar")).exists():
            with tarfile.open(base) as tar:
                blobs = {sha256(tar.extractfile(m).read()) for m in tar if m.isfile()}
            fetched |= {key for key in locked.files if key.split("/")[1] in blobs}
        fetched |= {key for key in locked.files if "/contents-" in key}  # only `image` reads it
        # A wheel folder that was whole is not hashed again, and shares a mirror's unnoticed rot.
        assert locked.files - fetched <= self.excused
        return True

    @rule(project=projects, night=st.sampled_from(NIGHTS))
    def bump(self, project, night):
        self.relock(project, night)

    @rule(project=projects)
    def lock(self, project):
        if self.run(self.users[project], "lock"):
            self.adopt(project, self.locks[self.current[project]].folder)

    @rule(project=projects, night=st.sampled_from(NIGHTS))
    def change_the_rocm_version(self, project, night):
        self.relock(project, night, rocm="6.3" if self.keys[project]["rocm"] == "6.2" else "6.2")

    @rule(project=projects, night=st.sampled_from(NIGHTS), name=st.sampled_from(["one", "two"]))
    def rename_the_target(self, project, night, name):
        self.relock(project, night, name=name)

    @rule(
        project=projects, night=st.sampled_from(NIGHTS), version=st.sampled_from([*PYTHONS, None])
    )
    def change_the_python(self, project, night, version):
        address = f"{self.upstream.url}/pythons.test/{version}.tar.gz"
        self.relock(project, night, interpreter=address if version else "system")

    @rule(project=projects, night=st.sampled_from(NIGHTS), tag=st.sampled_from(BASES))
    def change_the_base(self, project, night, tag):
        self.relock(project, night, base_image=f"{self.registry.host}/base:{tag}")

    @rule(project=projects)
    def fetch(self, project):
        self.fetch_as(self.users[project], self.locks[self.current[project]])

    @rule(choice=st.integers(0, 9))
    def install_on_a_new_machine(self, choice):
        wanted = self.wanted()
        locked = self.locks[wanted[choice % len(wanted)]]
        succeeded = self.fetch_as(self.checkout_of(locked), locked, "--offline")
        assert succeeded == locked.downloaded_files.isdisjoint(self.excused)

    @rule(project=projects, damage=damages, choice=st.integers(0, 9), copies=st.booleans())
    def use_after_damage(self, project, damage, choice, copies):
        """As one step, so that commands meet damage more often than a `verify` mends it first."""
        self.damage(damage)
        self.install_on_a_new_machine(choice)
        if copies:
            self.move_to_a_copy()
        self.lock(project)

    @rule(night=st.sampled_from(NIGHTS), rocm=st.sampled_from(["6.2", "6.3"]), waits=st.booleans())
    def lock_in_a_second_worktree(self, night, rocm, waits):
        """It may then lie untouched, while the scheduled job runs in the first."""
        self.remove_the_worktree()
        user = self.worktree = InProcessUser(Path(tempfile.mkdtemp(dir=self.home)), self.upstream)
        self.users["ours"].sh("git", "worktree", "add", "-q", "--detach", user.root)
        shutil.rmtree(user.root / "locks", ignore_errors=True)
        user.settings(["torch"], project="ours", rocm=rocm, name="side")
        if not self.run(user, "lock", "--night", night):
            return
        contents = {path.name: path.read_bytes() for path in user.lock_folder().iterdir()}
        locked = Locked("side", user.read("rocmlock.toml"), contents)
        self.locks[locked.id], self.in_worktree = locked, {locked.id}
        for _ in range(2 * waits):
            self.scheduled_job("ours", KEEP_DAYS + 1, None, False)

    @rule()
    def remove_the_worktree(self):
        if self.worktree:
            self.users["ours"].sh("git", "worktree", "remove", "--force", self.worktree.root)
        self.worktree, self.in_worktree = None, set()

    @rule(project=projects, has_checksum=st.booleans())
    def resolve_after_a_record_rots(self, project, has_checksum):
        """One bit flips in what torch requires. On an otherwise sound mirror, `lock` must work."""
        if not has_checksum:
            without_checksums(self.storage)
        locked = self.locks[self.current[project]]
        [torch] = (key.removeprefix("files/") for key in locked.files if "/torch-" in key)
        for key, data in self.storage.objects().items():
            if key.startswith("records/") and torch in key:
                self.storage.overwrite(key, data.replace(b"Dist: filelock", b"Disu: filelock"))
                self.taken["rotten records"] += 1
        if self.run(self.users[project], "lock", "--upgrade-package", "pytorch-triton-rocm"):
            self.adopt(project, locked.folder)
            assert self.has_damage or self.current[project] == locked.id

    @rule(project=projects)
    def pin(self, project):
        if self.run(self.users[project], "mirror", "pin"):
            self.pinned.add(self.current[project])

    @rule(project=projects)
    def commit(self, project):
        self.prepare(self.users[project]).commit()

    @rule(project=projects, night=st.sampled_from(NIGHTS))
    def import_a_bump_made_elsewhere(self, project, night):
        locked = self.locks[self.current[project]]
        outside = self.checkout_of(locked)
        outside("lock", "--night", night)
        outside("bundle", "create", "bump.tar")
        if self.run(self.users[project], "bundle", "import", str(outside.root / "bump.tar")):
            self.adopt(project, locked.folder)

    @rule()
    def move_to_a_copy(self):
        destination = self.new_storage()
        if self.run(
            self.users["ours"], "mirror", "copy", self.storage.location, destination.location
        ):
            self.assert_no_hole(destination.objects())
            self.storage = destination

    @rule(project=projects, flags=st.sampled_from([(), ("--offline",)]))
    def verify(self, project, flags):
        """After a failure it is run again, as people do: the fault must not vanish unmended."""
        if any(self.run(self.users[project], "mirror", "verify", *flags) for _ in range(2)):
            self.assert_no_hole(self.storage.objects())
            self.has_damage = False

    @rule(
        project=projects,
        passes=st.sampled_from([0, 1, KEEP_DAYS + 1]),
        meanwhile=damages | st.none(),
        checks=st.sampled_from([True, True, False]),
    )
    def scheduled_job(self, project, passes, meanwhile, checks):
        """What a cron job does. As one step it is tried far more often than its parts in a row."""
        self.days_pass(passes)
        if meanwhile:
            self.damage(meanwhile)
        if checks:
            self.verify(project, ())
        self.gc(project)

    @rule(project=projects)
    def gc(self, project):
        before = intact(self.storage.objects())
        self.run(self.users[project], *GC, "--delete")
        collected = before - intact(self.storage.objects())
        self.taken["objects collected"] += len(collected)
        self.taken["Pythons collected"] += sum(
            key.endswith(".tar.gz") and "/layer-" not in key for key in collected
        )
        self.taken["layers collected"] += sum("/layer-" in key for key in collected)

    @rule(count=st.sampled_from([1, KEEP_DAYS - 1, KEEP_DAYS + 1, 200]))
    def days_pass(self, count):
        self.now += count * DAY

    @rule(damage=damages)
    def damage(self, damage):
        section, choice, how = damage
        objects = self.storage.objects()
        keys = sorted(key for key in objects if section in key and not key.startswith("damaged/"))
        if not keys or not objects[key := keys[choice % len(keys)]]:
            return
        # Deleting a claim or a pin is no damage that could be seen: it is how one is given up.
        if how == "delete" and not (key.startswith(("locks/", "pins/")) and key.endswith(".json")):
            self.storage.delete(key)
        elif how == "cut":
            self.storage.overwrite(key, objects[key][: len(objects[key]) // 2])
        else:
            self.storage.overwrite(key, bytes([objects[key][0] ^ 0x80]) + objects[key][1:])
        self.has_damage = True
        if key.startswith("files/"):
            self.excused.add(key)
            self.excused -= intact(self.storage.objects())  # a second flip undoes the first

    def assert_no_hole(self, objects):
        """Each lock that the mirror holds, claims or pins is whole, and so is each wanted one."""
        whole = intact(objects)
        named = {key.split("/")[1][:64] for key in objects if key.startswith(("locks/", "pins/"))}
        for lock_id in named.union(self.wanted()):
            assert f"locks/{lock_id}/pylock.toml" in whole
            assert files_of(objects[f"locks/{lock_id}/pylock.toml"]) <= whole

    @invariant()
    def wanted_files_are_intact_and_no_lease_is_left(self):
        self.taken["steps"] += 1
        objects = self.storage.objects()
        assert not any(key.startswith(("leases/", "collectors/")) for key in objects)
        whole = intact(objects)
        self.excused -= whole
        for lock_id in self.wanted():
            assert self.locks[lock_id].files - self.excused <= whole


@pytest.mark.exhaustive
@pytest.mark.timeout(0 if STEPS else 300)
@pytest.mark.parametrize(("backend", "quick_steps"), [("folder", 150), ("s3", 25)])
def test_no_order_of_commands_loses_a_wanted_file(
    backend, quick_steps, request, tmp_path, upstream, registry
):
    for rocm in ("6.2", "6.3"):
        fat(upstream, NIGHTS, rocm)
    for version in PYTHONS:
        upstream.put(f"/pythons.test/{version}.tar.gz", tiny(version).data)
    for tag in BASES:
        registry.put(f"base:{tag}", image(system(), {"tag": tag.encode()}))
    minio = request.getfixturevalue("minio") if backend == "s3" else None
    taken, steps = Counter(), STEPS or quick_steps

    def machine():
        return MirrorModel(
            tmp_path,
            upstream,
            registry,
            lambda path: Bucket(minio) if minio else Folder(path),
            taken,
        )

    limits = settings(
        max_examples=steps // STEPS_PER_RUN + 1,
        stateful_step_count=STEPS_PER_RUN,
        phases=[Phase.generate],
        derandomize=not STEPS,
    )
    run_state_machine_as_test(machine, settings=limits)
    while taken["steps"] < STEPS:  # a run may end early
        run_state_machine_as_test(machine, settings=settings(limits, max_examples=20))
    print(dict(taken))
    assert taken["steps"] >= steps / 2
    assert backend == "s3" or all(
        taken[what] for what in ("rotten records", "Pythons collected", "layers collected")
    )
