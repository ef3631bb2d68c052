"""Makes an engine from its stored state, and stored state from an engine."""

import gc
from dataclasses import dataclass

from jobfit.core.engine.engine import Engine
from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.daemon.journal import Configured, FedUpTo, decode, encode
from jobfit.errors import JobfitError
from jobfit.settings import Settings


@dataclass(slots=True)
class Resumed:
    engine: Engine
    settings: Settings
    cursor: int


def resume(snapshot: bytes, journal: list[str]) -> Resumed:
    # All that is made here lives long. Collecting among it would double the time, and later delay Fit calls.
    gc.disable()
    try:
        return _resume(snapshot, journal)
    finally:
        gc.freeze()
        gc.enable()


def _resume(snapshot: bytes, journal: list[str]) -> Resumed:
    """A journal starts with the settings and the cursor of its snapshot."""
    match [decode(line) for line in journal[:2]]:
        case [Configured(settings), FedUpTo(cursor)]:
            resumed = Resumed(load_engine(snapshot, settings), settings, cursor)
        case _:
            raise JobfitError("the journal has lost its start")
    for entry in map(decode, journal[2:]):
        if isinstance(entry, Configured):
            resumed.settings = entry.settings
            resumed.engine.configure(entry.settings)
        elif isinstance(entry, FedUpTo):
            resumed.cursor = entry.cursor
        else:
            resumed.engine.handle(entry)
    return resumed


def stored_form(resumed: Resumed) -> tuple[bytes, list[str]]:
    return dump_engine(resumed.engine), [
        encode(Configured(resumed.settings)),
        encode(FedUpTo(resumed.cursor)),
    ]
