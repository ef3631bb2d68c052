"""A site's own classes of job: a TOML file of rules and examples, or a CSV file of examples."""

import csv
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobfit.errors import JobfitError
from jobfit.formats.source import open_text
from jobfit.settings.profiles import PROFILE_NAME

_LISTS = ("when", "job_names", "partitions", "accounts", "examples")
_HEADING = re.compile(r"job[\s_-]?id", re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class SiteClass:
    """One table of the file. Several may have one name, and a job then needs to meet only one."""

    name: str
    place: str  # Where it was read, for messages.
    description: str = ""
    when: tuple[str, ...] = ()
    job_names: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()  # Job ids.

    @property
    def has_rule(self) -> bool:
        return any((self.when, self.job_names, self.partitions, self.accounts))


def read_classes(path: Path) -> list[SiteClass]:
    with open_text(path) as text:
        lines = list(text.lines())
    is_toml = path.suffix.lower() == ".toml" or any(line.lstrip().startswith("[") for line in lines)
    classes = _from_toml(lines, str(path)) if is_toml else _from_csv(lines, str(path))
    if not classes:
        raise JobfitError(f"{path} defines no class")
    return classes


def _checked_name(name: object, place: str) -> str:
    if not isinstance(name, str) or not PROFILE_NAME.fullmatch(name):
        raise JobfitError(
            f"{place}: {name!r} cannot be a name; use up to 64 lower-case letters, digits, _ and -, "
            "starting with a letter"
        )
    return name


def _from_toml(lines: list[str], source: str) -> list[SiteClass]:
    try:
        found = tomllib.loads("\n".join(lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise JobfitError(f"{source}: {error}") from None
    tables = found.pop("class", [])
    if found or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise JobfitError(
            f"{source}: each class is a table that starts with [[class]], and nothing else belongs here"
        )
    return [_from_table(table, f"{source}, class {number}") for number, table in enumerate(tables, start=1)]


def _from_table(table: dict[str, Any], place: str) -> SiteClass:
    keys = ("name", "description", *_LISTS)
    if unknown := [key for key in table if key not in keys]:
        raise JobfitError(f"{place}: there is no key {unknown[0]!r}; the keys are {', '.join(keys)}")
    if "name" not in table:
        raise JobfitError(f"{place} has no name")
    name = _checked_name(table["name"], place)
    place = f"{place} ({name})"
    lists = {}
    for key in _LISTS:
        values = table.get(key, [])
        values = values if isinstance(values, list) else [values]
        if (key in table and not values) or not all(type(value) in (str, int) for value in values):
            raise JobfitError(f"{place}: {key} is a text or a list of texts, and not empty")
        lists[key] = tuple(map(str, values))
    return SiteClass(name=name, place=place, description=str(table.get("description", "")), **lists)


def _neither(source: str) -> JobfitError:
    return JobfitError(
        f"{source} is neither TOML with [[class]] tables nor CSV with the columns job_id and profile"
    )


def _id_and_class_columns(header: list[str], source: str) -> tuple[int, int]:
    headings = [re.sub(r"[\s_-]", "", heading).lower() for heading in header]
    class_heading = "profile" if "profile" in headings else "class"
    if "jobid" not in headings or class_heading not in headings:
        raise _neither(source)
    return headings.index("jobid"), headings.index(class_heading)


def _from_csv(lines: list[str], source: str) -> list[SiteClass]:
    numbered = [
        (number, line)
        for number, line in enumerate(lines, start=1)
        if line.strip(" \t,;|") and not re.match(r'\s*#|"?sep=', line)
    ]
    # A spreadsheet may have a title above its headings.
    heading = next((place for place, (_, line) in enumerate(numbered) if _HEADING.search(line)), None)
    if heading is None:
        raise _neither(source)
    numbered = numbered[heading:]
    delimiter = max(",;\t|", key=numbered[0][1].count)
    rows = csv.reader(
        (line + "\n" for _, line in numbered), delimiter=delimiter, skipinitialspace=delimiter != "\t"
    )

    def place_of_row() -> str:
        return f"{source}, line {numbered[rows.line_num - 1][0]}"

    examples: dict[str, list[str]] = {}
    try:
        columns = _id_and_class_columns(next(rows), source)
        for row in rows:
            place = place_of_row()
            job_id, name = (row[column].strip() if column < len(row) else "" for column in columns)
            if name and not job_id:
                raise JobfitError(f"{place}: the job id is missing")
            if name:
                examples.setdefault(_checked_name(name, place), []).append(job_id)
    except csv.Error as error:
        raise JobfitError(f"{place_of_row()}: {error}") from None
    return [SiteClass(name=name, place=source, examples=tuple(ids)) for name, ids in examples.items()]
