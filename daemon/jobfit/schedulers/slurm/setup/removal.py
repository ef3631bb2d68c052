"""The changes that take jobfit out of a Slurm cluster, and give the site's own scripts their places back."""

from pathlib import Path

from jobfit.core.records.run import UNFINISHED_STATES
from jobfit.errors import JobfitError
from jobfit.schedulers.slurm.agents import read_agents
from jobfit.schedulers.slurm.checks import find_old_epilog, is_our_task_prolog, setting_in
from jobfit.schedulers.slurm.settings import PluginSettings, SlurmSettings
from jobfit.schedulers.slurm.setup.plugin_files import LuaHook, filter_hook, submit_hook
from jobfit.schedulers.slurm.setup.slurm_conf import SlurmConf, read_cluster
from jobfit.schedulers.slurm.squeue import read_queue
from jobfit.setup.files import read_text
from jobfit.setup.own_config import OwnConfig
from jobfit.setup.plan import Plan
from jobfit.units import listed

_MAX_NAMES = 5


def plan_removal(config: OwnConfig) -> Plan:
    """Our files stay: until each host has read slurm.conf again, its jobs would fail without them."""
    running, conf = read_cluster(config.settings.of(SlurmSettings))
    _refuse_while_booked(config.settings.of(SlurmSettings), "booked below their request")
    folder, plan = running.folder, Plan()
    _see_that_agents_are_gone(plan, config.settings.of(SlurmSettings))

    take_out_old_epilog(plan, config, conf)
    if named := conf.value("TaskProlog"):
        script = read_text(folder / named)
        if script is None and named == str(folder / "jobfit/task-prolog"):
            conf.replace("TaskProlog", named, config.settings.of(PluginSettings).site_task_prolog)
        elif script and is_our_task_prolog(script):
            conf.replace("TaskProlog", named, setting_in(script, "site_prolog"))
    config.set({"plugin.site_task_prolog": ""})
    hooks = (submit_hook(folder), filter_hook(folder, running.cli_filter_script))
    edited = [str(hook.script) for hook in hooks if _unhook(plan, hook, conf)]
    conf_changed = conf.add_to(plan)
    config.add_to(plan)

    if copies := [*(["slurm.conf"] if conf_changed else []), *edited]:
        plan.next_steps.append(f"Copy {', '.join(copies)} to the hosts that keep their own.")
    unused = [str(hook.script) for hook in hooks if read_text(hook.script) == hook.new_script]
    plan.next_steps += [
        "Have Slurm read them: `systemctl restart slurmctld`, then `scontrol reconfigure`.",
        f"Only then delete {', '.join([f'{folder}/jobfit', *unused])} on every host, and the packages.",
    ]
    return plan


def take_out_old_epilog(plan: Plan, config: OwnConfig, conf: SlurmConf) -> None:
    """That of release 0.1.0, with its settings. The site's own, which it ran, gets its place back."""
    config.take_out("plugin.scontrol")
    site_epilog = config.take_out("plugin.site_epilog")
    if not (ours := find_old_epilog(conf.values("EpilogSlurmctld"))):
        return
    _refuse_while_booked(
        config.settings.of(SlurmSettings), "cut by jobfit 0.1.0, whose epilog reruns them if they fail"
    )
    if script := read_text(Path(ours)):
        site_epilog = setting_in(script, "site_epilog")
    conf.replace("EpilogSlurmctld", ours, site_epilog)
    plan.notes.append(f"Nothing is rerun any more. Once slurmctld has restarted, {ours} can be deleted.")


def _unhook(plan: Plan, hook: LuaHook, conf: SlurmConf) -> bool:
    """True if the script is the site's own, and is edited."""
    script = read_text(hook.script)
    if script == hook.new_script:
        others = [name for name in conf.items(hook.conf_key) if not hook.is_lua(name)]
        if others != conf.items(hook.conf_key):
            conf.replace(hook.conf_key, conf.value(hook.conf_key), ",".join(others))
        return False
    if script is None or not hook.is_loaded_by(script):
        return False
    script = script.replace(hook.loader_lines, "")
    if hook.is_loaded_by(script):
        raise JobfitError(f"{hook.script} loads {hook.our_file} in a way of its own; take that out by hand")
    return plan.write(hook.script, script)


def _refuse_while_booked(settings: SlurmSettings, how: str) -> None:
    unfinished = (job for job in read_queue(settings) if job.state in UNFINISHED_STATES)
    jobs = [job.job_id for job in unfinished if job.tag and job.tag.is_cut]
    if jobs:
        raise JobfitError(
            f"jobs that are still queued or running ({listed(jobs, _MAX_NAMES)}) were {how}; "
            "run `jobfit undo`, wait for the running ones to end, and run this again"
        )


def _see_that_agents_are_gone(plan: Plan, settings: SlurmSettings) -> None:
    """On their nodes Slurm's own limit is lifted, and it takes the TaskProlog to set one in time."""
    step = "run `jobfit-agent remove --apply` there, which puts Slurm's own limits back"
    agents = [agent for agent in read_agents(settings) if agent.heartbeat]
    if nodes := [agent.node for agent in agents if agent.status == "live"]:
        raise JobfitError(f"an agent still runs on {listed(nodes, _MAX_NAMES)}; first {step}")
    # A node that is down for good must not stand in the way.
    if nodes := [agent.node for agent in agents]:
        plan.notes.append(f"An agent was set up on {listed(nodes, _MAX_NAMES)} and not removed: {step}.")
