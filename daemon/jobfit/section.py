"""The base of every table in the configuration file, and the kinds of value that several take."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    """A key's docstring is its help: the sample file and the reference page are made from it."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    # Keys of an earlier release. Its stores and sites' files hold them, so they are passed over, not refused.
    retired_keys: ClassVar[frozenset[str]] = frozenset()
    # Keys that list names which the cluster must have, each with their kind: partition, qos or account.
    cluster_names: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _drop_retired_keys(cls, table: object) -> object:
        if isinstance(table, dict) and not cls.retired_keys.isdisjoint(table):
            return {key: value for key, value in table.items() if key not in cls.retired_keys}
        return table


_LAST_PORT = 65535


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isascii() or not port.isdigit() or int(port) > _LAST_PORT:
        raise ValueError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:9817")
    return host.strip("[]"), int(port)


def _address_or_empty(address: str) -> str:
    if address:
        split_address(address)
    return address


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


AddressOrEmpty = Annotated[str, AfterValidator(_address_or_empty)]
Pattern = Annotated[str, AfterValidator(_compiles)]
