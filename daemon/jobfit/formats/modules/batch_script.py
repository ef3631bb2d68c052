"""The modules that a batch script names."""

import re
from functools import lru_cache

MOST_MODULES = 100
_LONGEST_NAME = 255
# Each starts with plain letters, which lets the search skip ahead. This runs for every new script.
_COMMAND = re.compile(r"m(?:odule|l)[ \t]((?:[^\n;&|#<>()\\]+|\\\n)*)")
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
    named: set[str] = set()
    for found in _COMMAND.finditer(script):
        start = found.start()
        before = script[max(script.rfind("\n", 0, start) + 1, start - 200) : start]
        if before and (re.search(r"(?:^|\s)#", before) or not _BEFORE_A_COMMAND.search(before)):
            continue
        words = [word.strip("'\"") for word in found[1].replace("\\\n", " ").split()]
        _apply(named, [word for word in words if not word.startswith("--")], found[0].startswith("ml"))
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
