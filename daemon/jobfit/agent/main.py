"""The `jobfit-agent` command."""

import argparse
import logging
import os
import re
import shutil
import sys

from jobfit.agent.errors import AgentError
from jobfit.agent.htcondor import service as htcondor_service
from jobfit.agent.htcondor import setup as htcondor_setup
from jobfit.agent.slurm import service as slurm_service
from jobfit.agent.slurm import setup as slurm_setup

_SCHEDULERS = {
    "slurm": (slurm_service.run, slurm_setup.set_up, slurm_setup.remove),
    "htcondor": (htcondor_service.run, htcondor_setup.set_up, htcondor_setup.remove),
}
_COMMANDS = {
    "run": "Set each job's limit to its request, and guard the node. systemd runs this.",
    "setup": "Show the changes that this node needs, or make them.",
    "remove": "Show how the scheduler's own limits are put back, or do it.",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="jobfit-agent", description="jobfit's agent on a Slurm node or an HTCondor execute node."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--node", type=_node_name, help="This node's name, if the scheduler cannot tell it."
        )
        command.add_argument(
            "--scheduler",
            choices=_SCHEDULERS,
            default=os.environ.get("JOBFIT_AGENT_SCHEDULER"),
            help="By default, $JOBFIT_AGENT_SCHEDULER, or the one that is installed.",
        )
        if name != "run":
            command.add_argument("--apply", action="store_true", help="Make the changes.")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        run, set_up, remove = _SCHEDULERS[_scheduler(arguments.scheduler)]
        if arguments.command == "run":
            run(arguments.node)
        else:
            (set_up if arguments.command == "setup" else remove)(arguments.node, arguments.apply)
    except AgentError as error:
        print(f"jobfit-agent: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


def _scheduler(named: str | None) -> str:
    """A Slurm node may have HTCondor for its pilots, and an execute node Slurm's clients."""
    if named and named not in _SCHEDULERS:
        raise AgentError(f"JOBFIT_AGENT_SCHEDULER is {named!r}, and not {' or '.join(_SCHEDULERS)}")
    is_slurm = "SLURM_CONF" in os.environ or shutil.which("slurmd") or not shutil.which("condor_config_val")
    return named or ("slurm" if is_slurm else "htcondor")


def _node_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of one node")
    return text
