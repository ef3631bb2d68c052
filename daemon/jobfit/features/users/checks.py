"""Whether users' commands reach the daemon from this host."""

from jobfit.errors import JobfitError
from jobfit.rpc.sealed import ask_daemon
from jobfit.settings import Settings
from jobfit.settings.users import local_address
from jobfit.setup.check import Check, Severity
from jobfit.v1.user_pb2 import JobsRequest, JobsResponse


def user_checks(settings: Settings) -> list[Check]:
    address = settings.users.server or local_address(settings.users.listen)
    if not address:
        return []
    try:
        ask_daemon(settings, address, "Jobs", JobsRequest(job_ids=["0"]), JobsResponse)
    except JobfitError as error:
        fix = "Start munged or sackd, and the daemon; `jobfit status` shows why its listener failed."
        return [Check("listener", Severity.FAULT, str(error), fix)]
    return [Check("listener", Severity.OK, f"{address} answers the users of this host")]
