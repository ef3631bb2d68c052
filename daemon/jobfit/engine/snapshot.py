"""The engine as data. One that is loaded decides exactly as the one that was saved would have."""

import json
import zlib
from dataclasses import dataclass
from functools import cache

import zstandard
from pydantic import ConfigDict, TypeAdapter, with_config

from jobfit.engine.engine import Engine
from jobfit.engine.state import EngineState
from jobfit.errors import JobfitError
from jobfit.prediction import memory, profile
from jobfit.prediction.runtime import FEATURE_NAMES, RuntimePredictor
from jobfit.settings import Settings

# Raise it when the state's fields or their meaning change. A change of features is noticed by itself.
_VERSION = 1
_MOST_BYTES = 1 << 30


@with_config(ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True)
class _Snapshot:
    state: EngineState
    runtime: str


@cache
def _adapter() -> TypeAdapter[_Snapshot]:
    return TypeAdapter(_Snapshot)


def _header() -> bytes:
    schema = repr((memory.FEATURES, memory.LADDER, profile.FEATURES, profile.PROFILES, FEATURE_NAMES))
    return f"jobfit-engine {_VERSION} {zlib.crc32(schema.encode()):08x}\n".encode()


def dump_engine(engine: Engine) -> bytes:
    text = _adapter().dump_json(_Snapshot(engine.state, json.dumps(engine.knowledge.runtime.dump())))
    return _header() + zstandard.ZstdCompressor(level=1, write_checksum=True).compress(text)


def load_engine(data: bytes, settings: Settings) -> Engine:
    header = _header()
    if not data.startswith(header):
        is_ours = data.startswith(b"jobfit-engine ")
        raise JobfitError(f"the snapshot {'is from another version of jobfit' if is_ours else 'is corrupt'}")
    try:
        packed = data[len(header) :]
        if not 0 <= zstandard.frame_content_size(packed) <= _MOST_BYTES:
            raise ValueError("its size is impossible")
        snapshot = _adapter().validate_json(zstandard.ZstdDecompressor().decompress(packed))
        runtime = RuntimePredictor.load(json.loads(snapshot.runtime))
    except (zstandard.ZstdError, ValueError, KeyError, TypeError) as error:
        raise JobfitError(f"the snapshot is corrupt: {str(error)[:200]}") from None
    return Engine(settings, snapshot.state, runtime)
