"""The configuration of a private cluster: nodes of made-up size, tuned so that tests wait little."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

NODE = "node1"
# For a PrivateSlurm whose folder has the files that `jobfit plugin` writes.
PLUGIN_CONF = ("JobSubmitPlugins=lua",)
# With these and an agent, the promise can be kept. Slurm then enforces no limit.
BOOKING_CONF = (
    *PLUGIN_CONF,
    "TaskProlog={folder}/jobfit/task-prolog",
    "CliFilterPlugins=lua",
    "JobAcctGatherParams=NoShared",  # Anything but OverMemoryKill.
)
_FIRST_NODE = f"NodeName={NODE} NodeAddr=127.0.0.1 CPUs=64 RealMemory=1048576"


def slurm_conf(
    folder: Path, name: str, ports: dict[str, int], slurm_user: str, node_user: str, extra: Sequence[str]
) -> str:
    """A line in `extra` takes the place of every default line with the same key."""
    defaults = f"""\
ClusterName={name}
SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
SlurmctldPort={ports["slurmctld"]}
SlurmdPort={ports["slurmd"]}
SlurmUser={slurm_user}
SlurmdUser={node_user}
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/state/slurmctld.pid
SlurmdPidFile={folder}/spool/slurmd.pid
SlurmctldLogFile=/dev/null
SlurmdLogFile={folder}/slurmstepd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=bf_interval=2,sched_interval=1,batch_sched_delay=0
DefMemPerCPU=1000
KillWait=2
ReturnToService=2
MaxArraySize=10001
MaxJobCount=100000
{_FIRST_NODE}
PartitionName=main Nodes=ALL Default=YES MaxTime=30-0 State=UP
""".splitlines()
    if "slurmdbd" in ports:
        defaults += [
            "AccountingStorageType=accounting_storage/slurmdbd",
            "AccountingStorageHost=127.0.0.1",
            f"AccountingStoragePort={ports['slurmdbd']}",
            f"AccountingStoragePass={folder}/munge.sock",
            "AccountingStoreFlags=job_comment",
        ]
    replaced = {_key(line) for line in extra}
    lines = [line for line in defaults if _key(line) not in replaced] + list(extra)
    if sum(line.startswith(f"NodeName={NODE} ") for line in lines) > 1:
        lines.remove(_FIRST_NODE)
    return "\n".join(sorted(lines, key=lambda line: _key(line) == "partitionname")) + "\n"


def node_lines(folder: Path, more_nodes: Mapping[str, str], ports: dict[str, int]) -> list[str]:
    """Several slurmd on one host each need a port and files of their own."""
    if not more_nodes:
        return []
    return [
        f"SlurmdSpoolDir={folder}/spool/%n",
        f"SlurmdPidFile={folder}/spool/%n.pid",
        _FIRST_NODE,
        *(
            f"NodeName={node} NodeAddr=127.0.0.1 Port={ports[f'slurmd-{node}']} {fields}"
            for node, fields in more_nodes.items()
        ),
    ]


def _key(line: str) -> str:
    key = line.partition("=")[0].strip().lower()
    # Slurm takes only one of the two.
    return "defmempercpu" if key == "defmempernode" else key


def slurmdbd_conf(folder: Path, ports: dict[str, int], slurm_user: str, auth: Sequence[str]) -> str:
    auth_lines = "\n".join(auth)
    return f"""\
{auth_lines}
DbdHost=localhost
DbdPort={ports["slurmdbd"]}
SlurmUser={slurm_user}
PidFile={folder}/state/slurmdbd.pid
LogFile=/dev/null
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={ports["mariadb"]}
StorageUser=slurm
"""


def mariadb_options(folder: Path, user: str) -> list[str]:
    """Small, and never waiting for the disk."""
    return [
        "--no-defaults",
        f"--datadir={folder}/mariadb",
        # A server that starts deletes the temporary tables in this folder, those of other servers too.
        f"--tmpdir={folder}/mariadb-tmp",
        f"--user={user}",
        "--innodb-log-file-size=8M",
        "--innodb-flush-log-at-trx-commit=2",
        "--innodb-flush-method=nosync",
        "--innodb-file-per-table=0",
        "--debug-no-sync",
    ]


# For the guest, where the kernel enforces limits and everything is slow.
CGROUPS_CONF = (
    "ProctrackType=proctrack/cgroup",
    "TaskPlugin=task/cgroup",
    "JobAcctGatherType=jobacct_gather/cgroup",
    "JobAcctGatherFrequency=task=5",
    "PrologFlags=Contain",
    "MessageTimeout=100",
    "AuthInfo=socket={folder}/munge.sock,cred_expire=30",
    "MinJobAge=3600",
    "BatchStartTimeout=600",
    "SchedulerParameters=bf_interval=10,sched_interval=5,batch_sched_delay=0",
)
CGROUP_CONF_TEXT = (
    "CgroupPlugin=cgroup/v2\nIgnoreSystemd=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"
)
