"""Reduces a job's name, comment and script to the traits that the rules ask about."""

import hashlib
import re
from functools import lru_cache

from jobfit.records.request import Trait
from jobfit.settings.policy import PatternSettings

_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_NUMBER = re.compile(r"\d+")

# Nextflow's and Cromwell's default names, and Snakemake's run id.
_WORKFLOW_NAME = re.compile(r"^(nf-|cromwell_|snakejob\.)|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_WORKFLOW_COMMENT = re.compile(r"^(rule|group)_\w")
_WORKFLOW_RETRY = re.compile(r"--attempt[ =]'?([2-9]|[1-9]\d)|/attempt-\d")

_SETS_LIMIT = re.compile(r"slurm_mem_per_(cpu|node)=")
_LIMIT_MARKS = ("slurm_mem_per_", "memory.max", "memory.limit_in_bytes", "ulimit -m", "scontrol show job")


def text_traits(
    name: str, comment: str | None, script: str | None, patterns: PatternSettings
) -> frozenset[Trait]:
    traits = set(_script_traits(script, patterns)) if script else set()
    name = name.lower()
    if _WORKFLOW_NAME.search(name) or (comment and _WORKFLOW_COMMENT.match(comment)):
        traits.add(Trait.WORKFLOW)
    if _matches(patterns.notebook_names, name):
        traits.add(Trait.NOTEBOOK)
    if _matches(patterns.pilot_names, name):
        traits.add(Trait.PILOT)
    return frozenset(traits)


def is_workflow_task(script: str) -> bool:
    """The script is an engine's wrapper for one task. A name alone could be the workflow's head job's."""
    if "cromwell-executions/" in script and "/call-" in script:
        return True
    return any(mark in script for mark in ("# NEXTFLOW TASK", "nxf_main", "--target-jobs"))


@lru_cache(maxsize=512)
def script_digest(script: str) -> str:
    """The same for scripts that differ only in comments, spacing and numbers, as a sweep's do."""
    shape = " ".join(_NUMBER.sub("0", _COMMENT_LINE.sub("", script)).split())
    return hashlib.blake2b(shape.encode(errors="replace"), digest_size=8).hexdigest()


@lru_cache(maxsize=512)
def _script_traits(script: str, patterns: PatternSettings) -> frozenset[Trait]:
    text = script.lower()
    commands = _COMMENT_LINE.sub("", text).replace("\\\n", " ")
    is_workflow = is_workflow_task(script)
    found = {
        Trait.WORKFLOW: is_workflow,
        Trait.WORKFLOW_RETRY: is_workflow and _WORKFLOW_RETRY.search(text),
        Trait.NOTEBOOK: _matches(patterns.notebook_scripts, commands),
        Trait.PILOT: _matches(patterns.pilot_scripts, commands),
        # A task's wrapper calls its engine again, which looks like a submitter and is not one.
        Trait.SUBMITS_JOBS: not is_workflow and _matches(patterns.submitter_scripts, commands),
        Trait.SIZES_STEPS: _sizes_steps(commands),
        Trait.READS_LIMIT: any(mark in commands for mark in _LIMIT_MARKS),
    }
    return frozenset(trait for trait, present in found.items() if present)


def _sizes_steps(commands: str) -> bool:
    """An srun that names its own memory is refused once the job holds less than that."""
    if _SETS_LIMIT.search(commands):
        return True
    return "--mem" in commands and any("--mem" in line.partition("srun")[2] for line in commands.split("\n"))


def _matches(patterns: tuple[str, ...], text: str) -> bool:
    # One search a pattern: each then skips ahead by its first letters, which an alternation cannot.
    return any(pattern.search(text) for pattern in _compiled(patterns))


@lru_cache(maxsize=32)
def _compiled(patterns: tuple[str, ...]) -> list[re.Pattern[str]]:
    return [re.compile(pattern) for pattern in patterns]
