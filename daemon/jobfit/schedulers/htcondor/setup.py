"""`jobfit setup htcondor` and `jobfit plugin`: putting jobfit into a schedd on this host."""

import os
import shlex
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.options.common import ConfigOption, JsonOption
from jobfit.options.terminal import print_json
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.schedulers.htcondor.schedd import release_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.settings import Settings
from jobfit.setup.command import ApplyOption, UserOption, carry_out
from jobfit.setup.files import make_folder, replace_file
from jobfit.setup.own_config import OwnConfig
from jobfit.setup.plan import Plan
from jobfit.setup.programs import output_of
from jobfit.setup.service import daemon_user, environment_lines, plan_service
from jobfit.units import printable

_WHERE = "run this on the host of a running schedd"
# A client proves its name to a schedd on the same host by making a folder in /tmp.
_SHARED_TMP = ("PrivateTmp=no", "ReadWritePaths=/tmp")
# An older schedd adds nobody at `condor_qusers -add`, and current bindings can reach it only with a token.
_CURRENT_FROM = (24,)


def htcondor(
    apply: ApplyOption = False,
    user: UserOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """The schedd's configuration, the daemon's rights and its service. On the schedd's host."""
    carry_out(plan_htcondor(OwnConfig(config), user), apply, as_json)


def write_plugin(folder: Path, settings: Settings, as_json: bool) -> None:
    path = folder.absolute() / FILE_NAME
    try:
        make_folder(path.parent)
        replace_file(path, plugin_text(settings))
    except OSError as error:
        raise JobfitError(f"cannot write the plugin into {path.parent}: {error.strerror}") from None
    if as_json:
        print_json({"schedd_config": str(path)})
        return
    print(f"Wrote {printable(str(path))}. Each schedd needs that file, and then condor_reconfig.")
    print("`jobfit doctor` then checks the whole chain.")


def plan_htcondor(config: OwnConfig, user_name: str | None) -> Plan:
    folders = _setting("LOCAL_CONFIG_DIR").replace(",", " ").split()
    if not folders:
        raise JobfitError("the schedd reads no LOCAL_CONFIG_DIR; name one in its condor_config")
    account = daemon_user(user_name)
    user, token = account.pw_name, Path(account.pw_dir, ".condor/tokens.d/jobfit")
    release = _setting("CONDOR_VERSION")
    config.set(
        {
            "daemon.scheduler": "htcondor",
            "daemon.scheduler_release": release,
            "htcondor.daemon_user": user,
        }
    )
    plan = Plan()
    if plan.write(Path(folders[-1], FILE_NAME), plugin_text(config.settings)):
        plan.next_steps.append("Have the schedd read its configuration: `condor_reconfig -schedd`.")
        if config.settings.of(HTCondorSettings).schedds:
            plan.next_steps.append(f"Copy {FILE_NAME} to the other schedds' hosts, and do the same there.")
        plan.next_steps.append(
            "Before you enforce, install jobfit-node on each execute node, and run `jobfit-agent setup`."
        )
    record = f"{user}@{_setting('UID_DOMAIN')}"
    if record not in output_of(["condor_qusers", "-af", "User"], _WHERE).split():
        plan.commands += _make_record(user, record, release)
    if release_of(release) < _CURRENT_FROM and not os.path.lexists(token):
        plan.commands.append(["sh", "-c", _token_script(user, record, token)])
    lines = [*_SHARED_TMP, *environment_lines(config.path, "condor_config_val", "CONDOR_CONFIG")]
    plan_service(plan, user, lines, config_changed=config.add_to(plan))
    return plan


def _make_record(user: str, record: str, release: str) -> list[list[str]]:
    """A schedd lets only users whom it has on record edit jobs."""
    if release_of(release) >= _CURRENT_FROM:
        return [["condor_qusers", "-add", record]]
    # Before that, only a first job makes one. This one is held, and never runs.
    job = ["executable=/bin/true", "initialdir=/", "hold=true", "MY.JobfitSetup=true", "-queue", "1"]
    as_user = ["runuser", "-u", user, "--"]
    return [[*as_user, "condor_submit", *job], [*as_user, "condor_rm", "-constraint", "JobfitSetup"]]


def _token_script(user: str, record: str, token: Path) -> str:
    """The token is in no argument, and is written with the rights of its owner."""
    create = shlex.join(["condor_token_create", "-identity", record])
    install = shlex.join(["runuser", "-u", user, "--", "sh", "-c", 'umask 77; mkdir -p "${0%/*}"; cat >"$0"'])
    return f'token=$({create}) && echo "$token" | {install} {shlex.quote(str(token))}'


def _setting(name: str) -> str:
    """As the running schedd has it."""
    return output_of(["condor_config_val", "-schedd", name], _WHERE).strip()
