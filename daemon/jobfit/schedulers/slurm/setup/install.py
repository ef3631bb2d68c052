"""The changes that put jobfit into a Slurm cluster."""

import grp
import pwd
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.schedulers.slurm.checks import find_old_epilog, is_our_task_prolog, setting_in
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.doctor.cluster import tag_field_check
from jobfit.schedulers.slurm.limits import show_rows
from jobfit.schedulers.slurm.settings import PluginSettings, SlurmSettings
from jobfit.schedulers.slurm.setup.plugin_files import LuaHook, filter_hook, plugin_texts, submit_hook
from jobfit.schedulers.slurm.setup.removal import take_out_old_epilog
from jobfit.schedulers.slurm.setup.slurm_conf import SlurmConf, read_cluster
from jobfit.setup import lua_edit
from jobfit.setup.files import read_text
from jobfit.setup.own_config import OwnConfig
from jobfit.setup.plan import Plan
from jobfit.setup.service import daemon_user, environment_lines, plan_service, user_in_service

_AGENTS_PORT = 9820


def plan_slurm(config: OwnConfig, user_name: str | None, *, files_are_copied: bool) -> Plan:
    """slurm.conf names the TaskProlog and the cli_filter once the admin says that all hosts have them."""
    running, conf = read_cluster(config.settings.of(SlurmSettings))
    user, slurm_user = daemon_user(user_name), _slurm_user(running)
    plan = Plan()

    config.set(
        {
            "daemon.scheduler": "slurm",
            "daemon.scheduler_release": running.text("SLURM_VERSION"),
            "daemon.socket_group": config.settings.daemon.socket_group or _group_of(slurm_user),
        }
    )
    take_out_old_epilog(plan, config, conf)
    _choose_tag_field(plan, config, conf)
    if not running.is_slurm_user(user.pw_uid):
        _give_rights(plan, config, running, user.pw_name)
    _open_port_for_agents(config, running, user.pw_uid)
    _hook_into_slurm(plan, config, conf, running, files_are_copied=files_are_copied)
    if running.plugin("AuthType") == "slurm" or config.settings.users.daemon_user:
        config.set({"users.daemon_user": user.pw_name})
    config_changed = config.add_to(plan)
    # Last, so that slurm.conf never names a file that is not there.
    conf_changed = conf.add_to(plan)

    plan.next_steps[:0] = _steps_to_restart(running, conf, conf_changed=conf_changed)
    if user_in_service() not in (None, user.pw_name):
        plan.next_steps.append(
            "Calls from other hosts are sealed for the daemon's user. If you use them, change "
            "users.daemon_user on the login nodes, and run `jobfit setup lmod --apply`."
        )
    lines = [
        f"SupplementaryGroups={config.settings.daemon.socket_group}",
        *environment_lines(config.path, "scontrol", "SLURM_CONF"),
    ]
    plan_service(plan, user.pw_name, lines, config_changed=config_changed)
    return plan


def _steps_to_restart(running: Configuration, conf: SlurmConf, *, conf_changed: bool) -> list[str]:
    steps = []
    if conf_changed:
        steps.append("Copy slurm.conf to the other hosts, unless they share it or are configless.")
    if conf.value("TaskProlog") != running.text("TaskProlog"):
        steps.append("Have Slurm read it: `systemctl restart slurmctld`, then `scontrol reconfigure`.")
        steps.append("Where jobs are to be booked, install jobfit-node and run `jobfit-agent setup --apply`.")
    elif (
        conf_changed
        or not running.runs_lua("JobSubmitPlugins")
        or find_old_epilog(running.every("EpilogSlurmctld"))
    ):
        steps.append("Restart slurmctld: `systemctl restart slurmctld`.")
    if running.backup_controllers:
        scripts = "job_submit.lua, of cli_filter.lua"
        steps.append(f"Give each backup controller a copy of {scripts} and of {running.folder}/jobfit.")
    return steps


def _slurm_user(running: Configuration) -> pwd.struct_passwd:
    if running.slurm_user is None:
        raise JobfitError(
            f"SlurmUser {running.text('SlurmUser')} is unknown here; run this on the controller"
        )
    if not running.has_accounting:
        raise JobfitError("this cluster has no slurmdbd, from which jobfit learns; set up accounting first")
    return running.slurm_user


def _group_of(user: pwd.struct_passwd) -> str:
    try:
        return grp.getgrgid(user.pw_gid).gr_name
    except KeyError:
        raise JobfitError(
            f"{user.pw_name}'s group has no name; name another in daemon.socket_group"
        ) from None


def _choose_tag_field(plan: Plan, config: OwnConfig, conf: SlurmConf) -> None:
    if tag_field_check(config.settings.of(SlurmSettings)).is_fault:
        config.set({"slurm.tag_field": "comment"})
        plan.notes.append("Jobstats writes AdminComment here, so jobfit's tag goes into Comment.")
    flags = conf.items("AccountingStoreFlags")
    if config.settings.of(SlurmSettings).tag_field == "comment" and "job_comment" not in map(
        str.lower, flags
    ):
        conf.set("AccountingStoreFlags", ",".join([*flags, "job_comment"]))


