"""Who gets which mail for a week, and what it says."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import FileSystemLoader, StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

from jobfit.errors import JobfitError
from jobfit.features.mail.settings import DOMAIN, LOCAL_PART, MailSettings
from jobfit.formats.local_time import zone_named
from jobfit.history.savings import Saving, best_savings
from jobfit.history.waste import Period, read_period, run_waste, sum_waste, waste_line, waste_sections
from jobfit.options.common import split_list
from jobfit.render.sections import terminal_text
from jobfit.schedulers.interface import Role, SchedulerError, scheduler_of
from jobfit.settings import Settings
from jobfit.store.choices import read_choices
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter
from jobfit.units import printable

STOPPED = "mail_stopped"  # The name of a user's Choice.
OWN_TEMPLATES = Path(__file__).parent
_MAX_CHANGES, _MAX_ROWS, _WIDTH = 3, 10, 100


@dataclass(frozen=True, slots=True)
class Letter:
    kind: str  # user, cluster, or account:NAME
    user: str
    address: str | None  # None where the user's name makes no address.
    subject: str
    body: str


def last_week(settings: Settings, now: float) -> date:
    """The Monday of the latest week that is over."""
    today = datetime.fromtimestamp(now, zone_named(settings.history.time_zone)).date()
    return today - timedelta(days=today.weekday() + 7)


def week_span(settings: Settings, monday: date) -> tuple[int, int]:
    zone = zone_named(settings.history.time_zone)
    start, end = (
        int(datetime.combine(monday + timedelta(days), time(), zone).timestamp()) for days in (0, 7)
    )
    return start, end


def write_letters(
    store: Store, settings: Settings, monday: date, on_fault: Callable[[str], None]
) -> list[Letter]:
    """All are written before any is sent, so that a faulty template sends none."""
    mail, cluster = settings.of(MailSettings), settings.daemon.cluster
    start, end = week_span(settings, monday)
    period = read_period(store, RunFilter(start_time=start, end_time=end, clusters=split_list(cluster)), end)
    stopped = {choice.user for choice in read_choices(store, cluster) if choice.name == STOPPED}
    try:
        roles = {} if settings.daemon.scheduler == "none" else scheduler_of(settings).roles()
    except SchedulerError as error:
        on_fault(f"no coordinator is known, so none gets a mail yet: {error}")
        roles = {}
    templates = _templates(mail.templates)
    common = {"week": str(monday), "on_cluster": f" on {cluster}" if cluster else ""}
    letters = []
    for kind, user, values in _contents(period, settings, roles):
        if user not in stopped:
            text = _render(
                templates, f"{kind.partition(':')[0]}.txt", common | values | {"user": printable(user)}
            )
            subject, _, body = text.lstrip().partition("\n")
            letters.append(
                Letter(kind, user, _address(user, mail), printable(subject.strip()), body.lstrip("\n"))
            )
    return letters


def _contents(
    period: Period, settings: Settings, roles: Mapping[str, Role]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    mail, prices = settings.of(MailSettings), settings.prices

    def overview(of: Period, by: str) -> dict[str, Any]:
        rows, total = sum_waste(of, by, prices)
        sections = waste_sections(rows, total, by, prices.currency, top=_MAX_ROWS)
        tables = terminal_text("", [each for each in sections if each.key != "time"], {}, _WIDTH)
        changes = best_savings(of.runs, 1)[:_MAX_CHANGES]
        return {"summary": waste_line(total), "total": total, "tables": tables[1:], "changes": changes}

    by_user: defaultdict[str, list[Saving]] = defaultdict(list)
    for saving in best_savings(period.runs, _MAX_CHANGES):
        by_user[saving.user].append(saving)
    for row in sum_waste(period, "user", prices)[0]:
        changes = by_user[printable(row["name"])]
        if changes and sum(each.core_hours for each in changes) >= mail.least_core_hours:
            yield "user", row["name"], {"summary": waste_line(row), "total": row, "changes": changes}

    wastes = period.runs.group_by("account").agg(waste=run_waste().sum()).drop_nulls().sort("account")
    for account in wastes.filter(pl.col("waste") >= mail.least_core_hours)["account"]:
        if coordinators := [user for user, role in roles.items() if account in role.accounts]:
            before = None if period.before is None else period.before.filter(account=account)
            values = overview(Period(period.runs.filter(account=account), before), "user")
            yield from (
                (f"account:{account}", user, values | {"account": printable(account)})
                for user in coordinators
            )

    if mail.admins and not period.runs.is_empty():
        values = overview(period, "user")
        yield from (("cluster", admin, values) for admin in dict.fromkeys(mail.admins))


def _address(user: str, mail: MailSettings) -> str | None:
    if re.fullmatch(f"{LOCAL_PART}@{DOMAIN}", user):  # As directories name users, and as admins may be given.
        return user
    if not re.fullmatch(LOCAL_PART, user):
        return None
    return f"{user}@{mail.domain}" if mail.domain else user


def _templates(folder: str) -> SandboxedEnvironment:
    if folder and not Path(folder).is_dir():
        raise JobfitError(f"mail.templates: there is no folder {folder}")
    return SandboxedEnvironment(
        loader=FileSystemLoader([*filter(None, [folder]), OWN_TEMPLATES], encoding="utf-8-sig"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )


def _render(templates: SandboxedEnvironment, name: str, values: Mapping[str, Any]) -> str:
    try:
        return templates.get_template(name).render(values)
    except TemplateSyntaxError as error:
        raise JobfitError(f"{error.filename}, line {error.lineno}: {error.message}") from None
    except Exception as error:  # A site's template can raise anything.
        raise JobfitError(f"the template {name} in mail.templates: {error}") from None
