"""Results go to standard output. Remarks and progress go to standard error."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from jobfit.units import printable

_MIN_WIDTH, _MAX_WIDTH = 40, 110
_WIDTH_WITHOUT_A_TERMINAL = 100


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def tell(remark: object) -> None:
    print(f"jobfit: {printable(str(remark))}", file=sys.stderr)


def text_width() -> int:
    columns = shutil.get_terminal_size((_WIDTH_WITHOUT_A_TERMINAL, 0)).columns
    return max(_MIN_WIDTH, min(_MAX_WIDTH, columns))


@contextmanager
def progress_bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Gives a function that advances the bar. It is shown on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda amount: progress.advance(task, amount)


@contextmanager
def progress_steps() -> Iterator[Callable[[str, int], Callable[[int], None]]]:
    """Gives a function that starts each step's bar in turn. A bar is told how much is done in all."""
    with ExitStack() as current_bar:

        def start(description: str, total: int) -> Callable[[int], None]:
            current_bar.close()
            advance = current_bar.enter_context(progress_bar(description, total))
            shown = 0

            def show(done: int) -> None:
                nonlocal shown
                advance(done - shown)
                shown = done

            return show

        yield start


@contextmanager
def spinner(text: str) -> Iterator[Callable[[str], None]]:
    """For a wait of unknown length. Gives a function that changes the text."""
    from rich.console import Console

    with Console(stderr=True).status(text) as status:
        yield status.update
