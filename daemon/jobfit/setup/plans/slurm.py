"""The changes that put jobfit into a Slurm cluster."""

import grp
import pwd
import shutil
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.limits import show_rows
from jobfit.settings import Settings
from jobfit.setup import lua_edit, plugin_files
from jobfit.setup.checks.cluster import tag_field_check
from jobfit.setup.plans.own_config import OwnConfig
from jobfit.setup.plans.plan import Plan, read_text
from jobfit.setup.plans.service import daemon_user, environment_lines, plan_service
from jobfit.setup.plans.slurm_conf import SlurmConf


def plan_slurm(config: OwnConfig, user_name: str | None) -> Plan:
    try:
        running = Configuration.read(config.settings.slurm)
    except SchedulerError as error:
        raise JobfitError(f"{error}; run this on the controller's host, with slurmctld up") from None
    user, slurm_user = daemon_user(user_name), _slurm_user(running)
    conf_path = Path(running.text("SLURM_CONF"))
    conf = SlurmConf(conf_path, running.text("ClusterName"))
    plan = Plan()

    config.set(
        {
            "daemon.scheduler": "slurm",
            "daemon.scheduler_release": running.text("SLURM_VERSION"),
            "daemon.socket_group": config.settings.daemon.socket_group or _group_of(slurm_user),
            "plugin.scontrol": config.settings.plugin.scontrol or shutil.which("scontrol"),
        }
    )
    _choose_tag_field(plan, config, conf)
    if not running.is_slurm_user(user.pw_uid):
        _give_rights(plan, config, running, user.pw_name)
    _chain_epilog(config, conf, conf_path.parent / "jobfit/epilog")
    _load_plugin(plan, config.settings, conf, conf_path.parent, running)
    config_changed = config.add_to(plan)
    # Last, so that slurm.conf never names a file that is not there.
    conf_changed = [plan.write(path, text) for path, text in conf.texts.items()]

    if any(conf_changed):
        plan.next_steps.append("Copy slurm.conf to the other hosts, unless they share it or are configless.")
    if any(conf_changed) or not running.every("EpilogSlurmctld") or not running.text("JobSubmitPlugins"):
        plan.next_steps.append("Restart slurmctld: `systemctl restart slurmctld`.")
    if len(running.every("SlurmctldHost")) > 1:
        plan.next_steps.append(
            f"Give each backup controller a copy of job_submit.lua and of {conf_path.parent}/jobfit."
        )
    lines = [
        f"SupplementaryGroups={config.settings.daemon.socket_group}",
        *environment_lines(config.path, "scontrol", "SLURM_CONF"),
    ]
    plan_service(plan, user.pw_name, lines, config_changed=config_changed)
    return plan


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
    if tag_field_check(config.settings.slurm).is_fault:
        config.set({"slurm.tag_field": "comment"})
        plan.notes.append("Jobstats writes AdminComment here, so jobfit's tag goes into Comment.")
    flags = conf.items("AccountingStoreFlags")
    if config.settings.slurm.tag_field == "comment" and "job_comment" not in map(str.lower, flags):
        conf.set("AccountingStoreFlags", ",".join([*flags, "job_comment"]))


def _give_rights(plan: Plan, config: OwnConfig, running: Configuration, name: str) -> None:
    settings = config.settings
    rows = show_rows("user", ("AdminLevel",), settings.slurm, [f"names={name}"])
    if not rows:
        # With no shares, so that nobody's fair-share moves.
        where = [f"cluster={running.text('ClusterName')}", "account=root", "fairshare=0"]
        plan.commands.append(["sacctmgr", "-i", "add", "user", name, *where, "adminlevel=admin"])
    elif not rows[0]["AdminLevel"].startswith("Admin"):
        plan.commands.append(["sacctmgr", "-i", "modify", "user", name, "set", "adminlevel=admin"])
    if settings.slurm.tag_field == "comment" and name not in settings.plugin.trusted_users:
        config.set({"plugin.trusted_users": (*settings.plugin.trusted_users, name)})
    if settings.running.enabled:
        config.set({"running.enabled": False})
        slurm_user = running.text("SlurmUser").partition("(")[0]
        plan.notes.append(
            "Slurm shows the use of running jobs only to SlurmUser, so zombies and phases are not watched. "
            f"To have them, give --daemon-user {slurm_user}, with running.enabled on."
        )


def _chain_epilog(config: OwnConfig, conf: SlurmConf, ours: Path) -> None:
    epilogs = conf.values("EpilogSlurmctld")
    if str(ours) in epilogs:
        # jobfit.toml may have been purged, or may be a backup controller's own.
        if "site_epilog" not in config.settings.plugin.model_fields_set:
            config.set({"plugin.site_epilog": plugin_files.site_epilog_of(read_text(ours) or "")})
        return
    if len(epilogs) > 1:
        conf.put_first("EpilogSlurmctld", str(ours))
        return
    if epilogs:
        if config.settings.plugin.site_epilog not in ("", epilogs[0]):
            raise JobfitError(
                f"EpilogSlurmctld is {epilogs[0]}, but plugin.site_epilog in {config.path} names another; "
                "take that key out"
            )
        if not epilogs[0].startswith("/"):
            raise JobfitError(f"EpilogSlurmctld is {epilogs[0]}; give its whole path in slurm.conf")
        config.set({"plugin.site_epilog": epilogs[0]})
    conf.set("EpilogSlurmctld", str(ours))


def _load_plugin(
    plan: Plan, settings: Settings, conf: SlurmConf, folder: Path, running: Configuration
) -> None:
    path, plugin = folder / "job_submit.lua", folder / "jobfit/plugin.lua"
    script, plugins = read_text(path), conf.items("JobSubmitPlugins")
    loads_plugin = script is not None and plugin_files.loads_plugin(script, plugin)
    if not {"lua", "job_submit/lua"} & set(plugins):
        if script is not None and not loads_plugin:
            raise JobfitError(
                f"{path} is not in use, and its rules would come into force with jobfit's; "
                "move it away, or add lua to JobSubmitPlugins yourself"
            )
        if not any(Path(each, "job_submit_lua.so").exists() for each in running.text("PluginDir").split(":")):
            raise JobfitError("this Slurm has no job_submit_lua.so; build it with Lua's headers installed")
        conf.set("JobSubmitPlugins", ",".join([*plugins, "lua"]))

    changed = [
        plan.write(plugin.with_name(name), text, mode, is_our_code=name != "config.lua")
        for name, (text, mode) in plugin_files.plugin_texts(folder, settings).items()
    ]
    if not loads_plugin:
        script = plugin_files.EMPTY_SCRIPT if script is None else script
        plan.write(path, lua_edit.with_last_statements(script, plugin_files.loader_lines(plugin), path))
    elif any(changed):
        plan.commands.append(["touch", str(path)])  # slurmctld then loads it again, and our files with it.
