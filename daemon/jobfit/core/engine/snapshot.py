"""The engine as data. One that is loaded decides exactly as the one that was saved would have."""

import io
import zlib
from dataclasses import dataclass
from functools import cache
from itertools import chain

import zstandard
from pydantic import ConfigDict, TypeAdapter, with_config

from jobfit.core import memory
from jobfit.core.engine.engine import Engine, EngineState
from jobfit.core.policy.pipeline import OpenDecision
from jobfit.core.profile.built_in import PROFILES
from jobfit.core.profile.classifier import CONTEXT
from jobfit.core.runtime import FEATURE_NAMES, RuntimePredictor
from jobfit.errors import JobfitError
from jobfit.settings import Settings
from jobfit.units import GIB

# Raise it when the state's fields or their meaning change. A change of features is noticed by itself.
_VERSION = 9
_MAX_LINE_BYTES = GIB
_CHECKSUM_BYTES = 4
_JSON = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")


@with_config(_JSON)
@dataclass(frozen=True, slots=True)
class _Snapshot:
    state: EngineState
    runtime: str


@cache
def _adapter() -> TypeAdapter[_Snapshot]:
    return TypeAdapter(_Snapshot)


@cache
def _line_adapter() -> TypeAdapter[tuple[str, OpenDecision]]:
    return TypeAdapter(tuple[str, OpenDecision], config=_JSON)


def _header() -> bytes:
    schema = repr((memory.FEATURES, memory.LADDER, memory.MIXTURE, CONTEXT, PROFILES, FEATURE_NAMES))
    return f"jobfit-engine {_VERSION} {zlib.crc32(schema.encode()):08x}\n".encode()


def dump_engine(engine: Engine) -> bytes:
    """Each open decision has its own line: parsing tens of thousands at once takes hundreds of MB."""
    snapshot = _Snapshot(engine.state, engine.predictor.runtime.to_json())
    lines = chain(
        [_adapter().dump_json(snapshot, exclude={"state": {"open"}})],
        map(_line_adapter().dump_json, engine.state.open.items()),
    )
    packer = zstandard.ZstdCompressor(level=1).compressobj()
    packed = b"".join([*(packer.compress(line + b"\n") for line in lines), packer.flush()])
    return _header() + packed + _checksum(packed)


def _checksum(packed: bytes) -> bytes:
    return zlib.crc32(packed).to_bytes(_CHECKSUM_BYTES)


def load_engine(data: bytes, settings: Settings) -> Engine:
    header = _header()
    if not data.startswith(header):
        is_ours = data.startswith(b"jobfit-engine ")
        raise JobfitError(f"the snapshot {'is from another version of jobfit' if is_ours else 'is corrupt'}")
    try:
        packed = data[len(header) : -_CHECKSUM_BYTES]
        if _checksum(packed) != data[-_CHECKSUM_BYTES:]:
            raise ValueError("its checksum is wrong")
        lines = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(packed))
        snapshot = _adapter().validate_json(lines.readline(_MAX_LINE_BYTES))
        snapshot.state.open.update(map(_line_adapter().validate_json, lines))
        runtime = RuntimePredictor.from_json(snapshot.runtime)
    except (zstandard.ZstdError, ValueError, KeyError, TypeError) as error:
        raise JobfitError(f"the snapshot is corrupt: {str(error)[:200]}") from None
    return Engine(settings, snapshot.state, runtime)
