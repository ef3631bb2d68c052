"""The `jobfit-agent` command."""

import argparse
import logging
import re
import sys

from jobfit.agent.errors import AgentError

_COMMANDS = {
    "run": "Set each job's limit to its request, and guard the node. systemd runs this.",
    "setup": "Show the changes that this node needs, or make them.",
    "remove": "Show how Slurm's own limits are put back, or do it.",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="jobfit-agent", description="jobfit's agent on a Slurm node.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--node", type=_node_name, help="This node's name, if Slurm cannot tell it.")
        if name != "run":
            command.add_argument("--apply", action="store_true", help="Make the changes.")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        if arguments.command == "run":
            from jobfit.agent.slurm.service import run

            run(arguments.node)
        else:
            from jobfit.agent.slurm.setup import remove, set_up

            (set_up if arguments.command == "setup" else remove)(arguments.node, arguments.apply)
    except AgentError as error:
        print(f"jobfit-agent: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


def _node_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of one node")
    return text
