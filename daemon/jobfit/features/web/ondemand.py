"""jobfit setup ondemand"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from jobfit.options.common import ConfigOption, JsonOption
from jobfit.setup.command import ApplyOption, carry_out
from jobfit.setup.own_config import OwnConfig
from jobfit.setup.plan import Plan

_USUAL_FOLDER = Path("/var/www/ood/apps/sys/jobfit")
_MANIFEST = """\
name: Job efficiency
category: Jobs
description: What your jobs asked for and used, and the changes that would save most.
icon: fa://chart-line
"""
_ENTRY = """\
# Written by `jobfit setup ondemand`.
import os
import sys

PYTHON = {python!r}
if sys.executable != PYTHON:  # Passenger starts the system's Python, which lacks jobfit.
    os.execv(PYTHON, [PYTHON, *sys.argv])
os.environ["JOBFIT_CONFIG"] = {config!r}

from jobfit.features.web.app import create_app

application = create_app()
"""


def setup_ondemand(
    folder: Annotated[Path, typer.Option("--folder", help="The app's folder.")] = _USUAL_FOLDER,
    apply: ApplyOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add jobfit's pages to Open OnDemand, on its host."""
    own, plan = OwnConfig(config), Plan()
    plan.write(folder / "manifest.yml", _MANIFEST)
    plan.write(folder / "passenger_wsgi.py", _ENTRY.format(python=sys.executable, config=str(own.path)))
    if not (own.settings.users.server or own.settings.users.listen):
        plan.next_steps.append("Set this host up as a login node, with `jobfit setup users --server`.")
    carry_out(
        plan, apply, as_json, ["In OnDemand, choose Restart Web Server, and then Jobs > Job efficiency."]
    )
