"""Sampling running jobs, and what is done about zombies."""

import re
from typing import ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from jobfit.section import Pattern, Section


class RunningSettings(Section):
    """Sampling running jobs, and what is done about zombies."""

    cluster_names: ClassVar = {"exempt_accounts": "account", "exempt_partitions": "partition"}

    enabled: bool = True
    """Sample running jobs. Where no agent does, Slurm shows their use only to root and to SlurmUser."""
    sample_seconds: float = Field(default=300, ge=0.5)
    """How often each running job's sample is stored and judged, if jobs_per_second allows."""
    jobs_per_second: float = Field(default=20, gt=0)
    """The most jobs with no agent that sstat is asked about. HTCondor takes one query to each schedd."""
    stale_seconds: float = Field(default=1200, ge=0)
    """How old a value in HTCondor's queue can be. Also assumed of samples whose values never move."""
    quiet_seconds: float = Field(default=1800, ge=1)
    """How long a job may make no progress. A third as long if it has 20 siblings, and longer if it or they
    have come back from such pauses. GPUs may be idle for twice as long."""
    early_seconds: float = Field(default=3600, ge=1)
    """The start of a job from which the zombie model predicts."""
    memory_warning_seconds: float = Field(default=7200, ge=0)
    """Warn of memory that will reach its limit within this time. 0 never warns."""
    keep_days: float = Field(default=60, gt=0)
    """How long the outcomes of sampled jobs are kept to learn from."""
    action: Literal["report", "notify", "hold", "cancel"] = "report"
    """What is done about a zombie. hold and cancel notify first. On Slurm, hold requeues the job, held."""
    notify_command: tuple[str, ...] = ()
    """A program and its arguments, run with no shell. It gets each notice as JSON on standard input."""
    webhook: str = ""
    """An http or https URL to which each notice is posted as JSON."""
    grace_seconds: float = Field(default=7200, ge=1)
    """The time from a delivered notice to the second look, after which the job is held or cancelled."""
    actions_per_hour: int = Field(default=5, ge=0)
    """The most jobs that are held or cancelled in any hour."""
    exempt_users: tuple[str, ...] = ()
    """Users whose jobs are listed, and never notified of, held or cancelled."""
    exempt_accounts: tuple[str, ...] = ()
    """Accounts that are exempt in the same way."""
    exempt_partitions: tuple[str, ...] = ()
    """Partitions that are exempt in the same way."""
    exempt_names: Pattern = ""
    """A regular expression. Jobs in whose names it is found are exempt in the same way."""

    @field_validator("webhook")
    @classmethod
    def _is_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if url and not (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            raise ValueError("is not an http or https URL")
        if parts.username or not re.fullmatch(r"[!-~]*", url):
            raise ValueError("may hold no user name, and no space or other character that needs escaping")
        return url

    @model_validator(mode="after")
    def _can_notify(self) -> Self:
        if self.action != "report" and not (self.notify_command or self.webhook):
            raise ValueError(f"action = {self.action!r} needs notify_command or webhook")
        return self
