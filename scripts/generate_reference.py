"""Writes the reference pages, the help, the man page and shell completion."""

from pathlib import Path

from jobfit.cli.main import HELP_FILE
from reference import completion, manual
from reference.commands import read_commands
from reference.metrics import metrics_page

CHECKOUT = Path(__file__).resolve().parents[1]


def generated_files():
    commands = read_commands()
    return {
        CHECKOUT / "docs/commands.md": manual.markdown(commands),
        HELP_FILE: manual.help_pages(commands),
        CHECKOUT / "docs/metrics.md": metrics_page(),
        CHECKOUT / "packaging/jobfit.1": manual.man_page(commands),
        CHECKOUT / "packaging/completion/jobfit.bash": completion.bash(commands),
        CHECKOUT / "packaging/completion/_jobfit": completion.zsh(commands),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
