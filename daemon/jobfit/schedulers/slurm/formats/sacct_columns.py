"""sacct's columns: those that we read, their other names, and what is lost without them.

Every Slurm format is first turned into rows of these columns, so that each rule is written once.
"""

import re
from collections.abc import Collection

LASTING_STEPS = ("batch", "extern", "interactive")  # They last as long as their job. Others are numbered.

# sacct leaves the first empty in the rows of steps, and the second in the rows of jobs.
ONLY_JOBS_HAVE = ("User", "UID", "Partition", "Timelimit", "TimelimitRaw", "QOS")
ONLY_STEPS_HAVE = ("NTasks", "MaxRSS", "AveRSS", "TRESUsageInTot", "TRESUsageInMax")

TIMES = ("Submit", "Eligible", "Start", "End")
DURATIONS = ("Elapsed", "Timelimit", "TotalCPU", "UserCPU", "SystemCPU", "CPUTime", "Planned", "Suspended")
COUNTS = (
    *("ElapsedRaw", "TimelimitRaw", "CPUTimeRAW", "PlannedCPURAW", "NNodes", "AllocNodes", "ReqNodes"),
    *("AllocCPUS", "ReqCPUS", "NTasks", "Restarts", "UID", "ConsumedEnergy", "ConsumedEnergyRaw"),
)
SIZES = ("MaxRSS", "AveRSS", "AveDiskRead", "AveDiskWrite", "MaxDiskRead", "MaxDiskWrite")
TRES = ("AllocTRES", "ReqTRES", "TRESUsageInTot", "TRESUsageInAve", "TRESUsageInMax", "TRESUsageOutTot")
NAMES = ("Cluster", "User", "Account", "Partition", "QOS")
FREE_TEXT = ("JobName", "Comment", "AdminComment")
READ = (
    *("JobID", "JobIDRaw", "State", "ExitCode", "ReqMem", "NodeList", "AllocGRES", "ReqGRES"),
    *TIMES, *DURATIONS, *COUNTS, *SIZES, *TRES, *NAMES, *FREE_TEXT,
)  # fmt: skip
# Not read, but a delimiter or a newline inside them shifts the columns that are.
UNREAD_FREE_TEXT = (
    *("SubmitLine", "WorkDir", "Constraints", "SystemComment", "Extra", "Container", "WCKey"),
    *("StdIn", "StdOut", "StdErr", "Licenses"),
)
_OTHER_NAMES = {"NCPUS": "AllocCPUS", "Reserved": "Planned", "ResvCPURAW": "PlannedCPURAW"}
_BY_SPELLING = {name.lower(): name for name in (*READ, *UNREAD_FREE_TEXT)} | {
    other.lower(): name for other, name in _OTHER_NAMES.items()
}

# Each is not worth splitting out of a file that has the better column.
_BETTER = {
    **dict.fromkeys(("UserCPU", "SystemCPU"), "TotalCPU"),
    **dict.fromkeys(("AveDiskRead", "MaxDiskRead"), "TRESUsageInTot"),
    **dict.fromkeys(("AveDiskWrite", "MaxDiskWrite"), "TRESUsageOutTot"),
    **dict.fromkeys(("CPUTime", "CPUTimeRAW", "Suspended"), "Elapsed"),
    **dict.fromkeys(("Eligible", "Planned", "PlannedCPURAW"), "Start"),
    **dict.fromkeys(("AllocNodes", "ReqNodes"), "NNodes"),
    "TRESUsageInAve": "TRESUsageInTot",
    "ConsumedEnergy": "ConsumedEnergyRaw",
    "UID": "User",
}

# Known to every Slurm from 20.11 on. The last is never free text, so a row's end is plain to see.
RECOMMENDED = (
    *("JobID", "JobIDRaw", "Cluster", "User", "Account", "Partition", "QOS", "JobName", "Comment"),
    *("AdminComment", "State", "ExitCode", "Submit", "Start", "End", "Elapsed", "Timelimit", "NNodes"),
    *("AllocCPUS", "NTasks", "NodeList", "ReqMem", "ReqTRES", "AllocTRES", "TotalCPU", "MaxRSS"),
    *("TRESUsageInTot", "TRESUsageOutTot", "ConsumedEnergyRaw"),
)
SACCT_COMMAND = f"SLURM_TIME_FORMAT=%s sacct -a -D -P --noconvert -S now-52weeks -o {','.join(RECOMMENDED)}"

# A column, the sets of columns that can stand in for it, and what is lost with none of them.
_LOSSES: tuple[tuple[str, list[list[str]], str], ...] = (
    ("JobID", [["JobIDRaw"]], "jobs are told apart by their content, and match no other source"),
    ("Submit", [], "the order of submissions and waits are unknown"),
    ("User", [["UID"]], "jobs cannot be grouped by user"),
    ("JobName", [], "a user's kinds of job cannot be told apart"),
    ("State", [], "failed jobs look like good ones"),
    ("Elapsed", [["ElapsedRaw"], ["Start", "End"], ["CPUTimeRAW", "AllocCPUS"], ["CPUTime", "AllocCPUS"]],
     "runtimes are unknown"),
    ("Start", [["End", "Elapsed"], ["End", "ElapsedRaw"], ["Eligible", "Planned"]], "waits are unknown"),
    ("Timelimit", [["TimelimitRaw"]], "time limits are unknown"),
    ("AllocCPUS", [["AllocTRES"], ["ReqTRES"], ["ReqCPUS"]], "counts of CPUs are unknown"),
    ("ReqMem", [["AllocTRES"], ["ReqTRES"]], "requested memory is unknown"),
    ("MaxRSS", [["TRESUsageInTot"], ["TRESUsageInMax"]], "peak memory is unknown"),
    ("TotalCPU", [["UserCPU"], ["TRESUsageInTot"]], "CPU time used is unknown"),
)  # fmt: skip


def column_named(spelling: str) -> str | None:
    """Our name for a column, whatever its case, spacing or `%width`."""
    return _BY_SPELLING.get(re.sub(r"%.*|[\s_\"'#-]", "", spelling).lower())


def column_starting(prefix: str) -> str | None:
    """The aligned table cuts a heading to its column's width."""
    prefix = prefix.lower().removesuffix("+")
    names = {name for spelling, name in _BY_SPELLING.items() if spelling.startswith(prefix)}
    return names.pop() if len(names) == 1 else None


def worth_reading(names: Collection[str | None]) -> list[str]:
    return [name for name in READ if name in names and _BETTER.get(name, "") not in names]


def losses(columns: Collection[str]) -> list[str]:
    return [
        f"without {name}, {loss}"
        for name, stand_ins, loss in _LOSSES
        if not any(all(column in columns for column in needed) for needed in [[name], *stand_ins])
    ]
