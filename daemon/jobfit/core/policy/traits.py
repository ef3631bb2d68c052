"""Reduces a job's name, comment and script to the traits that the rules ask about."""

import hashlib
import re
from functools import lru_cache
from itertools import repeat

from jobfit.core.records.request import Trait
from jobfit.settings.policy import PatternSettings

# Not ^ and not \d+: a search skips ahead only to a pattern that starts with a single character.
_COMMENT_LINE = re.compile(r"\n[ \t]*#.*")
_NUMBER = re.compile(r"\d\d*")

# Nextflow's and Cromwell's default names, and Snakemake's run id.
_WORKFLOW_NAME = re.compile(r"^(nf-|cromwell_|snakejob\.)|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_WORKFLOW_COMMENT = re.compile(r"^(rule|group)_\w")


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
