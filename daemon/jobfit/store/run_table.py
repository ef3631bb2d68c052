"""The table of runs, for the modules that query it."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    FromClause,
    Text,
    any_,
    column,
    func,
    literal,
    select,
    table,
)

from jobfit.formats.run_frame import RUN_FIELDS
from jobfit.store.database import Store

NOT_ENDED = 2**62  # The last_time of a run that has not ended.
LAST_RUN_ID = "last run id"
RUNS = table("runs", *map(column, RUN_FIELDS), column("id", BigInteger), column("last_time", BigInteger))
RUN_COLUMNS = tuple(RUNS.c[name] for name in RUN_FIELDS)
# Written as its index is, so that both databases see that the index applies.
HAS_OWN_JOB_ID = RUNS.c.job_id != RUNS.c.raw_job_id


def as_rows(store: Store, values: Sequence[str]) -> FromClause:
    """A table with the one column `value`, from one parameter."""
    if store.is_sqlite:
        return func.json_each(json.dumps(values)).table_valued("value")
    return func.unnest(literal(list(values), ARRAY(Text))).table_valued("value").render_derived()


def is_one_of(store: Store, value: ColumnElement[Any], choices: Sequence[str]) -> ColumnElement[bool]:
    """IN with one parameter, however many choices there are."""
    if store.is_sqlite:
        return value.in_(select(as_rows(store, choices).c.value))
    return value == any_(literal(list(choices), ARRAY(Text)))
