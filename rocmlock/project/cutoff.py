"""`exclude-newer`: the time after which uploads to the general index do not count."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import msgspec

from rocmlock.errors import UsageError

_AGE = re.compile(r"(\d{1,4}) *(h|hours?|d|days?|w|weeks?)|p(\d{1,4})([dw])|pt(\d{1,4})(h)")
_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}


class Cutoff(msgspec.Struct, frozen=True):
    """The first moment whose uploads are left out."""

    moment: datetime
    #: It was given as an age, so it moves with the clock and no lock records it.
    is_age: bool = False
    #: It stands in uv's settings, which lock formats 1 and 2 did not record.
    is_from_uv: bool = False

    @classmethod
    def parse(cls, text: str, place: str) -> "Cutoff":
        """Read an age, a time with its zone, or a date, which counts whole and in UTC."""
        text = text.strip()
        if age := _AGE.fullmatch(text.lower()):
            count, unit = filter(None, age.groups())
            now = datetime.fromtimestamp(time.time(), UTC)
            return cls(now - int(count) * _UNITS[unit[0]], is_age=True)
        with suppress(ValueError, OverflowError):
            day = date.fromisoformat(text)
            return cls(datetime(day.year, day.month, day.day, tzinfo=UTC) + _UNITS["d"])
        with suppress(ValueError, OverflowError):
            if (moment := datetime.fromisoformat(text.upper())).tzinfo:
                return cls(moment.astimezone(UTC))
        raise UsageError(
            f"{place}: `{text}` is not a date, a time with its zone, or an age",
            hint='write it like "2026-10-03", "2026-10-03T12:00:00Z" or "7 days"',
        )

    @property
    def recorded(self) -> str | None:
        """What a lock's inputs say of it. Such texts sort as their moments do."""
        return None if self.is_age else self.moment.strftime("%Y-%m-%dT%H:%M:%SZ")

    def admits(self, uploaded: str | None) -> bool | None:
        """Whether an upload time from an index is early enough, or None if it is no time."""
        try:
            moment = datetime.fromisoformat(uploaded or "")
        except ValueError:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC) < self.moment
