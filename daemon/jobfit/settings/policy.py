"""What jobfit may do, and to whom."""

from enum import StrEnum
from typing import ClassVar

from pydantic import Field

from jobfit.section import Pattern, Section

Patterns = tuple[Pattern, ...]


class Mode(StrEnum):
    """The mildest first."""

    OFF = "off"
    OBSERVE = "observe"
    ADVISE = "advise"
    ENFORCE = "enforce"


class PolicySettings(Section):
    """What jobfit may do, and to whom. Modes rank by user, then account, QOS and partition."""

    retired_keys = frozenset({"max_core_hours"})
    cluster_names: ClassVar = {"partition_modes": "partition", "qos_modes": "qos", "account_modes": "account"}

    mode: Mode = Mode.OBSERVE
    """off does nothing, observe records, advise also tells the submitter, enforce also changes the job."""
    partition_modes: dict[str, Mode] = Field(default_factory=dict)
    """Modes by partition, such as { debug = "enforce" }. A job that names several gets the mildest."""
    qos_modes: dict[str, Mode] = Field(default_factory=dict)
    """Modes by QOS."""
    account_modes: dict[str, Mode] = Field(default_factory=dict)
    """Modes by account."""
    user_modes: dict[str, Mode] = Field(default_factory=dict)
    """Modes by user."""
    enforce_share: float = Field(default=1.0, ge=0, le=1)
    """The share of jobs in enforce mode that may be changed. The rest are the control group."""
    book_notebooks: bool = False
    """Also book notebooks and desktops that run as batch jobs. An eviction loses their work."""

    @property
    def overrides(self) -> dict[str, dict[str, Mode]]:
        """By the kind of name, the highest in rank first."""
        return {
            "user": self.user_modes,
            "account": self.account_modes,
            "qos": self.qos_modes,
            "partition": self.partition_modes,
        }


class PatternSettings(Section):
    """Regular expressions that mark kinds of job. They are matched in lower case."""

    notebook_names: Patterns = (
        r"^sys/dashboard",
        r"ondemand",
        r"jupyter",
        r"rstudio",
        r"desktop",
        r"code-?server",
    )
    """Names of notebooks and desktops."""
    notebook_scripts: Patterns = (
        r"jupyter[- ](lab|notebook|server)",
        r"jupyterhub-singleuser",
        r"rserver\b",
        r"vncserver",
        r"code-server",
        r"/batch_connect/",
    )
    """Text in the scripts of notebooks and desktops."""
    pilot_names: Patterns = (r"pilot", r"glidein", r"^dask-worker", r"^parsl\.", r"^hq-alloc")
    """Names of pilots and workers. They are never stopped as hung."""
    pilot_scripts: Patterns = (
        r"dask[- _]worker",
        r"glidein",
        r"condor_master",
        r"ray start",
        r"process_worker_pool",
        r"hq worker",
        r"rlaunch\b",
        r"start-worker\.sh",
        r"work_queue_worker",
    )
    """Text in the scripts of pilots and workers."""
    submitter_scripts: Patterns = (
        r"sbatch\b",
        r"qsub\b",
        r"scontrol\s+requeue",
        r"nextflow\b",
        r"snakemake\b",
        r"cromwell",
    )
    """Text in scripts that submit jobs or run a workflow. They are never stopped as hung."""
