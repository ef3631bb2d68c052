"""The base of every table in the configuration file."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    """A key's docstring is its help: the sample file and the reference page are made from it."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    # Keys of an earlier release. Its stores and sites' files hold them, so they are passed over, not refused.
    retired_keys: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _drop_retired_keys(cls, table: object) -> object:
        if isinstance(table, dict) and not cls.retired_keys.isdisjoint(table):
            return {key: value for key, value in table.items() if key not in cls.retired_keys}
        return table
