"""The summary that Jobstats leaves in AdminComment: JS1: and then JSON, gzipped, in base64."""

import base64
import json
import re
import zlib
from typing import Any, TypedDict

from jobfit.formats.reading import LARGEST_NUMBER, MAX_LINE_BYTES

MARK = "JS1:"
_SUMMARY = re.compile(rf"{MARK}(H4sI[A-Za-z0-9+/=]*)")
_GZIP = 16 + zlib.MAX_WBITS


class Summary(TypedDict):
    jobstats_bytes: float | None
    jobstats_node_bytes: float | None  # The heaviest node's.
    gpu_utilization: float | None


def parse_summary(admin_comment: str) -> Summary | None:
    """None for JS1:Short and JS1:None."""
    match = _SUMMARY.match(admin_comment)
    if match is None:
        return None
    try:
        text = zlib.decompressobj(_GZIP).decompress(base64.b64decode(match[1]), MAX_LINE_BYTES)
        nodes = json.loads(text)["nodes"].values()
        used_bytes = [_amount(node.get("used_memory")) for node in nodes]
        percents = [_amount(use) for node in nodes for use in (node.get("gpu_utilization") or {}).values()]
    except (ValueError, zlib.error, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("is not a whole Jobstats summary") from None
    # One node that was never sampled leaves the job's total unknown.
    sampled = [size for size in used_bytes if size] if all(used_bytes) else []
    known = [percent for percent in percents if percent is not None]
    return {
        "jobstats_bytes": sum(sampled) or None,
        "jobstats_node_bytes": max(sampled, default=None),
        "gpu_utilization": sum(known) / len(known) / 100 if known else None,
    }


def _amount(value: Any) -> float | None:
    is_sound = isinstance(value, int | float) and 0 <= value < LARGEST_NUMBER
    return float(value) if is_sound else None
