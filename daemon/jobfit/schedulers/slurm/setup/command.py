"""`jobfit setup slurm`, `jobfit setup node` and `jobfit plugin`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from jobfit.agent.errors import AgentError
from jobfit.agent.slurm import setup as agent_setup
from jobfit.errors import JobfitError
from jobfit.options.common import ConfigOption, JsonOption
from jobfit.options.terminal import print_json, tell
from jobfit.schedulers.slurm.setup.install import plan_slurm
from jobfit.schedulers.slurm.setup.plugin_files import LuaHook, ScriptState, write_plugin_files
from jobfit.schedulers.slurm.setup.removal import plan_removal
from jobfit.settings import Settings
from jobfit.setup.command import ApplyOption, UserOption, carry_out
from jobfit.setup.own_config import OwnConfig
from jobfit.units import printable


def slurm(
    apply: ApplyOption = False,
    files_are_copied: Annotated[
        bool,
        typer.Option(
            "--files-copied",
            help="Every node and login host has jobfit's files, so slurm.conf may name them.",
        ),
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Take jobfit out of slurm.conf and the site's scripts.")
    ] = False,
    user: UserOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """The plugin, the TaskProlog, the cli_filter, the daemon's rights and its service. On the controller."""
    if not remove:
        carry_out(plan_slurm(OwnConfig(config), user, files_are_copied=files_are_copied), apply, as_json)
    elif files_are_copied or user:
        raise JobfitError("--remove goes with neither --files-copied nor --daemon-user")
    else:
        carry_out(plan_removal(OwnConfig(config)), apply, as_json, last_steps=())


def node(
    apply: Annotated[bool, typer.Option("--apply", help="Make the changes.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Put Slurm's own limits back.")] = False,
    name: Annotated[
        str | None, typer.Option("--node", metavar="NAME", help="Its name in Slurm. Default: this host's.")
    ] = None,
) -> None:
    """The agent and its cgroup.conf, as `jobfit-agent setup` does. On a Slurm node."""
    try:
        (agent_setup.remove if remove else agent_setup.set_up)(name, apply)
    except AgentError as error:
        raise JobfitError(str(error)) from None


def write_plugin(folder: Path, settings: Settings, as_json: bool) -> None:
    files = write_plugin_files(folder, settings)
    conf_lines = [*(f"{hook.conf_key}=lua" for hook in files.scripts), f"TaskProlog={files.task_prolog}"]
    if as_json:
        answer: dict[str, object] = {}
        for hook, state in files.scripts.items():
            answer[hook.kind] = str(hook.script)
            answer[f"{hook.kind}_state"] = state
            answer[f"{hook.kind}_lines"] = hook.loader_lines.splitlines()
        rest = {"task_prolog": str(files.task_prolog), "slurm_conf_lines": conf_lines}
        print_json({**answer, **rest, "warnings": files.warnings})
        return
    print(f"Wrote the plugin and the TaskProlog into {printable(str(files.task_prolog.parent))}.")
    print(*(_about_script(hook, state) for hook, state in files.scripts.items()), sep="\n")
    print("\nFirst copy that folder and cli_filter.lua to every node and login host: once slurm.conf names")
    print(
        "them, jobs fail wherever they are missing. Then slurm.conf needs these lines, and Slurm a restart:\n"
    )
    print(*(f"    {printable(line)}" for line in conf_lines), sep="\n")
    print("\nA TaskProlog that is there now belongs in the setting plugin.site_task_prolog.")
    print("`jobfit doctor` then checks the whole chain.")
    for warning in files.warnings:
        tell(f"warning: {warning}")


def _about_script(hook: LuaHook, state: ScriptState) -> str:
    path = printable(str(hook.script))
    if state is ScriptState.WRITTEN:
        return f"Wrote {path}, which loads {hook.our_file.name}."
    if state is ScriptState.LOADS_PLUGIN:
        return f"{path} loads {hook.our_file.name} already, and is read again at the next submission."
    lines = textwrap.indent(hook.loader_lines, "    ")
    return f"{path} is the site's own. Add this at its end, before any last `return`:\n\n{lines}"
