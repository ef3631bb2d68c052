"""The one change that a node needs, and taking it back: AllowedRAMSpace in its cgroup.conf."""

import asyncio
import contextlib
import difflib
import os
import re
import shutil
import subprocess
from pathlib import Path

from jobfit.agent import fallback
from jobfit.agent.config import LIFTED_RAM_PERCENT, SITE_LINE_PREFIX, NodeConfig, load_config, read_text
from jobfit.agent.controller import Controller, own_node_name
from jobfit.agent.errors import AgentError, BookedJobsError
from jobfit.agent.heartbeat import FAULTS
from jobfit.agent.node import Node
from jobfit.units import listed

_UNIT = "jobfit-agent.service"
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
    if not _has_unit():
        print("There is no systemd unit here: run `jobfit-agent run` as root, before slurmd.")
    else:
        _systemctl(apply, "enable", _UNIT)
        _systemctl(apply, "restart", _UNIT)
    if not apply:
        print("Nothing was changed. Add --apply to make these changes.")
    elif is_changed:
        print("Now restart slurmd. Running jobs are not disturbed.")
    if apply and (fault := load_config(config.node).fault):
        print("Jobs that could land here are not booked yet: {}. {}".format(*FAULTS[fault]))


def remove(node: str | None, apply: bool) -> None:
    config = load_config(node or own_node_name())
    has_run = config.path("jobs").is_dir()
    if has_run and config.cgroups and (booked := _booked_jobs(config)):
        raise BookedJobsError(
            f"booked jobs still run here, and Slurm's own limits would kill them: {listed(booked, 20)}."
            " Run `jobfit undo` on the controller, and try again when they have ended"
        )
    is_changed = config.cgroup_conf.exists() and _change(
        config.cgroup_conf, restored(read_text(config.cgroup_conf)), apply
    )
    if _has_unit():
        _systemctl(apply, "disable", "--now", _UNIT)
    if not apply:
        print("Nothing was changed. Add --apply to make these changes.")
        return
    if has_run:
        fallback.release(config)
    asyncio.run(_tell_controller(Controller(config)))
    if is_changed:
        print("Once `jobfit undo` has restored the waiting jobs, restart slurmd for Slurm's own limits.")


def _booked_jobs(config: NodeConfig) -> list[str]:
    node = Node(config)
    running = node.enforcer.find_jobs()
    return sorted(name for name, job in node.jobs.items() if job.booking and running.get(name) == job.run_id)


async def _tell_controller(controller: Controller) -> None:
    try:
        await controller.beat(None)
        await controller.open_node()
    except AgentError as error:
        print(f"The controller was not told ({error}). Take jobfit's word out of the node's Comment.")


def _change(path: Path, text: str, apply: bool) -> bool:
    before = read_text(path)
    if before == text:
        return False
    diff = difflib.unified_diff(
        before.splitlines(), text.splitlines(), str(path), str(path), lineterm="", n=1
    )
    print("\n".join(diff).encode(errors="replace").decode())
    target = path.resolve()
    if target.parent.name == "conf-cache":
        print("This node is configless. Make that change in the controller's cgroup.conf, and reconfigure.")
        return False
    if apply:
        part = target.with_name(f".{target.name}.jobfit")
        try:
            part.write_bytes(text.encode(errors="surrogateescape"))
            shutil.copymode(target, part)
            os.chown(part, target.stat().st_uid, target.stat().st_gid)
            part.replace(target)
        except OSError as error:
            with contextlib.suppress(OSError):
                part.unlink()
            raise AgentError(f"cannot write {path}: {error.strerror}") from None
    return True


def _has_unit() -> bool:
    if not Path("/run/systemd/system").is_dir():
        return False
    return subprocess.run(["systemctl", "cat", _UNIT], capture_output=True).returncode == 0


def _systemctl(apply: bool, *words: str) -> None:
    print("systemctl", *words, flush=True)
    if apply and subprocess.run(["systemctl", "--quiet", *words]).returncode:
        raise AgentError(f"`systemctl {' '.join(words)}` failed; see `journalctl -u {_UNIT}`")
