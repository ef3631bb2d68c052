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
from jobfit.setup import lua_edit
from jobfit.setup.checks.accounting import tag_field_check
from jobfit.setup.files import read_text
from jobfit.setup.plans.own_config import OwnConfig
from jobfit.setup.plans.plan import Plan
from jobfit.setup.plans.service import daemon_user, environment_lines, plan_service, user_in_service
from jobfit.setup.plans.slurm_conf import SlurmConf
from jobfit.setup.plugin_texts import (
    EMPTY_SCRIPT,
    LUA_PLUGIN_NAMES,
    loader_lines,
    loads_plugin,
    plugin_texts,
    site_epilog_of,
)


def plan_slurm(config: OwnConfig, user_name: str | None) -> Plan:
    try:
        running = Configuration.read(config.settings.slurm)
    except SchedulerError as error:
        raise JobfitError(f"{error}; run this on the controller's host, with slurmctld up") from None
    user, slurm_user = daemon_user(user_name), _slurm_user(running)
    conf_path = Path(running.text("SLURM_CONF"))
    epilog = conf_path.parent / "jobfit/epilog"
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
    _choose_sampling(plan, config, user.pw_name, slurm_user.pw_name)
    _chain_epilog(config, conf, epilog)
    _load_plugin(plan, config.settings, conf, conf_path.parent, running)
    config_changed = config.add_to(plan)
    # Last, so that slurm.conf never names a file that is not there.
    conf_changed = [plan.write(path, text) for path, text in conf.texts.items()]

    plan.next_steps += _steps_for_the_controller(running, epilog, conf_changed=any(conf_changed))
    if config.settings.modules.listen and user_in_service() not in (None, user.pw_name):
        plan.next_steps.append("Run `jobfit setup lmod --apply`, since the hook seals reports for one uid.")
    lines = [
        f"SupplementaryGroups={config.settings.daemon.socket_group}",
        *environment_lines(config.path, "scontrol", "SLURM_CONF"),
    ]
    plan_service(plan, user.pw_name, lines, config_changed=config_changed)
    return plan


def _steps_for_the_controller(running: Configuration, epilog: Path, *, conf_changed: bool) -> list[str]:
    runs_plugin = LUA_PLUGIN_NAMES & running.options("JobSubmitPlugins")
    runs_epilog = str(epilog) in running.every("EpilogSlurmctld")
    steps = []
    if conf_changed:
        steps.append("Copy slurm.conf to the other hosts, unless they share it or are configless.")
    if conf_changed or not runs_plugin or not runs_epilog:
        steps.append("Restart slurmctld: `systemctl restart slurmctld`.")
    if len(running.every("SlurmctldHost")) > 1:
        steps.append(f"Give each backup controller a copy of job_submit.lua and of {epilog.parent}.")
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


def _choose_sampling(plan: Plan, config: OwnConfig, user: str, slurm_user: str) -> None:
    """slurmd answers sstat about other people's jobs only for root and SlurmUser, whatever the AdminLevel."""
    may_sample = ("root", slurm_user)
    if user not in may_sample:
        config.set({"running.enabled": False})
        plan.notes.append(
            f"Running jobs are not watched for zombies and phases: Slurm shows their use to {slurm_user}, "
            f"but not to {user}. Sizing and rescues do not need that. "
            f"To have it, run `jobfit setup slurm --daemon-user {slurm_user} --apply`."
        )
    elif user_in_service() not in (None, *may_sample):
        # The last set-up turned it off, so that was not the admin's choice.
        config.set({"running.enabled": True})


def _chain_epilog(config: OwnConfig, conf: SlurmConf, ours: Path) -> None:
    epilogs = conf.values("EpilogSlurmctld")
    if str(ours) in epilogs:
        # jobfit.toml may have been purged, or may be a backup controller's own.
        if "site_epilog" not in config.settings.plugin.model_fields_set:
            config.set({"plugin.site_epilog": site_epilog_of(read_text(ours) or "")})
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
    has_our_lines = script is not None and loads_plugin(script, plugin)
    if LUA_PLUGIN_NAMES.isdisjoint(plugins):
        if script is not None and not has_our_lines:
            raise JobfitError(
                f"{path} is not in use, and its rules would come into force with jobfit's; "
                "move it away, or add lua to JobSubmitPlugins yourself"
            )
        if not any(Path(each, "job_submit_lua.so").exists() for each in running.text("PluginDir").split(":")):
            raise JobfitError("this Slurm has no job_submit_lua.so; build it with Lua's headers installed")
        conf.set("JobSubmitPlugins", ",".join([*plugins, "lua"]))

    changed = [
        plan.write(file.path, file.text, file.mode, is_our_code=file.path.name != "config.lua")
        for file in plugin_texts(folder, settings)
    ]
    if not has_our_lines:
        script = EMPTY_SCRIPT if script is None else script
        plan.write(path, lua_edit.with_last_statements(script, loader_lines(plugin), path))
    elif any(changed):
        plan.commands.append(["touch", str(path)])  # slurmctld then loads it again, and our files with it.
