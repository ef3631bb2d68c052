"""Adding lines to a site's own Lua script, so that it still loads."""

import re
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.setup.files import with_lines

_TOKEN = re.compile(
    r"""
      (?P<comment> \A\#[^\n]* | --\[(?P<c>=*)\[.*?\](?P=c)\] | --[^\r\n]* )
    | \[(?P<s>=*)\[.*?\](?P=s)\]
    | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
    | \w+
    """,
    re.DOTALL | re.VERBOSE,
)
# How each keyword changes the depth of blocks. `while` and `for` open theirs with `do`.
_DEPTHS = {"function": 1, "do": 1, "if": 1, "repeat": 1, "end": -1, "until": -1}


def has_string(script: str, literal: str) -> bool:
    """Outside its comments, and in either kind of quotes."""
    return any(token[0][1:-1] == literal[1:-1] for token in _TOKEN.finditer(script) if not token["comment"])


def with_last_statements(script: str, lines: str, source: Path) -> str:
    """At the end, but before the script's own `return`, after which Lua allows nothing."""
    depth, position = 0, None
    for token in _TOKEN.finditer(script):
        depth += _DEPTHS.get(token[0], 0)
        if token[0] == "return" and depth == 0:
            position = token.start()
    if depth:
        raise JobfitError(f"{source}: its blocks do not close; fix it until `luac -p` takes it")
    if position is None:
        return with_lines(script, lines)
    head = script[:position].rstrip(" \t")
    return with_lines(head, lines) + script[len(head) :]
