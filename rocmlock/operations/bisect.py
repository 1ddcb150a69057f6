"""`bisect`: the first night on which a command fails."""

import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Literal

import msgspec

from rocmlock import disk
from rocmlock.errors import Error, UsageError
from rocmlock.lockfile import pylock
from rocmlock.lockfile.lock import Lock
from rocmlock.operations import sync
from rocmlock.operations.nights import nights
from rocmlock.operations.session import Session
from rocmlock.operations.steps.moves import Moves
from rocmlock.operations.steps.relock import relock
from rocmlock.progress import plural
from rocmlock.resolve.explain import Unsatisfiable
from rocmlock.rocm.routing import TORCH
from rocmlock.rocm.stamps import spell_night
from rocmlock.target import Target

_SKIP = 125
Verdict = Literal["good", "bad", "skip"]


class Trial(msgspec.Struct, frozen=True):
    night: date
    verdict: Verdict
    #: PyTorch's commit, where the wheel records it.
    commit: str | None = None


class _Journal(msgspec.Struct):
    question: list[str]
    trials: dict[date, Trial] = {}


@dataclass(frozen=True)
class Outcome:
    last_good: Trial
    first_bad: Trial
    #: Nights in between that could not be tested. The fault may have come with any of them.
    skipped: list[date]


class Bisection:
    def __init__(
        self,
        session: Session,
        target: Target,
        lock: Lock,
        command: Sequence[str],
        may_compile: bool,
    ) -> None:
        self._session, self._lock, self._command = session, lock, command
        self._may_compile = may_compile
        self._target = target if may_compile else self._without_compiled(target)
        self._work = session.project.work_folder(target) / "bisect"
        self._journal_path = self._work / "journal.json"

    def run(self, good: date, bad: date, *, restart: bool) -> Outcome:
        if good >= bad:
            hint = "to find the night that fixed something, make the command fail when it works"
            raise UsageError("--good must be earlier than --bad", hint=hint)
        with self._session.exclusive(self._work / "bisecting"):
            journal = self._open_journal(good, bad, restart)
            low, high = self._end(journal, good, "good"), self._end(journal, bad, "bad")
            rows = nights(self._session, self._target, self._lock, low.night, high.night)
            between = sorted(
                r.night for r in rows if r.complete and low.night < r.night < high.night
            )
            skipped = []
            while between:
                self._session.reporter.say(f"{plural(len(between), 'night')} left")
                night = between.pop(len(between) // 2)
                trial = self._trial(journal, night, exactly=True)
                if trial.verdict == "skip":
                    skipped.append(night)
                elif trial.verdict == "good":
                    low = trial
                else:
                    high = trial
                between = [night for night in between if low.night < night < high.night]
            self._journal_path.unlink()
        return Outcome(low, high, sorted(n for n in skipped if low.night < n < high.night))

    def _without_compiled(self, target: Target) -> Target:
        names = {name for name, entry in target.builds.items() if entry.is_native}
        for name in sorted(names):
            self._session.reporter.warn(f"leaving out {name}; --build compiles it for each night")
        torch = [w for name in names for w in target.builds[name].requires if w.name == TORCH]
        return replace(
            target,
            requirements=(*(w for w in target.requirements if w.name not in names), *torch),
            exclude=target.exclude | names,
            builds={name: entry for name, entry in target.builds.items() if name not in names},
        )

    def _open_journal(self, good: date, bad: date, restart: bool) -> _Journal:
        lock_id = pylock.id_of(self._lock)
        question = [str(good), str(bad), lock_id, str(self._may_compile), *self._command]
        try:
            journal = msgspec.json.decode(self._journal_path.read_bytes(), type=_Journal)
        except (FileNotFoundError, msgspec.DecodeError):
            return _Journal(question)
        if restart or journal.question != question:
            return _Journal(question)
        self._session.reporter.say("resuming; --restart forgets the earlier runs")
        return journal

    def _end(self, journal: _Journal, night: date, expected: Verdict) -> Trial:
        trial = self._trial(journal, night, exactly=False)
        if trial.verdict != expected:
            self._journal_path.unlink()
            found = "skipped" if trial.verdict == "skip" else trial.verdict
            raise Error(
                f"--{expected} {spell_night(night)} is {found}"
                + f" (its night is {trial.night})" * (trial.night != night),
                hint="the command must exit 0 on the good night, and 1 to 124 on the bad one",
            )
        return trial

    def _trial(self, journal: _Journal, night: date, *, exactly: bool) -> Trial:
        if night not in journal.trials:
            journal.trials[night] = self._test(night, exactly)
            disk.write_atomically(self._journal_path, msgspec.json.encode(journal))
        trial = journal.trials[night]
        self._session.reporter.say(f"{trial.night}: {trial.verdict}")
        return trial

    def _test(self, night: date, exactly: bool) -> Trial:
        session, moves = self._session, Moves(night=night, may_compile=self._may_compile)
        session.reporter.say(f"trying {spell_night(night)}")
        try:
            lock = relock(session, self._target, self._lock, moves)
        except Unsatisfiable as failure:
            if not exactly:
                raise
            session.reporter.warn(failure.cause)
            return Trial(night, "skip")
        if exactly and lock.night != night:
            return Trial(night, "skip")
        venv = sync.sync(session, self._target, lock, self._work, sync.Options()).venv
        session.mirror.end_writing()  # a long test must not hold up gc
        return Trial(lock.night or night, self._judge(venv), _torch_commit(venv))

    def _judge(self, venv: Path) -> Verdict:
        try:
            env = sync.activated(venv)
            status = subprocess.run(self._command, env=env, stdout=sys.stderr).returncode
        except OSError as failure:
            cause = f"cannot run {self._command[0]}: {failure.strerror}"
            raise UsageError(cause, hint="check the command after `--`") from None
        if not 0 <= status < 128:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise Error(
                f"the command {how}, which stops the bisection",
                hint="run it again to resume; to count a crash as bad, use sh -c '… || exit 1'",
            )
        return "good" if status == 0 else "skip" if status == _SKIP else "bad"


def _torch_commit(venv: Path) -> str | None:
    for file in venv.glob("lib/python*/site-packages/torch/version.py"):
        if found := re.search(
            rb"""git_version\b.*?=\s*['"]([0-9a-f]{7,40})['"]""", file.read_bytes()
        ):
            return found[1].decode()
    return None
