"""What a job's name, comment and script show: its traits, its script's digest, and the modules it loads.

Scripts hold secrets, so only these are kept.
"""

import hashlib
import re
from functools import lru_cache
from itertools import repeat

from jobfit.core.records.request import Trait
from jobfit.settings.policy import PatternSettings

# Not ^ and not \d+: a search skips ahead only to a pattern that starts with a single character.
_COMMENT_LINE = re.compile(r"\n[ \t]*#.*")
_NUMBER = re.compile(r"\d\d*")

# Nextflow's and Cromwell's default names, and Snakemake's usual ones or its run id.
_WORKFLOW_NAME = re.compile(r"^(nf-|cromwell_|smk-|snakejob\.)|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_WORKFLOW_COMMENT = re.compile(r"^(rule|group)_\w")

MAX_MODULES = 100
_MAX_MODULE_NAME_LENGTH = 255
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


class _Patterns:
    """The site's patterns, compiled. It hashes by identity, which makes it a cheap key for a cache."""

    def __init__(self, settings: PatternSettings) -> None:
        self.notebook_names = list(map(re.compile, settings.notebook_names))
        self.notebook_scripts = list(map(re.compile, settings.notebook_scripts))
        self.pilot_names = list(map(re.compile, settings.pilot_names))
        self.pilot_scripts = list(map(re.compile, settings.pilot_scripts))
        self.submitter_scripts = list(map(re.compile, settings.submitter_scripts))


_compiled = lru_cache(maxsize=4)(_Patterns)


def text_traits(
    name: str, comment: str | None, script: str | None, patterns: PatternSettings
) -> frozenset[Trait]:
    compiled = _compiled(patterns)
    traits = _name_traits(name, compiled)
    if comment and _WORKFLOW_COMMENT.match(comment):
        traits |= {Trait.WORKFLOW}
    return traits | _script_traits(script, compiled) if script else traits


def is_workflow_task(script: str) -> bool:
    """The script is an engine's wrapper for one task. A name alone could be the workflow's head job's."""
    if "cromwell-executions/" in script and "/call-" in script:
        return True
    return "# NEXTFLOW TASK" in script or "nxf_main" in script or "--target-jobs" in script


@lru_cache(maxsize=512)
def script_digest(script: str) -> str:
    """The same for scripts that differ only in comments, spacing and numbers, as a sweep's do."""
    shape = " ".join(_NUMBER.sub("0", _without_comments(script)).split())
    return hashlib.blake2b(shape.encode(errors="replace"), digest_size=8).hexdigest()


def arguments_digest(arguments: str) -> str | None:
    """Numbers count here: they often are the size of the problem."""
    words = " ".join(arguments.split()).encode(errors="replace")
    return hashlib.blake2b(words, digest_size=8).hexdigest() if words else None


@lru_cache(maxsize=512)
def _name_traits(name: str, patterns: _Patterns) -> frozenset[Trait]:
    name, traits = name.lower(), []
    if _WORKFLOW_NAME.search(name):
        traits.append(Trait.WORKFLOW)
    if _matches(patterns.notebook_names, name):
        traits.append(Trait.NOTEBOOK)
    if _matches(patterns.pilot_names, name):
        traits.append(Trait.PILOT)
    return frozenset(traits)


@lru_cache(maxsize=512)
def _script_traits(script: str, patterns: _Patterns) -> frozenset[Trait]:
    traits = []
    commands = _without_comments(script).lower().replace("\\\n", " ")
    # A task's wrapper calls its engine again, which looks like a submitter and is not one.
    if is_workflow_task(script):
        traits.append(Trait.WORKFLOW)
    elif _matches(patterns.submitter_scripts, commands):
        traits.append(Trait.SUBMITS_JOBS)
    if _matches(patterns.notebook_scripts, commands):
        traits.append(Trait.NOTEBOOK)
    if _matches(patterns.pilot_scripts, commands):
        traits.append(Trait.PILOT)
    return frozenset(traits)


@lru_cache(maxsize=1)  # The digest and the traits of one job both ask for it.
def _without_comments(script: str) -> str:
    return _COMMENT_LINE.sub("\n", "\n" + script)[1:]


def _matches(patterns: list[re.Pattern[str]], text: str) -> bool:
    # One search a pattern: each then skips ahead by its first letters, which an alternation cannot.
    return any(map(re.Pattern.search, patterns, repeat(text)))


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
        if len(named) >= MAX_MODULES:
            break
    return tuple(sorted(named)[:MAX_MODULES])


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
    for gone in unloaded[:MAX_MODULES]:
        named -= {name for name in named if name == gone or name.startswith(f"{gone}/")}
    # A bare number is the start of a redirection, as in 2>&1.
    names = (_NAME.match(word[:_MAX_MODULE_NAME_LENGTH]) for word in loaded if not word.isdigit())
    named.update(name[0] for name in names if name)
