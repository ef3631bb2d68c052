"""What jobfit's gRPC channels and servers share."""

from pathlib import Path
from urllib.parse import quote

import grpc

from jobfit.errors import JobfitError

# Every call is small, and gRPC's probing of bandwidth and its own statistics would only slow it.
SMALL_CALL_OPTIONS = (("grpc.http2.bdp_probe", 0), ("grpc.enable_channelz", 0))
_MAX_SOCKET_PATH_BYTES = 107


def socket_address(path: Path) -> str:
    """gRPC would log its own complaints about a name that no socket can have."""
    name = str(path.absolute())
    advice = "name another with --socket or daemon.socket"
    if not name.isprintable():
        raise JobfitError(f"the socket's name {name!r} is not plain UTF-8 text; {advice}")
    if len(name.encode()) > _MAX_SOCKET_PATH_BYTES:
        raise JobfitError(f"{name} is longer than a socket's {_MAX_SOCKET_PATH_BYTES} bytes; {advice}")
    return f"unix:{quote(name)}"


def socket_channel(path: Path) -> grpc.Channel:
    return grpc.insecure_channel(socket_address(path))
