"""The modules that a batch script names."""

import re
from functools import lru_cache

MOST_MODULES = 100
_LONGEST_NAME = 255
_CHARACTERS_LOOKED_BACK = 200  # So that one long line of commands does not take quadratic time.
# Each starts with plain letters, which lets the search skip ahead. This runs for every new script.
_COMMAND = re.compile(r"m(?:odule|l)[ \t](?:[^\n;&|#<>()\\]+|\\\n)*")
_COMMENT = re.compile(r"(?:^|\s)#")
_BEFORE_A_COMMAND = re.compile(r"(?:^|[;&|({]|\b(?:then|else|do|if|time))[ \t]*$")
_LOADS = frozenset({"load", "add", "try-load", "try-add", "load-any"})
_UNLOADS = frozenset({"unload", "rm", "del", "delete"})
_SWAPS = frozenset({"swap", "switch", "sw"})
_CLEARS = frozenset({"purge", "reset", "restore"})
_OTHERS = frozenset(
    {"av", "avail", "describe", "help", "is-avail", "is-loaded", "key", "keyword", "list", "overview"}
    | {"refresh", "save", "savelist", "show", "spider", "unuse", "update", "use", "whatis"}
)
_NAME = re.compile(r"\w[\w.+@:-]*(?:/[\w.+@:-]+)*(?=/|$)")


@lru_cache(maxsize=512)
def script_modules(script: str) -> tuple[str, ...]:
    """Sorted, and as the script spells them: with or without a version. Variables are not expanded."""
    commands: list[str] = []
    for found in _COMMAND.finditer(script):
        # A command that is given twice running does nothing the second time.
        if commands[-1:] != [found[0]] and _starts_a_command(script, found.start()):
            commands.append(found[0])
    return _loaded_by(tuple(commands))


def _starts_a_command(script: str, start: int) -> bool:
    earliest = max(0, start - _CHARACTERS_LOOKED_BACK)
    before = script[earliest:start].rpartition("\n")[2]
    return not before or bool(_BEFORE_A_COMMAND.search(before) and not _COMMENT.search(before))


@lru_cache(maxsize=512)  # The scripts of a sweep differ, but not in these lines.
def _loaded_by(commands: tuple[str, ...]) -> tuple[str, ...]:
    named: set[str] = set()
    for command in commands:
        program, *words = (word.strip("'\"") for word in command.replace("\\\n", " ").split())
        _apply(named, [word for word in words if not word.startswith("--")], program == "ml")
        if len(named) >= MOST_MODULES:
            break
    return tuple(sorted(named)[:MOST_MODULES])


def _apply(named: set[str], words: list[str], is_shorthand: bool) -> None:
    plain = [word for word in words if not word.startswith("-")]
    verb = plain[0] if plain else ""
    loaded: list[str] = []
    unloaded: list[str] = []
    if verb in _LOADS:
        loaded = plain[1:]
    elif verb in _UNLOADS:
        unloaded = plain[1:]
    elif verb in _SWAPS:
        unloaded, loaded = plain[1:2], plain[1:][-1:]
    elif verb in _CLEARS:
        named.clear()
    elif is_shorthand and verb not in _OTHERS:
        loaded, unloaded = plain, [word[1:] for word in words if word.startswith("-")]
    for gone in unloaded[:MOST_MODULES]:
        named -= {name for name in named if name == gone or name.startswith(f"{gone}/")}
    # A bare number is the start of a redirection, as in 2>&1.
    names = (_NAME.match(word[:_LONGEST_NAME]) for word in loaded if not word.isdigit())
    named.update(name[0] for name in names if name)
