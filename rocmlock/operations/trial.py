"""`lock --test`: run a command in an environment of a lock that is not written yet."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from packaging.version import Version

from rocmlock.accelerators.accelerator import accelerator_for
from rocmlock.environment.plan import SyncOptions
from rocmlock.errors import Error
from rocmlock.locker.locker import Locker
from rocmlock.lockfile.diff import Diff
from rocmlock.lockfile.folder import readable_lock
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.nights import nights
from rocmlock.operations.sync import Syncer
from rocmlock.progress import Reporter
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.target import Target
from rocmlock.resolver.resolve import dated_pins
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.wheel.artifact import Artifact

_MOST_SHOWN = 10
#: A shell's exit statuses for a command that is not executable, or not found.
_COULD_NOT_START = (126, 127)


@dataclass(frozen=True, kw_only=True)
class LockTest:
    """A shell command that must succeed with a target's new lock."""

    command: str
    target: Target
    project: Project
    syncer: Syncer
    environ: Mapping[str, str]
    reporter: Reporter

    def run(self, diffs: Sequence[Diff]) -> None:
        """Raise Error unless the command succeeds, and that stands for all of these changes."""
        _require_coverage(self.target, diffs, self.reporter)
        change = next(diff for diff in diffs if diff.target == self.target.name)
        assert change.new is not None
        self.reporter.say(f"testing {self.target.name}: {self.command}")
        _require_success(self._status_with(change.new), change)

    def _status_with(self, lock: Lock) -> int:
        """Run the command in an environment of its own, so that the user's stays as it was."""
        work = self.project.work_folder(self.target) / "trial"
        environment = self.syncer.environment(work / "venv")
        try:
            self.syncer.sync(self.target, lock, environment, work, SyncOptions())
            env = environment.activated(self.environ, self.target)
            environment.require_visible(lock, env)
            return subprocess.run(self.command, shell=True, env=env, stdout=sys.stderr).returncode
        finally:
            shutil.rmtree(work, ignore_errors=True)

    def up_to_testable_night(
        self, upgrades: UpgradePolicy, targets: Sequence[Target], locker: Locker
    ) -> UpgradePolicy:
        """Turn a request for the newest night into one for the newest that the test stands for.

        That is a night which the tested target shares with each one that could move, and which
        takes none of them back. This downloads no wheel. If there is none, the request stays.
        """
        if len(targets) == 1 or not _asks_for_newest_night(upgrades, targets):
            return upgrades
        locks = {target.name: readable_lock(self.project.locks / target.name) for target in targets}
        locked = {
            name: lock.night if lock and lock.night else date.min for name, lock in locks.items()
        }
        on_offer = {}
        for target in targets:
            rows = nights(target, locks[target.name], locker, since=min(locked.values()))
            on_offer[target.name] = {row.night for row in rows if row.complete and not row.skipped}
        leaders = [t.name for t in targets if t.twin_of not in locks]
        if not all(on_offer[name] for name in leaders):
            return upgrades
        moving = [
            name for name, found in on_offer.items() if max(found, default=date.min) > locked[name]
        ]
        shared = on_offer[self.target.name].intersection(*(on_offer[name] for name in moving))
        newest = max(max(on_offer[name]) for name in leaders)
        night = max(shared, default=date.min)
        if not shared or night == newest or night < max(locked[name] for name in leaders):
            return upgrades
        lacking = ", ".join(name for name in on_offer if newest not in on_offer[name])
        self.reporter.warn(
            f"{night} is the newest night that can be tested: {lacking} lacks {newest}"
        )
        return replace(upgrades, night=night)


def _require_success(status: int, change: Diff) -> None:
    assert change.new is not None
    if status in _COULD_NOT_START:
        raise Error(
            f"the test could not start (status {status}), so {LOCKS}/ is left as it was",
            hint="check the command, and that the lock has the program that it runs",
        )
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        night, hint = change.new.night, "the wheels are mirrored; without --test, the lock is kept"
        if night and change.old and night != change.old.night:
            hint = f'to pass over this night from now on, add "{night}" to `skip-nights`'
        tried = [f"with {one.shown[1]}" for one in change.changes if one.new and change.old]
        raise Error(
            f"the test {how}, so {LOCKS}/ is left as it was", *tried[:_MOST_SHOWN], hint=hint
        )


