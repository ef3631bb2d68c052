"""The one change that a node needs, and taking it back: AllowedRAMSpace in its cgroup.conf."""

import asyncio
import re
from pathlib import Path

from jobfit.agent.changes import change_file, start_unit, stop_unit
from jobfit.agent.errors import AgentError, BookedJobsError
from jobfit.agent.slurm.config import LIFTED_RAM_PERCENT, SITE_LINE_PREFIX, load_config, read_text
from jobfit.agent.slurm.controller import Controller, own_node_name
from jobfit.agent.slurm.heartbeat import FAULTS
from jobfit.agent.slurm.node import SlurmNode
from jobfit.units import listed

_OUR_LINE = (
    f"AllowedRAMSpace={LIFTED_RAM_PERCENT} # jobfit-agent sets the limits; `jobfit-agent remove` undoes this."
)
_SETTING = re.compile(r"AllowedRAMSpace\s*=\s*[^\s#]+", re.IGNORECASE)
_REST_SUFFIX = " # The rest of the line above."


def lifted(text: str) -> str:
    """The site's line stays as a comment, from which the agent takes its allowance."""
    lines = []
    for line in re.findall(r"(?m)^(?!\Z).*", restored(text)):
        settings = line.partition("#")[0]
        if _SETTING.search(settings):
            lines.append(SITE_LINE_PREFIX + line)
            lines += [rest + _REST_SUFFIX] if (rest := _SETTING.sub("", settings).strip()) else []
        else:
            lines.append(line)
    return "\n".join([*lines, _OUR_LINE, ""])


def restored(text: str) -> str:
    lines = re.findall(r".*\n|.+", text)
    kept = (line for line in lines if line.strip() != _OUR_LINE and not line.rstrip().endswith(_REST_SUFFIX))
    return "".join(line.removeprefix(SITE_LINE_PREFIX) for line in kept)


def set_up(node: str | None, apply: bool) -> None:
    config = load_config(node or own_node_name())
    if config.fault in ("cgroup_v1", "swap_only"):
        raise AgentError("this node cannot keep the promise: {}. {}".format(*FAULTS[config.fault]))
    is_changed = False
    if config.cgroups is None:
        print("Slurm sets no memory limit here, so cgroup.conf stays as it is, and the agent only guards.")
    elif not config.cgroups.is_lifted:
        text = read_text(config.cgroup_conf)
        if config.cgroups.allowed_ram_percent != 100 and not _SETTING.search(re.sub(r"#.*", "", text)):
            raise AgentError(
                f"AllowedRAMSpace is in a file that {config.cgroup_conf} includes; move it there"
            )
        is_changed = _change(config.cgroup_conf, lifted(text), apply)
    start_unit(apply, "slurmd")
    if not apply:
        print("Nothing was changed. Add --apply to make these changes.")
    elif is_changed:
        print("Now restart slurmd. Running jobs are not disturbed.")
    if apply and (fault := load_config(config.node).fault):
        print("Jobs that could land here are not booked yet: {}. {}".format(*FAULTS[fault]))


def remove(node: str | None, apply: bool) -> None:
    config = load_config(node or own_node_name())
    own_node = SlurmNode(config) if config.path("jobs").is_dir() else None
    booked = sorted(job.name for job in own_node.running_jobs() if job.booking) if own_node else []
    if config.cgroups and booked:
        raise BookedJobsError(
            f"booked jobs still run here, and Slurm's own limits would kill them: {listed(booked, 20)}."
            " Run `jobfit undo` on the controller, and try again when they have ended"
        )
    is_changed = config.cgroup_conf.exists() and _change(
        config.cgroup_conf, restored(read_text(config.cgroup_conf)), apply
    )
    stop_unit(apply)
    if not apply:
        print("Nothing was changed. Add --apply to make these changes.")
        return
    config.path("pulse").unlink(missing_ok=True)  # Or the agent's fallback could write the heartbeat again.
    if own_node:
        own_node.release()
    asyncio.run(_tell_controller(Controller(config)))
    if is_changed:
        print("Once `jobfit undo` has restored the waiting jobs, restart slurmd for Slurm's own limits.")


async def _tell_controller(controller: Controller) -> None:
    try:
        await controller.beat(None)
        await controller.open_node()
    except AgentError as error:
        print(f"The controller was not told ({error}). Take jobfit's word out of the node's Comment.")


def _change(path: Path, text: str, apply: bool) -> bool:
    is_configless = path.resolve().parent.name == "conf-cache"
    is_changed = change_file(path, read_text(path), text, apply and not is_configless)
    if is_changed and is_configless:
        print("This node is configless. Make that change in the controller's cgroup.conf, and reconfigure.")
    return is_changed and not is_configless
