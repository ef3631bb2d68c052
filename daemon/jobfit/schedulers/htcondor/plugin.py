"""The schedd's configuration: plugins/htcondor/jobfit.conf, filled in from the settings."""

import re
import zlib
from collections.abc import Iterable

from jobfit.agent.htcondor.config import EVICTION_SUBCODE
from jobfit.core.policy.opt_out import OPT_OUT_WORDS
from jobfit.core.records.decision import Mode
from jobfit.errors import JobfitError
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.templates import templates
from jobfit.settings import Settings

FILE_NAME = "99-jobfit.conf"
REHEARSAL_WORD = "doctor"

_SAFE_NAME = re.compile(r"[\w.@ -]+")


def plugin_text(settings: Settings) -> str:
    return _unstamped(settings).replace("@STAMP@", plugin_stamp(settings))


def plugin_stamp(settings: Settings) -> str:
    """A schedd that tells another has read an older file."""
    return f"{zlib.crc32(_unstamped(settings).encode()):08x}"


def _unstamped(settings: Settings) -> str:
    pieces = {
        "NEXT": "\x1e",  # Ends a line of a transform that is kept in an attribute.
        "EVICTION_SUBCODE": str(EVICTION_SUBCODE),
        "MAX_WAIT_SECONDS": str(settings.agent.max_wait_seconds),
        "DAEMON_USER": settings.of(HTCondorSettings).daemon_user,
        "GATE_SECONDS": str(settings.of(HTCondorSettings).gate_seconds),
        "ENFORCED": _enforced(settings),
    }
    template = (templates() / "htcondor/jobfit.conf").read_text()
    return re.sub(r"@([A-Z_]+)@", lambda match: pieces.get(match[1], match[0]), template)


def _listed(names: Iterable[str]) -> str:
    return "{" + ", ".join(f'"{name}"' for name in names) + "}"


def _enforced(settings: Settings) -> str:
    """`policy.modes.mode_for`, as an expression over a job."""
    policy = settings.policy
    expression = str(policy.mode is Mode.ENFORCE).lower()
    weakest_first = (
        ('split(GlobalJobId, "#")[0]', policy.partition_modes),
        ("AcctGroup", policy.account_modes),
        ("Owner", policy.user_modes),
    )
    for attribute, modes in weakest_first:
        if unsafe := [name for name in modes if not _SAFE_NAME.fullmatch(name)]:
            raise JobfitError(f"policy: {unsafe[0]!r} cannot be written into HTCondor's configuration")
        for is_enforced in (False, True):
            names = sorted(name for name, mode in modes.items() if (mode is Mode.ENFORCE) == is_enforced)
            if names:
                chosen = str(is_enforced).lower()
                expression = f"identicalMember({attribute}, {_listed(names)}) ? {chosen} : ({expression})"
    opted_out = f"member(Jobfit, {_listed(OPT_OUT_WORDS)}) =?= true"
    return f'Jobfit =?= "{REHEARSAL_WORD}" || !({opted_out}) && ({expression})'