def _asks_for_newest_night(upgrades: UpgradePolicy, targets: Sequence[Target]) -> bool:
    core = targets[0].stack.core
    if upgrades.night:
        return upgrades.night == date.max
    is_named = any(root.name == core for root in upgrades.constraints)
    return upgrades.upgrades(core) and not is_named and not any(map(dated_pins, targets))


def _require_coverage(target: Target, diffs: Sequence[Diff], reporter: Reporter) -> None:
    """Raise Error unless a test of this target's new lock stands for the changes to all of them.

    It cannot speak for a package that it lacks, such as a twin's Triton. Those move with the rest.
    """
    [own] = [diff for diff in diffs if diff.target == target.name]
    others = [diff for diff in diffs if diff is not own and diff.changes]
    tested = own.new
    assert tested is not None
    unseen = [line for diff in others for line in _unseen(diff, tested, target)]
    if not own.changes and not unseen:
        unseen = [f"{diff.target} changes, and {target.name} does not" for diff in others]
    if unseen:
        hint = "name only the targets that this machine can test, or lock without --test"
        core = tested.package(target.stack.core)
        if core and own.changes and any(_is_ahead(diff, tested, target) for diff in others):
            version = Version(core.file.version).public
            flag = f"--night {tested.night}" if tested.night else f"-P {core.name}=={version}"
            hint = f"try again with `{flag}`,\nor {hint}"
        raise Error(
            f"a test of {target.name} would not cover this change, so {LOCKS}/ is left as it was",
            *unseen[:_MOST_SHOWN],
            hint=hint,
        )
    in_stack = {p.name for diff in others if diff.new for p in diff.new.packages if p.rocm}
    moved = {change.name for diff in others for change in diff.changes if change.new}
    moved -= {f"({asset.name})" for asset in tested.assets}
    if absent := sorted(name for name in moved - in_stack if not tested.package(name)):
        reporter.warn(f"the test runs without {', '.join(absent)}, which {target.name} lacks")


def _unseen(diff: Diff, tested: Lock, target: Target) -> Iterator[str]:
    """Yield each night or version that a target moves to, where the tested lock has another."""
    assert diff.new is not None
    night = diff.new.night
    if night and night != tested.night and not (diff.old and diff.old.night == night):
        yield f"{diff.target} moves to {night}, and the test has {tested.night or 'no night'}"
        return
    for change in diff.changes:
        if change.new_asset and (had := tested.asset(change.new_asset.name)):
            if had.asked == change.new_asset.asked and diff.new.inputs.python == target.python:
                if had.label != change.new_asset.label:
                    yield f"{diff.target} moves to {change.new_asset}, and the test has {had.label}"
        new, seen = diff.new.package(change.name), tested.package(change.name)
        if not new or not seen or (new.rocm != seen.rocm and new.name != target.stack.core):
            continue  # the general index's namesake of a ROCm package is another package
        if target.stack.is_named_by_core(new.name) and not _has_accelerator(diff.new, target):
            continue  # each accelerator's torch names its own
        if not _is_same_release(target, new.file, seen.file):
            yield f"{diff.target} moves to {new.file}, and the test has {seen.file.version}"


def _has_accelerator(lock: Lock, target: Target) -> bool:
    """Whether a lock is for the same kind of accelerator as a target."""
    theirs = accelerator_for(lock.inputs.rocm, lock.inputs.archs, all_devices=False)
    return theirs.name == target.accelerator.name


def _is_same_release(target: Target, new: Artifact, seen: Artifact) -> bool:
    """Whether two wheels are of one night or, if the new one has no night, of one version."""
    ours, theirs = Version(new.version), Version(seen.version)
    if target.stack.may_include(new.name) and (night := target.stack.night(new.name, ours)):
        return night == target.stack.night(seen.name, theirs)
    return ours.public == theirs.public


def _is_ahead(diff: Diff, tested: Lock, target: Target) -> bool:
    """Whether a target takes a later core than the tested one, and could stop at that one."""
    core = target.stack.core
    new, seen = diff.new.package(core) if diff.new else None, tested.package(core)
    if not (diff.new and new and seen) or bool(diff.new.night) != bool(tested.night):
        return False
    goes_back = diff.old and diff.old.night and tested.night and tested.night < diff.old.night
    is_behind = Version(Version(seen.file.version).public) < Version(
        Version(new.file.version).public
    )
    return is_behind and not goes_back
