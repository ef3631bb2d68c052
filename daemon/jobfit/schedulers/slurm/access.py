"""Whether slurmctld, which runs as SlurmUser, can use a file."""

import os
import pwd
import stat
from pathlib import Path


def first_obstacle(path: Path, user: pwd.struct_passwd, others_bits: int) -> Path | None:
    """The folder that the user may not enter, or the file if they lack these `S_I?OTH` rights."""
    path = path.resolve()
    needs = [*((folder, stat.S_IXOTH) for folder in reversed(path.parents)), (path, others_bits)]
    return next((each for each, bits in needs if not _permits(each, user, bits)), None)


def _permits(path: Path, user: pwd.struct_passwd, bits: int) -> bool:
    found = path.stat()
    if user.pw_uid == 0 or _has_access_list(path):
        return True
    if user.pw_uid == found.st_uid:
        bits <<= 6
    elif found.st_gid in os.getgrouplist(user.pw_name, user.pw_gid):
        bits <<= 3
    return found.st_mode & bits == bits


def _has_access_list(path: Path) -> bool:
    """Then the mode does not tell, and the admin has evidently seen to it."""
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False
