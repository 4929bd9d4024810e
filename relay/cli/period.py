"""`--since` and `--until`: times as people type them, in the local zone unless they name one."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from functools import wraps
from typing import Any

import click

from relay.units import Duration, to_instant

EXAMPLES = "12h, 22:00, yesterday, 'yesterday 22:00', 2026-12-24 or 2026-12-24T22:00Z"
_MOMENT = re.compile(
    r"(?P<day>today|yesterday|\d{4}-\d\d-\d\d)?[ t]*(?P<clock>\d\d?:\d\d(?::[\d.]+)? ?(?:z|[+-][\d:]+)?)?"
)

Command = Callable[..., Any]


@dataclass(frozen=True)
class Period:
    """From `since` up to, but not including, `until`. Both are instants as records hold them."""

    since: str = ""
    until: str = "9"

    def __contains__(self, instant: str) -> bool:
        return self.since <= instant < self.until


def parse_moment(text: str, now: float, end_of_day: bool = False) -> str:
    """Parse a time as an instant.

    A day alone means its start, or with `end_of_day` its end. A time of day alone means its latest
    occurrence.
    """
    typed = " ".join(text.lower().split())
    with suppress(ValueError, OverflowError, OSError):
        if typed == "now":
            return to_instant(now)
        if not (parts := _MOMENT.fullmatch(typed)) or not typed:
            if typed[-1:].isdigit():
                raise ValueError
            return to_instant(now - Duration.parse(typed.removesuffix(" ago")))
        today = date.fromtimestamp(now)
        named = {None: today, "today": today, "yesterday": today - timedelta(1)}
        day = named.get(parts["day"]) or date.fromisoformat(parts["day"])
        if not parts["clock"]:
            return to_instant(datetime.combine(day + timedelta(end_of_day), time_of_day()).timestamp())
        clock = time_of_day.fromisoformat(re.sub(r"^(?=\d:)", "0", parts["clock"].replace(" ", "").upper()))
        moment = datetime.combine(day, clock)
        if not parts["day"] and moment.timestamp() > now:
            moment -= timedelta(1)
        return to_instant(moment.timestamp())
    raise ValueError(f"{text!r} is not a time such as {EXAMPLES}")


def since_option(command: Command) -> Command:
    return click.option("--since", metavar="TIME", callback=_parse, help=f"Such as {EXAMPLES}.")(command)


def period_options(command: Command) -> Command:
    """Add --since and --until to a command, which gets a `period`."""

    @since_option
    @click.option("--until", metavar="TIME", callback=_parse, help="Likewise. A day alone is included whole.")
    @wraps(command)
    def with_period(since: str | None, until: str | None, **arguments: Any) -> Any:
        period = Period(since or Period.since, until or Period.until)
        if until and period.since > period.until:
            raise click.UsageError(
                f"--since ({local(period.since)}) is after --until ({local(period.until)})"
            )
        return command(period=period, **arguments)

    return with_period


def local(instant: str, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromisoformat(instant).astimezone().strftime(form)


def _parse(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    try:
        return None if text is None else parse_moment(text, time.time(), param.name == "until")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
