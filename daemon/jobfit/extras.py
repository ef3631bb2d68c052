"""Libraries that only some commands need."""

import importlib
import shlex
import sys
from typing import Any

from jobfit.errors import JobfitError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise JobfitError(
            f"this needs {error.name}, which comes with the extra `{extra}`. In jobfit's source folder, run: "
            f"{shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
        ) from None
