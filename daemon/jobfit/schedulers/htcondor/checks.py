"""Whether a cut job could be rescued on a schedd. The daemon cuts nothing there on a fault."""

import re
from collections.abc import Iterator, Mapping

from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_stamp
from jobfit.schedulers.htcondor.schedd import Schedd
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity

INSTALL = "Run `jobfit setup htcondor --apply`, copy the file to other hosts' schedds, and condor_reconfig."

_REMOVE = "SYSTEM_PERIODIC_REMOVE"
# What the plugin adds to each list, which a later file may have replaced.
_LISTED = {
    "JOB_TRANSFORM_NAMES": "JOBFIT_FIT",
    "SYSTEM_PERIODIC_RELEASE_NAMES": "JOBFIT",
    "PROTECTED_JOB_ATTRS": "JobfitGrant",
    "IMMUTABLE_JOB_ATTRS": "JobfitOriginalMemory",
}
_SIZES = re.compile(r"request(memory|disk)|(memory|disk)provisioned", re.IGNORECASE)
_HELD = re.compile(r"holdreason|jobstatus\s*(==|=\?=|is)\s*5", re.IGNORECASE)
_RERUN = re.compile(r"(numjobstarts|numshadowstarts|jobruncount)\s*(>\s*[01]|>=\s*[12])\b", re.IGNORECASE)


def read_configuration(schedd: Schedd) -> dict[str, str]:
    others = ("JOBFIT_PLUGIN", "HISTORY", "PERIODIC_EXPR_INTERVAL", "QUEUE_SUPER_USERS", "UID_DOMAIN")
    found = schedd.parameters([*_LISTED, *others, _REMOVE, f"{_REMOVE}_NAMES"])
    named = [f"{_REMOVE}_{name}" for name in words_in(found.pop(f"{_REMOVE}_NAMES"))]
    return found | (schedd.parameters(named) if named else {})


def words_in(value: str) -> list[str]:
    return value.upper().replace(",", " ").split()


def rescue_faults(configuration: Mapping[str, str]) -> Iterator[Check]:
    if not configuration["JOBFIT_PLUGIN"]:
        yield Check("plugin", Severity.FAULT, f"it has not read {FILE_NAME}", INSTALL)
        return
    for name, ours in _LISTED.items():
        if ours.upper() not in words_in(configuration[name]):
            mend = f"A file that is read after {FILE_NAME} sets it: keep $({name}) in that line."
            yield Check("plugin", Severity.FAULT, f"its {name} lacks {ours}", mend)
    if configuration["PERIODIC_EXPR_INTERVAL"].strip() == "0":
        text = "its PERIODIC_EXPR_INTERVAL is 0, so it would not release a cut job that is held"
        yield Check("rescue", Severity.FAULT, text, "Set PERIODIC_EXPR_INTERVAL above 0.")
    for name, expression in configuration.items():
        if name.startswith(_REMOVE) and _SIZES.search(expression):
            text = f"its {name} removes jobs by their size, and a job that is removed cannot be rerun"
            yield Check("rescue", Severity.FAULT, text, "Hold such jobs instead, with SYSTEM_PERIODIC_HOLD.")
        elif name.startswith(_REMOVE) and _removes_before_rerun(expression):
            text = f"its {name} removes a job as soon as it is held or rerun"
            mend = "Let a held job stay a while, by EnteredCurrentStatus, and allow a second start."
            yield Check("rescue", Severity.FAULT, text, mend)
    if not configuration["HISTORY"]:
        text = "it keeps no history, so a wrong cut would go unseen"
        yield Check("history", Severity.FAULT, text, "Set HISTORY = $(SPOOL)/history.")


def _removes_before_rerun(expression: str) -> bool:
    is_patient = "enteredcurrentstatus" in expression.lower()
    return bool(_RERUN.search(expression) or (_HELD.search(expression) and not is_patient))


def plugin_faults(configuration: Mapping[str, str], settings: Settings) -> Iterator[Check]:
    """Jobs are safe with these, but may wait for nothing, or not be fitted."""
    if configuration["JOBFIT_PLUGIN"] not in ("", plugin_stamp(settings)):
        text = f"its {FILE_NAME} was written for other modes or settings, or by another release"
        yield Check("plugin", Severity.FAULT, text, INSTALL)
