"""When a timed loop fires. All of it is a function of the trigger and the times given."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, available_timezones

import msgspec

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.settings.options import seconds_in

MIN_INTERVAL_SECONDS = 1
MAX_INTERVAL_SECONDS = 10 * 366 * 86_400
# Counting missed cron times stops here, so that a long absence costs no long computation.
MAX_COUNTED = 10_000
YEARS = range(1971, 9000)
CRON_FIELDS = 5
SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Every(Value, frozen=True, tag="every"):
    seconds: float
    # The times are whole intervals from this one, so they never drift.
    start: float = msgspec.field(default_factory=lambda: float(int(time.time())))

    def __str__(self) -> str:
        units = {"d": 86_400, "h": 3600, "m": 60}
        unit = next((unit for unit, size in units.items() if self.seconds % size == 0), "s")
        return f"every {self.seconds / units.get(unit, 1):g}{unit}"


class Cron(Value, frozen=True, tag="cron"):
    expression: str
    tz: str = "UTC"

    def __str__(self) -> str:
        return f"cron {self.expression} ({self.tz})"


class At(Value, frozen=True, tag="at"):
    time: float

    def __str__(self) -> str:
        return f"once, at {iso(self.time)}"


Timed = Every | Cron | At


def times(trigger: Timed, after: float) -> Iterator[float]:
    match trigger:
        case At(at) if at > after:
            yield at
        case Every(seconds, start):
            count = max(1, math.floor((after - start) / seconds))
            while True:
                if (at := start + count * seconds) > after:
                    yield at
                count += 1
        case Cron():
            for moment in _cron_moments(trigger, after):
                # A repeated hour can map back, and several times in a skipped one map to one.
                if moment.timestamp() > after:
                    yield (after := moment.timestamp())


def following(trigger: Timed, after: float) -> float | None:
    return next(times(trigger, after), None)


def catch_up(trigger: Timed, due: float, now: float) -> tuple[int, float | None]:
    """Counts the times after `due` that have passed, and finds the next."""
    upcoming = following(trigger, now)
    if isinstance(trigger, Every) and upcoming:
        return max(0, round((upcoming - due) / trigger.seconds) - 1), upcoming
    passed = takewhile(lambda at: at <= now, times(trigger, due))
    return len(list(islice(passed, MAX_COUNTED))), upcoming


def _cron_moments(cron: Cron, after: float) -> Iterator[datetime]:
    from cronsim import CronSim, CronSimError

    expression = SHORTHANDS.get(cron.expression.strip().lower(), cron.expression)
    hint = "Write minute, hour, day, month and weekday, as in '30 9 * * mon-fri'."
    try:
        if len(expression.split()) != CRON_FIELDS:
            raise CronSimError("it needs five fields")
        return CronSim(expression, datetime.fromtimestamp(after, zone_named(cron.tz)))
    except (CronSimError, ValueError) as error:
        raise UsageError(f"{expression[:80]!r} is no cron expression: {error}", hint) from None


def check(trigger: Timed) -> None:
    match trigger:
        case Every(seconds) if not MIN_INTERVAL_SECONDS <= seconds <= MAX_INTERVAL_SECONDS:
            raise UsageError("a loop's interval is between a second and ten years")
        case Every(start=at) | At(at) if not 0 <= at < (YEARS.stop - 1970) * 365 * 86_400:
            raise UsageError(f"a loop's time has to be before the year {YEARS.stop}")
        case Cron() if following(trigger, time.time()) is None:
            raise UsageError(f"no date fits {trigger.expression!r}")


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.casefold() == name.strip().replace(" ", "_").casefold():
                return ZoneInfo(known)
    raise UsageError(f"there is no time zone {name[:80]!r}", "Name one such as Europe/Paris.")


def local_zone(env: Mapping[str, str]) -> str:
    """Returns the name of this machine's time zone.

    The name is recorded, so that a daemon in another zone keeps the times that were meant.
    """
    named = env.get("TZ", "").lstrip(":") or "/etc/localtime"
    if named.startswith("/"):
        _, found, named = os.path.realpath(named).rpartition("zoneinfo/")
        return named if found else "UTC"
    return named


def parse_time(text: str, zone: str | None, now: float, *, past: bool = False) -> float:
    """Reads an ISO time, a time of day, or a duration. The last two are counted from `now`."""
    text, tz = text.strip().upper(), zone_named(zone) if zone else None
    hint = "Write it as 2030-01-31T09:00, 09:00 or 2h."
    try:
        if text[-1:] in ("S", "M", "H", "D"):
            at = now + seconds_in(text) * (-1 if past else 1)
        elif ":" in text[:3]:
            at = _time_of_day(text, datetime.fromtimestamp(now, tz), past)
        else:
            moment = datetime.fromisoformat(text)
            at = (moment if moment.tzinfo else moment.replace(tzinfo=tz)).timestamp()
        if datetime.fromtimestamp(at).year in YEARS:
            return at
    except (UsageError, ValueError, OverflowError, OSError):
        pass
    raise UsageError(f"{text[:80]!r} is not a time", hint)


def parse_since(text: str) -> float:
    """Reads the start of a report: a duration ago, a time of day or an ISO time."""
    return parse_time(text, None, time.time(), past=True)


def _time_of_day(text: str, now: datetime, past: bool) -> float:
    clock = datetime.strptime(text, "%H:%M").time()
    days = (datetime.fromordinal(now.toordinal() + offset) for offset in (-1, 0, 1))
    near = [datetime.combine(day, clock, now.tzinfo).timestamp() for day in days]
    earlier = [at for at in near if at <= now.timestamp()]
    return earlier[-1] if past else near[len(earlier)]


def iso(at: float, trigger: object = None) -> str:
    """Writes a time with its offset: in a cron trigger's zone, and otherwise in this machine's."""
    return _local(at, trigger).isoformat(timespec="seconds")


def in_words(at: float, trigger: object = None) -> str:
    """As `iso`, but for a reader: with the weekday, and the name of the zone."""
    moment = _local(at, trigger)
    zone = trigger.tz if isinstance(trigger, Cron) else moment.tzname()
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M} {zone}"


def _local(at: float, trigger: object) -> datetime:
    zone = zone_named(trigger.tz) if isinstance(trigger, Cron) else None
    return datetime.fromtimestamp(at, UTC).astimezone(zone)
