"""Whether a schedd's configuration lets jobs keep the promise. The daemon books nothing there on a fault."""

import re
from collections.abc import Iterator, Mapping

from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_stamp
from jobfit.schedulers.htcondor.schedd import Schedd
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity

INSTALL = "Run `jobfit setup htcondor --apply`, copy the file to other hosts' schedds, and condor_reconfig."

_POLICIES = ("SYSTEM_PERIODIC_REMOVE", "SYSTEM_PERIODIC_HOLD", "SYSTEM_PERIODIC_VACATE")
# What the plugin adds to each list, which a later file may have replaced.
_LISTED = {
    "JOB_TRANSFORM_NAMES": "JOBFIT_FIT",
    "SYSTEM_PERIODIC_RELEASE_NAMES": "JOBFIT",
    "PROTECTED_JOB_ATTRS": "JobfitBooking",
    "IMMUTABLE_JOB_ATTRS": "_condor_RequestMemory",
}
_SLOT_SIZE = re.compile(r"memoryprovisioned|machineattrmemory|match_(exp_)?memory", re.IGNORECASE)
_HELD = re.compile(r"holdreason|jobstatus\s*(==|=\?=|is)\s*5", re.IGNORECASE)
_RESTARTED = re.compile(r"(numjobstarts|numshadowstarts|jobruncount)\s*(>\s*[01]|>=\s*[12])\b", re.IGNORECASE)


def read_configuration(schedd: Schedd) -> dict[str, str]:
    others = ("JOBFIT_PLUGIN", "HISTORY", "PERIODIC_EXPR_INTERVAL", "QUEUE_SUPER_USERS", "UID_DOMAIN")
    found = schedd.parameters([*_LISTED, *others, *_POLICIES, *(f"{policy}_NAMES" for policy in _POLICIES)])
    named = [f"{policy}_{name}" for policy in _POLICIES for name in words_in(found.pop(f"{policy}_NAMES"))]
    return found | (schedd.parameters(named) if named else {})


def words_in(value: str) -> list[str]:
    return value.upper().replace(",", " ").split()


def promise_faults(configuration: Mapping[str, str]) -> Iterator[Check]:
    if not configuration["JOBFIT_PLUGIN"]:
        yield Check("plugin", Severity.FAULT, f"it has not read {FILE_NAME}", INSTALL)
        return
    if "JOBFITGRANT" in words_in(configuration["PROTECTED_JOB_ATTRS"]):
        yield Check("plugin", Severity.FAULT, f"its {FILE_NAME} is that of jobfit 0.1.0", INSTALL)
        return
    for name, ours in _LISTED.items():
        if ours.upper() not in words_in(configuration[name]):
            fix = f"A file that is read after {FILE_NAME} sets it: keep $({name}) in that line."
            yield Check("plugin", Severity.FAULT, f"its {name} lacks {ours}", fix)
    if configuration["PERIODIC_EXPR_INTERVAL"].strip() == "0":
        text = "its PERIODIC_EXPR_INTERVAL is 0, so it would not release an evicted job that is held"
        yield Check("promise", Severity.FAULT, text, "Set PERIODIC_EXPR_INTERVAL above 0.")
    for name, expression in configuration.items():
        if name.startswith(_POLICIES) and _SLOT_SIZE.search(expression):
            text = f"its {name} goes by the size of a job's slot, which would make the booking a hard limit"
            yield Check("promise", Severity.FAULT, text, "Go by RequestMemory there.")
    if not configuration["HISTORY"]:
        text = "it keeps no history, so a booking that is too low would go unseen"
        yield Check("history", Severity.FAULT, text, "Set HISTORY = $(SPOOL)/history.")


def requeue_notes(configuration: Mapping[str, str]) -> Iterator[Check]:
    for name, expression in configuration.items():
        removes_held = _HELD.search(expression) and "enteredcurrentstatus" not in expression.lower()
        if name.startswith(_POLICIES[0]) and (removes_held or _RESTARTED.search(expression)):
            text = f"its {name} removes held or restarted jobs at once, so an evicted one may not run again"
            fix = "Let a held job stay a while, by EnteredCurrentStatus, and allow a second start."
            yield Check("promise", Severity.NOTE, text, fix)


def plugin_faults(configuration: Mapping[str, str], settings: Settings) -> Iterator[Check]:
    """Jobs are safe with these, but may wait for nothing, or not be booked."""
    if configuration["JOBFIT_PLUGIN"] not in ("", plugin_stamp(settings)):
        text = f"its {FILE_NAME} was written for other modes or settings, or by another release"
        yield Check("plugin", Severity.FAULT, text, INSTALL)
