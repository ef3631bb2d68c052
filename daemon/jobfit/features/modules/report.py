"""The tables of `jobfit modules`, in the manner of the list of jobs."""

from collections.abc import Iterator
from zoneinfo import ZoneInfo

import polars as pl

from jobfit.history.job_list import table_lines


def module_table_lines(result: pl.DataFrame, zone: ZoneInfo | None) -> Iterator[str]:
    result = result.rename({"name": "module_name"}, strict=False)  # Else it is headed as a job's name.
    columns = [name for name in result.columns if name not in ("first_time", "profile_share")]
    if "profile" in columns:
        share = (pl.col("profile_share") * 100).round().cast(pl.Int64)
        result = result.with_columns(
            profile=pl.format("{} ({}%)", "profile", share), core_hours=pl.col("core_hours").round(1)
        )
    return table_lines([result], columns, zone)