def _give_rights(plan: Plan, config: OwnConfig, running: Configuration, name: str) -> None:
    settings = config.settings
    rows = show_rows("user", ("AdminLevel",), settings.of(SlurmSettings), [f"names={name}"])
    if not rows:
        # With no shares, so that nobody's fair-share moves.
        where = [f"cluster={running.text('ClusterName')}", "account=root", "fairshare=0"]
        plan.commands.append(["sacctmgr", "-i", "add", "user", name, *where, "adminlevel=admin"])
    elif not rows[0]["AdminLevel"].startswith("Admin"):
        plan.commands.append(["sacctmgr", "-i", "modify", "user", name, "set", "adminlevel=admin"])
    if (
        settings.of(SlurmSettings).tag_field == "comment"
        and name not in settings.of(PluginSettings).trusted_users
    ):
        config.set({"plugin.trusted_users": (*settings.of(PluginSettings).trusted_users, name)})


def _open_port_for_agents(config: OwnConfig, running: Configuration, daemon_uid: int) -> None:
    """Unless the admin has chosen. The nodes reach this host as they reach the controller."""
    if not config.settings.agent.model_fields_set & {"listen", "server"}:
        name, _, address = running.text("SlurmctldHost").rstrip(")").partition("(")
        config.set(
            {"agent.listen": f"0.0.0.0:{_AGENTS_PORT}", "agent.server": f"{address or name}:{_AGENTS_PORT}"}
        )
    config.set({"agent.daemon_uid": daemon_uid})


def _hook_into_slurm(
    plan: Plan, config: OwnConfig, conf: SlurmConf, running: Configuration, *, files_are_copied: bool
) -> None:
    folder = running.folder
    task_prolog = folder / "jobfit/task-prolog"
    submit, cli_filter = submit_hook(folder), filter_hook(folder, running.cli_filter_script)
    _chain_task_prolog(config, conf, task_prolog)

    changed = [
        file.path
        for file in plugin_texts(folder, config.settings)
        if plan.write(file.path, file.text, file.mode, is_our_code=file.path.name != "config.lua")
    ]
    if not _load_our_file(plan, submit, conf, running) and changed:
        # slurmctld then loads it again, and our files with it.
        plan.commands.append(["touch", str(submit.script)])
    _turn_on(submit, conf)
    hosts_need_files = _load_our_file(plan, cli_filter, conf, running)
    on_every_host = (task_prolog, cli_filter.our_file, cli_filter.our_file.with_name("srun.lua"))
    hosts_need_files |= any(file in changed for file in on_every_host)

    files = f"{folder}/jobfit" if running.is_configless else f"{folder}/jobfit and {cli_filter.script}"
    copy = f"Copy {files} to the same place on every node and login host, unless they share that folder."
    if running.is_configless:
        copy += " Configless mode sends them cli_filter.lua, but not this."
    if conf.value("TaskProlog") == str(task_prolog) and _is_on(cli_filter, conf):
        plan.next_steps += [copy] if hosts_need_files else []
    elif files_are_copied:
        conf.set("TaskProlog", str(task_prolog))
        _turn_on(cli_filter, conf)
        if hosts_need_files:
            plan.notes.append(
                f"This run changes {files}, so a copy made before it will not do. Unless all hosts share "
                "that folder, run this without --files-copied first."
            )
    else:
        plan.notes.append(
            "Jobs get advice, but no booking, until slurm.conf names jobfit's TaskProlog and cli_filter. "
            "That waits for --files-copied: every job would fail on a host that lacks them."
        )
        plan.next_steps += [
            copy,
            "See that those hosts have Slurm's cli_filter_lua.so, and the Lua library that it needs.",
            "Then run `jobfit setup slurm --files-copied --apply`.",
        ]


def _chain_task_prolog(config: OwnConfig, conf: SlurmConf, ours: Path) -> None:
    named = conf.value("TaskProlog")
    if named and not named.startswith("/"):
        raise JobfitError(f"TaskProlog is {named}; give its whole path on the nodes in slurm.conf")
    script = (read_text(Path(named)) if named else None) or ""
    if named != str(ours) and not is_our_task_prolog(script):
        config.set({"plugin.site_task_prolog": named})
    elif "site_task_prolog" not in config.settings.of(PluginSettings).model_fields_set:
        # jobfit.toml may have been purged, or may be a backup controller's own.
        config.set({"plugin.site_task_prolog": setting_in(script, "site_prolog")})


def _load_our_file(plan: Plan, hook: LuaHook, conf: SlurmConf, running: Configuration) -> bool:
    """False if the script does that already."""
    script = read_text(hook.script)
    has_our_lines = script is not None and hook.is_loaded_by(script)
    if not _is_on(hook, conf):
        if script is not None and not has_our_lines:
            raise JobfitError(
                f"{hook.script} is not in use, and its rules would come into force with jobfit's; "
                f"move it away, or add lua to {hook.conf_key} yourself"
            )
        library = f"{hook.kind}_lua.so"
        if not any(Path(each, library).exists() for each in running.text("PluginDir").split(":")):
            raise JobfitError(f"this Slurm has no {library}; build it with Lua's headers installed")
    if script is None:
        return plan.write(hook.script, hook.new_script)
    if has_our_lines:
        return False
    return plan.write(hook.script, lua_edit.with_last_statements(script, hook.loader_lines, hook.script))


def _is_on(hook: LuaHook, conf: SlurmConf) -> bool:
    return any(map(hook.is_lua, conf.items(hook.conf_key)))


def _turn_on(hook: LuaHook, conf: SlurmConf) -> None:
    if not _is_on(hook, conf):
        conf.set(hook.conf_key, ",".join([*conf.items(hook.conf_key), "lua"]))
