"""The site's programs that setup and doctor run."""

import os
import shlex
import subprocess

from jobfit.errors import JobfitError

_COMMAND_SECONDS = 900  # The first start of a new release may migrate a large store.
_LMOD_PROGRAMS = ("/usr/share/lmod/lmod/libexec/lmod", "/opt/apps/lmod/lmod/libexec/lmod")


def find_lmod() -> str | None:
    return next(filter(os.path.isfile, (os.environ.get("LMOD_CMD", ""), *_LMOD_PROGRAMS)), None)


def as_typed(argv: list[str]) -> str:
    return argv[2] if argv[:2] == ["sh", "-c"] else shlex.join(argv)


def output_of(argv: list[str], next_step: str) -> str:
    """Its standard output and then its errors. `next_step` ends the message if it fails."""
    try:
        result = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_COMMAND_SECONDS
        )
    except FileNotFoundError:
        raise JobfitError(f"{argv[0]} is not on PATH; {next_step}") from None
    except OSError as error:
        raise JobfitError(f"cannot run {argv[0]}: {error.strerror}; {next_step}") from None
    except subprocess.TimeoutExpired:
        raise JobfitError(f"`{as_typed(argv)}` did not end; {next_step}") from None
    if result.returncode:
        said = " ".join((result.stderr or result.stdout).split())
        raise JobfitError(f"`{as_typed(argv)}` failed: {said}; {next_step}")
    return result.stdout + result.stderr
