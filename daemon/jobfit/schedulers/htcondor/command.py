"""`jobfit setup htcondor` and `jobfit plugin`."""

from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.options.common import ConfigOption, JsonOption
from jobfit.options.terminal import print_json
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.schedulers.htcondor.setup import plan_htcondor
from jobfit.settings import Settings
from jobfit.setup.command import ApplyOption, UserOption, carry_out
from jobfit.setup.files import make_folder, replace_file
from jobfit.setup.own_config import OwnConfig
from jobfit.units import printable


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
