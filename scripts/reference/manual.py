"""The commands as a Markdown page and as a man page."""

import re

from jobfit.cli.main import SUMMARY

MADE_BY = "Made by scripts/generate_reference.py. Do not edit."
_EXIT_STATUS = (
    "The exit status is 0 on success, 2 for a wrong command or option, and 1 for any other fault. "
    "An error is one line on standard error."
)
_FILES = {
    "/etc/jobfit/jobfit.toml": "The configuration, unless --config or $JOBFIT_CONFIG names another.",
    "/var/lib/jobfit/jobfit.db": "The store.",
    "/run/jobfit/jobfit.sock": "The daemon's socket.",
    "/usr/share/doc/jobfit/docs": "The manual.",
}


def cell(text):
    """Markdown for a table's cell. Code spans stay as they are, but for the bar."""
    parts = re.split(r"(`[^`]*`)", text)
    escaped = (
        part if number % 2 else re.sub(r"[<*\\]", r"\\\g<0>", part) for number, part in enumerate(parts)
    )
    return "".join(escaped).replace("|", r"\|")


def help_pages(commands):
    return "\n\n".join([MADE_BY, *(command.help for command in commands)]) + "\n"


def markdown(commands):
    lines = [f"<!-- {MADE_BY} -->", "# Commands", "", f"Each takes `-h` or `--help`. {_EXIT_STATUS}", ""]
    lines += ["| command | what it does |", "|---|---|"]
    for command in commands:
        if len(command.words) == 1:
            lines.append(f"| [`{command.name}`](#jobfit-{command.name}) | {cell(command.summary)} |")
    for command in commands:
        lines += ["", f"#{'#' * len(command.words)} jobfit {command.name}", "", "```", command.usage, "```"]
        for paragraph in command.paragraphs:
            lines += ["", cell(paragraph)]
        if command.parameters:
            lines += ["", "| | meaning |", "|---|---|"]
            lines += [
                f"| {cell(f'`{each.spelling}`')} | {cell(each.meaning)} |" for each in command.parameters
            ]
    return "\n".join(lines) + "\n"


def man_page(commands):
    lines = [rf".\" {MADE_BY}", '.TH JOBFIT 1 "" jobfit "User Commands"', ".nh", ".ad l", ".SH NAME"]
    lines += [
        r"jobfit \- right-size Slurm and HTCondor jobs",
        ".SH SYNOPSIS",
        ".B jobfit",
        "COMMAND [OPTIONS]",
    ]
    lines += [".SH DESCRIPTION", _roff(SUMMARY)]
    for command in commands:
        if len(command.words) == 1:
            lines += _item(command.name, command.summary)
    lines.append(".SH COMMANDS")
    for command in commands:
        lines.append(f".SS {_roff(command.usage)}")
        lines.append("\n.PP\n".join(map(_roff, command.paragraphs or [command.summary])))
        for parameter in command.parameters:
            lines += _item(parameter.spelling, parameter.meaning)
    lines += [".SH EXIT STATUS", _roff(_EXIT_STATUS), ".SH FILES"]
    for path, meaning in _FILES.items():
        lines += _item(path, meaning)
    return "\n".join(lines) + "\n"


def _item(term, meaning):
    return [".TP", rf"\fB{_roff(term)}\fR", _roff(meaning) or r"\&"]


def _roff(text):
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace('"', r"\(dq")
    text = re.sub(r"[^ -~]", lambda match: rf"\[u{ord(match[0]):04X}]", text)
    text = re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text)
    return rf"\&{text}" if text.startswith(".") else text
