"""Kinds of value that several tables of the configuration take."""

import re
from typing import Annotated

from pydantic import AfterValidator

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
