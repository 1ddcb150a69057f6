"""`bisect`: the first night on which a command fails."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Literal

import msgspec

from rocmlock import disk
from rocmlock.accelerators import commits
from rocmlock.accelerators.stamps import spell_night
from rocmlock.environment.environment import Environment
from rocmlock.environment.plan import SyncOptions
from rocmlock.errors import Error, UsageError
from rocmlock.locker.locker import Locker
from rocmlock.locker.patching import PatchFailed
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.nights import nights
from rocmlock.operations.sync import Syncer
from rocmlock.progress import Reporter, plural
from rocmlock.project.target import Target
from rocmlock.resolver.explain.conflict import Unsatisfiable
from rocmlock.resolver.upgrades import UpgradePolicy

_SKIP_STATUS = 125
Verdict = Literal["good", "bad", "skip"]


class Trial(msgspec.Struct, frozen=True):
    """The result of running the command on one night."""

    night: date
    verdict: Verdict
    #: PyTorch's commit, where the wheel records it.
    commit: str | None = None


class _Journal(msgspec.Struct):
    """The trials so far. They count again after an interruption if the question is the same."""

    question: list[str]
    trials: dict[date, Trial] = {}


@dataclass(frozen=True)
class Outcome:
    last_good: Trial
    first_bad: Trial
    #: Nights in between that could not be tested. The fault may have come with any of them.
    skipped: list[date]


@dataclass(frozen=True, kw_only=True)
class NightTester:
    """Runs a command in an environment of any night, with a lock's other packages held."""

    target: Target
    lock: Lock
    command: Sequence[str]
    may_compile: bool
    #: The folder for its wheels and environment.
    work: Path
    environ: Mapping[str, str]
    locker: Locker
    syncer: Syncer
    reporter: Reporter

    def test(self, night: date, *, exactly: bool) -> Trial:
        """Test a night or, unless `exactly` is set, the newest complete one before it."""
        self.reporter.say(f"trying {spell_night(night)}")
        upgrades = UpgradePolicy(night=night, may_compile=self.may_compile)
        try:
            [lock] = self.locker.lock([(self.target, self.lock)], upgrades)
        except (Unsatisfiable, PatchFailed) as failure:
            if not exactly:
                raise
            self.reporter.warn(failure.cause)
            return Trial(night, "skip")
        if exactly and lock.night != night:
            return Trial(night, "skip")
        environment = self.syncer.environment(self.work / "venv")
        self.syncer.sync(self.target, lock, environment, self.work, SyncOptions())
        environment.require_visible(lock, environment.activated(self.environ, self.target))
        self.syncer.store.mirror.end_transaction()  # a long test must not hold up gc
        return Trial(lock.night or night, self._run(environment), _torch_commit(environment.path))

    def _run(self, environment: Environment) -> Verdict:
        try:
            env = environment.activated(self.environ, self.target)
            status = subprocess.run(self.command, env=env, stdout=sys.stderr).returncode
        except OSError as failure:
            cause = f"cannot run {self.command[0]}: {failure.strerror}"
            raise UsageError(cause, hint="check the command after `--`") from None
        if not 0 <= status < 128:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise Error(
                f"the command {how}, which stops the bisection",
                hint="run it again to resume; to count a crash as bad, use sh -c '… || exit 1'",
            )
        if status == _SKIP_STATUS:
            return "skip"
        return "good" if status == 0 else "bad"


def without_native_builds(target: Target, reporter: Reporter) -> Target:
    """Leave out the packages that each night would compile, but keep the torch that they need."""
    names = {name for name, entry in target.builds.items() if entry.is_native}
    for name in sorted(names):
        reporter.warn(f"leaving out {name}; --build compiles it for each night")
    core = [r for n in names for r in target.builds[n].requires if r.name == target.stack.core]
    return replace(
        target,
        requirements=(*(root for root in target.requirements if root.name not in names), *core),
        exclude=target.exclude | names,
        builds={name: entry for name, entry in target.builds.items() if name not in names},
    )


def bisect(tester: NightTester, good: date, bad: date, *, restart: bool) -> Outcome:
    """Check both ends, then halve the complete nights between them until none is left."""
    if good >= bad:
        hint = "to find the night that fixed something, make the command fail when it works"
        raise UsageError("--good must be earlier than --bad", hint=hint)
    with disk.taking_turns(tester.work / "bisecting", tester.reporter):
        trials = _Trials(tester, good, bad, restart)
        low, high = trials.check_end(good, "good"), trials.check_end(bad, "bad")
        rows = nights(tester.target, tester.lock, tester.locker, low.night, high.night)
        untested = sorted(row.night for row in rows if row.complete and not row.skipped)
        skipped = []
        while untested := [night for night in untested if low.night < night < high.night]:
            tester.reporter.say(f"{plural(len(untested), 'night')} left")
            night = untested.pop(len(untested) // 2)
            trial = trials.get(night, exactly=True)
            if trial.verdict == "skip":
                skipped.append(night)
            elif trial.verdict == "good":
                low = trial
            else:
                high = trial
        trials.forget()
    return Outcome(low, high, sorted(n for n in skipped if low.night < n < high.night))


class _Trials:
    """Tests each night once, and keeps the results on disk until the bisection ends."""

    def __init__(self, tester: NightTester, good: date, bad: date, restart: bool) -> None:
        self._tester, self._path = tester, tester.work / "journal.json"
        question = [str(good), str(bad), formats.id_of(tester.lock), str(tester.may_compile)]
        self._journal = _Journal([*question, *tester.command])
        try:
            earlier = msgspec.json.decode(self._path.read_bytes(), type=_Journal)
        except (FileNotFoundError, msgspec.DecodeError):
            return
        if not restart and earlier.question == self._journal.question:
            tester.reporter.say("resuming; --restart forgets the earlier runs")
            self._journal = earlier

    def get(self, night: date, *, exactly: bool) -> Trial:
        if night not in self._journal.trials:
            self._journal.trials[night] = self._tester.test(night, exactly=exactly)
            disk.write_atomically(self._path, msgspec.json.encode(self._journal))
        trial = self._journal.trials[night]
        self._tester.reporter.say(f"{trial.night}: {trial.verdict}")
        return trial

    def check_end(self, night: date, expected: Verdict) -> Trial:
        trial = self.get(night, exactly=False)
        if trial.verdict == expected:
            return trial
        self.forget()
        found = "skipped" if trial.verdict == "skip" else trial.verdict
        cause = f"--{expected} {spell_night(night)} is {found}"
        if trial.night != night:
            cause += f" (its night is {trial.night})"
        hint = "the command must exit 0 on the good night, and 1 to 124 on the bad one"
        raise Error(cause, hint=hint)

    def forget(self) -> None:
        self._path.unlink()


def _torch_commit(venv: Path) -> str | None:
    file = next(venv.glob(f"lib/python*/site-packages/{commits.VERSION_FILE}"), None)
    return commits.commit_in(file.read_bytes()) if file else None
