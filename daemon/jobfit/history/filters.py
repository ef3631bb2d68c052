"""The flags that pick jobs, spelled as sacct's."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.formats.local_time import zone_named
from jobfit.formats.values import parse_state
from jobfit.options.common import parse_clusters, split_list
from jobfit.options.groups import OptionGroup
from jobfit.settings import Settings
from jobfit.store.runs import RunFilter
from jobfit.units import DAY, HOUR, MINUTE

_TIMES = "2025-03-01, 2025-03-01T10:00, today or now-7days"
_DAYS_FROM_TODAY = {"today": 0, "midnight": 0, "yesterday": -1, "tomorrow": 1}
_SECONDS_OF_UNIT = {"seconds": 1, "minutes": MINUTE, "hours": HOUR, "days": DAY, "weeks": 7 * DAY}


def start_flag(help_text: str) -> Any:
    return typer.Option("-S", "--starttime", metavar="TIME", help=help_text)


def end_flag(help_text: str) -> Any:
    return typer.Option("-E", "--endtime", metavar="TIME", help=help_text)


StartOption = Annotated[str | None, start_flag(f"Jobs not over by then: {_TIMES}.")]
EndOption = Annotated[str | None, end_flag("Jobs submitted by then.")]
UserOption = Annotated[str | None, typer.Option("-u", "--user", metavar="LIST", help="Only these users.")]
AccountOption = Annotated[
    str | None, typer.Option("-A", "--accounts", "--account", metavar="LIST", help="Only these accounts.")
]
PartitionOption = Annotated[
    str | None, typer.Option("-r", "--partition", metavar="LIST", help="Only these partitions.")
]
JobOption = Annotated[
    str | None, typer.Option("-j", "--jobs", metavar="LIST", help="Only these jobs or arrays.")
]
ClusterOption = Annotated[
    str | None, typer.Option("-M", "--clusters", "--cluster", metavar="LIST", help="Only these clusters.")
]
QosOption = Annotated[str | None, typer.Option("-q", "--qos", metavar="LIST", help="Only these QOS.")]
NameOption = Annotated[str | None, typer.Option("--name", metavar="LIST", help="Only jobs of these names.")]


@dataclass(frozen=True, kw_only=True)
class Filters(OptionGroup):
    start: StartOption = None
    end: EndOption = None
    users: UserOption = None
    accounts: AccountOption = None
    partitions: PartitionOption = None
    job_ids: JobOption = None
    clusters: ClusterOption = None

    def run_filter(self, settings: Settings) -> RunFilter:
        time_zone = settings.history.time_zone
        start_time = parse_time_flag(self.start, time_zone) if self.start else None
        end_time = parse_time_flag(self.end, time_zone) if self.end else None
        if start_time is not None and end_time is not None and end_time < start_time:
            raise JobfitError(f"-E {self.end} is before -S {self.start}")
        return RunFilter(
            start_time=start_time,
            end_time=end_time,
            users=split_list(self.users),
            accounts=split_list(self.accounts),
            partitions=split_list(self.partitions),
            job_ids=split_list(self.job_ids),
            clusters=parse_clusters(self.clusters),
        )


def parse_states(text: str | None) -> tuple[State, ...]:
    words = split_list(text)
    try:
        return () if words == ("all",) else tuple(filter(None, map(parse_state, words)))
    except ValueError:
        raise JobfitError(f"--state {text}: the states are {', '.join(State)}; give some, or all") from None


def parse_time_flag(text: str, time_zone: str) -> int:
    """A time as sacct's -S and -E take it."""
    try:
        return int(_time_named(text.strip().lower(), datetime.now(zone_named(time_zone))).timestamp())
    except (ValueError, OverflowError, OSError):
        raise JobfitError(f"{text!r} is not a time such as {_TIMES}") from None


def _time_named(word: str, now: datetime) -> datetime:
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if word in _DAYS_FROM_TODAY:
        return today + timedelta(days=_DAYS_FROM_TODAY[word])
    if match := re.fullmatch(r"now(?:([+-][0-9]{1,9})([a-z]*))?", word):
        for unit, seconds in _SECONDS_OF_UNIT.items():
            if unit.startswith(match[2] or "s"):
                return datetime.fromtimestamp(now.timestamp() + int(match[1] or 0) * seconds, UTC)
    if re.fullmatch(r"[0-9]{9,10}", word):
        return datetime.fromtimestamp(int(word), UTC)
    is_time_of_day = re.fullmatch(r"[0-9]{2}:[0-9:]+", word)
    time = datetime.fromisoformat(f"{today.date()}T{word}" if is_time_of_day else word.upper())
    return time.replace(tzinfo=time.tzinfo or now.tzinfo)
