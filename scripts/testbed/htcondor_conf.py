"""The configuration of a private HTCondor pool."""

from pathlib import Path

# Seconds in place of minutes, so that tests need not wait long.
QUICK_TIMERS = """\
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
UPDATE_INTERVAL = 2
POLLING_INTERVAL = 1
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL_TIMESLICE = 1
SHADOW_QUEUE_UPDATE_INTERVAL = 2
PID_SNAPSHOT_INTERVAL = 1
DAGMAN_USER_LOG_SCAN_INTERVAL = 1
"""


def condor_config(release: Path, folder: Path, port: int, owner: str, quick: bool) -> str:
    """`owner` is the user that the daemons act as. There is no master, so each daemon is the test's child."""
    return f"""\
RELEASE_DIR = {release}/usr
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOCAL_DIR = {folder}
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR = {folder}/config.d
USER_CONFIG_FILE =
LOCK = $(LOG)
RUN = $(LOG)
DAEMON_SOCKET_DIR = $(LOG)
CREATE_LOCKS_ON_LOCAL_DISK = false
CONDOR_FSYNC = false

CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:{port}
USE_SHARED_PORT = false
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
NETWORK_HOSTNAME = localhost
UID_DOMAIN = localhost
FILESYSTEM_DOMAIN = localhost
TRUST_DOMAIN = localhost

# Nothing of the host is touched or probed.
BASE_CGROUP =
ENABLE_KERNEL_TUNING = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
MOUNT_UNDER_SCRATCH =
MAIL = /bin/true
SENDMAIL = /bin/true
DOCKER =
SINGULARITY =
ENABLE_URL_TRANSFERS = false
STARTD_DETECT_GPUS =
RUNBENCHMARKS = false

SEC_USE_FAMILY_SESSION = false
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_READ_AUTHENTICATION = OPTIONAL
SEC_CLIENT_AUTHENTICATION = OPTIONAL
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, IDTOKENS
SEC_CLIENT_AUTHENTICATION_METHODS = FS, IDTOKENS
SEC_PASSWORD_DIRECTORY = {folder}/keys
SEC_TOKEN_POOL_SIGNING_KEY_FILE = {folder}/keys/POOL
SEC_TOKEN_SYSTEM_DIRECTORY = {folder}/tokens
ALLOW_READ = *
ALLOW_WRITE = */127.0.0.1
ALLOW_DAEMON = {owner}@*, root@*
ALLOW_ADMINISTRATOR = $(ALLOW_DAEMON)
ALLOW_NEGOTIATOR = $(ALLOW_DAEMON)
# A schedd and a negotiator that first authenticate to each other at once are both stuck for 20 s.
NEGOTIATOR.SEC_DEFAULT_AUTHENTICATION = OPTIONAL
NEGOTIATOR.ALLOW_DAEMON = */127.0.0.1

NUM_CPUS = 16
MEMORY = 262144
use FEATURE : PartitionableSlot
# Memory is polled, since a test cannot have the host's cgroups.
use POLICY : HOLD_IF_MEMORY_EXCEEDED
# A claim that is used again would give a job more than it asked for.
CLAIM_WORKLIFE = 0
DAGMAN_USE_STRICT = 0
{QUICK_TIMERS if quick else ""}"""


def schedd_config(folder: Path, name: str) -> str:
    """What sets one schedd apart. Tools that are run with this file talk to that schedd."""
    return f"""\
include : {folder}/condor_config
SCHEDD_NAME = {name}
SPOOL = {folder}/{name}
SCHEDD_SUPER_ADDRESS_FILE =
SCHEDD_LOG = $(LOG)/{name}.log
PROCD_ADDRESS = $(LOG)/{name}.procd
"""
