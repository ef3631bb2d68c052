"""Running Slurm's commands: never through a shell, never for ever, and whatever the caller's preferences."""

import contextlib
import os
import re
import secrets
import signal
import subprocess
from collections.abc import Iterator, Sequence

from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.settings import SlurmSettings

# Each of these would filter or reshape what a command prints, or send it to another cluster.
_PREFERENCES = (
    "SACCT_",
    "SACCTMGR_",
    "SBATCH_",
    "SCANCEL_",
    "SCONTROL_",
    "SINFO_",
    "SQUEUE_",
    "SLURM_CLUSTERS",
    "SLURM_DEBUG_FLAGS",
    "SLURM_JSON",
    "SLURM_YAML",
)
_FIXED = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}
_MAX_ERROR_LENGTH = 400
_PAIR = re.compile(r"(?:^| )(\w+)=(\S*)")
_NODE_START = re.compile(r"^(?=NodeName=\S+ .* CPUTot=)", re.MULTILINE)
_FREE_TEXT = re.compile(r" (?:Reason|Comment|Extra)=")

Fields = dict[str, str]  # One record of `scontrol show`.


def new_separator() -> str:
    """Slurm's commands do not quote. No job can hold a separator that is drawn after it was made."""
    return f"|{secrets.token_hex(8)}|"


def split_records(printed: bytes, ending: str, errors: str) -> Iterator[str]:
    """One at a time: a large cluster's answer has 100 MB. `errors` is for bytes that are not UTF-8."""
    start, ending_bytes = 0, ending.encode()
    while (end := printed.find(ending_bytes, start)) >= 0:
        yield printed[start:end].decode(errors=errors)
        start = end + len(ending_bytes)
    if printed[start:].strip():
        raise ValueError(f"it ends with {printed[start:][-80:].decode(errors='replace')!r}")


def run_command(argv: Sequence[str], settings: SlurmSettings, stdin: str | None = None) -> str:
    """What the command printed, with times as Unix seconds and invalid UTF-8 as U+FFFD."""
    return read_bytes(argv, settings, None if stdin is None else stdin.encode()).decode(errors="replace")


def show_records(entity: str, first_key: str, settings: SlurmSettings) -> list[Fields]:
    lines = run_command(["scontrol", "--all", "--oneliner", "show", entity], settings).splitlines()
    return [_fields(line) for line in lines if line.startswith(f"{first_key}=")]


def show_nodes(settings: SlurmSettings) -> list[Fields]:
    """A node's free text comes last and may have several lines, so its Comment runs to the record's end."""
    printed = run_command(["scontrol", "--all", "--oneliner", "show", "node"], settings)
    records = _NODE_START.split(printed)[1:]
    if not records and "No nodes in the system" not in printed:
        raise SchedulerError(f"`scontrol show node` printed no node: {printed[:200]!r}")
    return [
        _fields(_FREE_TEXT.split(record, maxsplit=1)[0]) | {"Comment": record.partition(" Comment=")[2]}
        for record in records
    ]


def _fields(text: str) -> Fields:
    return dict(reversed(_PAIR.findall(text)))


def read_bytes(argv: Sequence[str], settings: SlurmSettings, stdin: bytes | None = None) -> bytes:
    result = run_process(argv, settings, stdin)
    if result.returncode:
        raise SchedulerError(f"{argv[0]} failed: {complaint(result)}")
    return result.stdout


def complaint(result: subprocess.CompletedProcess[bytes]) -> str:
    text = (result.stderr.strip() or result.stdout.strip()).decode(errors="replace")
    # A command that cannot reach its daemon repeats itself.
    lines = dict.fromkeys(line.strip() for line in text.splitlines() if line.strip())
    return "; ".join(lines)[:_MAX_ERROR_LENGTH] or f"exit status {result.returncode}"


def run_process(
    argv: Sequence[str], settings: SlurmSettings, stdin: bytes | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Raises only if the command cannot start or does not end in time."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_PREFERENCES)}
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment | _FIXED,
            # Sites wrap these commands in scripts, whose children must end with them.
            start_new_session=True,
        )
    except FileNotFoundError:
        raise SchedulerError(f"{argv[0]} is not on PATH; add the folder of Slurm's commands to it") from None
    except OSError as error:
        raise SchedulerError(f"cannot run {argv[0]}: {error.strerror}") from None
    with process:
        try:
            stdout, stderr = process.communicate(stdin, timeout=settings.timeout_seconds)
        except subprocess.TimeoutExpired:
            raise SchedulerError(
                f"{argv[0]} did not answer within {settings.timeout_seconds:g} s (slurm.timeout_seconds)"
            ) from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
