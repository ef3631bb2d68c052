"""The one file that an execute node needs, and taking it away."""

import re
from collections.abc import Mapping
from pathlib import Path

from jobfit.agent.changes import change_file, start_unit, stop_unit
from jobfit.agent.errors import AgentError, BookedJobsError
from jobfit.agent.htcondor.config import (
    FAULTS,
    FILE_NAME,
    find_fault,
    load_config,
    node_file_text,
    read_files,
    run_now,
)
from jobfit.agent.htcondor.node import ExecuteNode
from jobfit.units import listed

_SCHEDD = re.compile(r"^([\w.@-]+)\t(\d{1,9})$", re.ASCII | re.MULTILINE)
_NOT_APPLIED = "Nothing was changed. Add --apply to make these changes."


def set_up(node: str | None, apply: bool) -> None:
    path = _path(read_files())
    schedds = dict(
        _SCHEDD.findall(run_now("condor_status", "-schedd", "-af:t", "Name", "JobfitMaxWaitSeconds"))
    )
    if not schedds:
        raise AgentError(
            "no schedd of this pool has jobfit's configuration; run `jobfit setup htcondor` first"
        )
    text = node_file_text(schedds, min(map(int, schedds.values())))
    before = path.read_text(errors="replace") if path.exists() else ""
    is_changed = change_file(path, before, text, apply)
    start_unit(apply, "HTCondor")
    if not apply:
        print(_NOT_APPLIED)
        return
    if is_changed and before:
        print("Now run `condor_reconfig -startd`. Running jobs are not disturbed.")
    elif is_changed:
        print("Now run `condor_restart -peaceful -startd`. It waits for the running jobs.")
    if found := find_fault(read_files()):
        fault, fix = FAULTS[found[0]]
        print(f"No job is booked here yet: {fault} ({found[1]}). {fix}")


def remove(node: str | None, apply: bool) -> None:
    settings = read_files()
    path = _path(settings)
    config = load_config(node, settings) if path.exists() else None
    own_node = ExecuteNode(config) if config and config.path("jobs").is_dir() else None
    if booked := sorted(job.name for job in own_node.running_jobs() if job.booking) if own_node else []:
        raise BookedJobsError(
            f"booked jobs still run here, and nothing would guard the node: {listed(booked, 20)}."
            " Drain the node with condor_drain, and try again when they have ended"
        )
    if config:
        print(f"rm {path}")
    stop_unit(apply)
    if not apply:
        print(_NOT_APPLIED)
        return
    if own_node:
        own_node.release()
    if config:
        try:
            path.unlink()
        except OSError as error:
            raise AgentError(f"cannot remove {path}: {error.strerror}") from None
        print("Now run `condor_reconfig -startd`. Take JobfitLimit out of the site's own policy first.")


def _path(settings: Mapping[str, str]) -> Path:
    folders = settings.get("LOCAL_CONFIG_DIR", "").replace(",", " ").split()
    if not folders:
        raise AgentError("HTCondor reads no LOCAL_CONFIG_DIR here; name one in its condor_config")
    return Path(folders[-1], FILE_NAME)
