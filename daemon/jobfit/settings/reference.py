"""The sample configuration file, made from the settings themselves."""

import json
import textwrap
from collections.abc import Iterator

from jobfit.settings import Settings


def sample_file() -> str:
    return "\n".join(_lines()).lstrip() + "\n"


def _lines() -> Iterator[str]:
    for table, section in Settings():
        yield from ("", *_comment(type(section).__doc__), f"[{table}]")
        for key, value in section.model_dump(mode="json").items():
            yield from ("", *_comment(type(section).model_fields[key].description))
            yield f"#{key} = {_toml(value)}"


def _comment(text: str | None) -> list[str]:
    return textwrap.wrap(" ".join((text or "").split()), 100, initial_indent="# ", subsequent_indent="# ")


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    # Patterns read best as literal strings.
    return f"'{value}'" if isinstance(value, str) and "\\" in value else json.dumps(value)
