"""Libraries that only some commands need."""

import importlib
import shlex
import sys
from typing import Any

from jobfit.errors import JobfitError

_PACKAGE_PREFIX = "/usr/lib/jobfit"  # The deb's and the rpm's, which have no pip.


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        step = f"run: {shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
        if sys.prefix == _PACKAGE_PREFIX:
            step = f"build a package that has it: packaging/build --extras {extra}"
        raise JobfitError(
            f"this needs {error.name}, which comes with the extra `{extra}`. "
            f"In jobfit's source folder, {step}"
        ) from None


def seeded_torch(seed: int) -> Any:
    """On one thread: our networks are too small to gain from more, and a seed then fixes the result."""
    torch = require("torch", "deep")
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    return torch
