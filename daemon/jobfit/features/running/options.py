"""The flags of a command about running jobs: files of samples, and which jobs of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.history.filters import AccountOption, ClusterOption, JobOption, PartitionOption, UserOption
from jobfit.options.common import split_list
from jobfit.options.groups import OptionGroup

SamplesArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="SAMPLES.csv",
        help="Files or folders of samples, or - for standard input. Default: what the daemon has stored.",
        show_default=False,
    ),
]


GroupOption = Annotated[
    str | None, typer.Option("--group", metavar="LIST", help="Only these groups of like jobs.")
]


@dataclass(frozen=True, kw_only=True)
class Samples(OptionGroup):
    files: SamplesArgument = None
    users: UserOption = None
    accounts: AccountOption = None
    partitions: PartitionOption = None
    job_ids: JobOption = None
    groups: GroupOption = None
    clusters: ClusterOption = None

    def is_wanted(self) -> pl.Expr:
        """An array's or an HTCondor cluster's id stands for all its jobs."""
        lists = {
            "user": self.users,
            "account": self.accounts,
            "partition": self.partitions,
            "group": self.groups,
        }
        conditions = [pl.col(name).is_in(split_list(text)) for name, text in lists.items() if text]
        if job_ids := split_list(self.job_ids):
            whole_job = pl.col("job").str.replace(r"[_.+][0-9]+$", "")
            conditions.append(pl.col("job").is_in(job_ids) | whole_job.is_in(job_ids))
        return pl.all_horizontal(pl.col("job").is_not_null(), *conditions).fill_null(False)
