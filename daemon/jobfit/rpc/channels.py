"""What jobfit's gRPC channels and servers share."""

from pathlib import Path

import grpc

# Every call is small, and gRPC's probing of bandwidth and its own statistics would only slow it.
SMALL_CALL_OPTIONS = (("grpc.http2.bdp_probe", 0), ("grpc.enable_channelz", 0))


def socket_channel(path: Path) -> grpc.Channel:
    return grpc.insecure_channel(f"unix:{path.absolute()}")
