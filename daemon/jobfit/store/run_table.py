"""The table of runs, for the modules that query it."""

from sqlalchemy import BigInteger, column, table

from jobfit.formats.run_frame import RUN_FIELDS

NOT_ENDED = 2**62  # The last_time of a run that has not ended.
LAST_RUN_ID = "last run id"
RUNS = table("runs", *map(column, RUN_FIELDS), column("id", BigInteger), column("last_time", BigInteger))
RUN_COLUMNS = tuple(RUNS.c[name] for name in RUN_FIELDS)
# Written as its index is, so that both databases see that the index applies.
HAS_OWN_JOB_ID = RUNS.c.job_id != RUNS.c.raw_job_id
