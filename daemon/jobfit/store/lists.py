"""A list of any length as one parameter of a query."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ARRAY, ColumnElement, FromClause, Text, any_, func, literal, select

from jobfit.store.database import Store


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
