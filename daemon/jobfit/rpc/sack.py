"""Signed tokens from Slurm's SACK socket, which a site with auth/slurm has in place of munge.

sackd, slurmd and slurmctld each serve it. A token proves who made it, but anyone can read it and it can be
shown twice, so sealed.py signs only public keys with it.
"""

import base64
import json
import os
import re
import socket
import struct

from jobfit.errors import JobfitError
from jobfit.rpc.munge import BadCredentialError

# Slurm's protocol version, the length of all that follows the version, and the request's type.
_HEADER = struct.Struct("!HII")
_UINT32 = struct.Struct("!I")
_VERSION = 45 << 8  # 26.05's. The two requests are the same in every release that has them.
_CREATE, _VERIFY = 64001, 64002
_TIMEOUT_SECONDS = 10
_JWT = re.compile(rb"[\w-]+\.([\w-]+)\.[\w-]+")


class SackError(JobfitError):
    """Slurm's SACK socket cannot be used on this host."""


class Sack:
    """Safe to use from several threads."""

    def __init__(self, cluster: str) -> None:
        """It tries the sockets that Slurm's own commands try, in their order."""
        folders = [*([f"slurm-{cluster}"] if cluster else []), "slurm", "slurmctld", "slurmdbd"]
        named = os.environ.get("SLURM_SACK_SOCKET")
        self._paths = [named] if named else [f"/run/{folder}/sack.socket" for folder in folders]

    def is_served(self) -> bool:
        try:
            self._connect().close()
        except SackError:
            return False
        return True

    def sign(self, payload: bytes, reader_uid: int) -> bytes:
        """Slurm verifies the token for that user alone."""
        reply = self._ask(_CREATE, _UINT32.pack(reader_uid) + _sized(payload))
        token = reply[_UINT32.size :].removesuffix(b"\0")
        if not _JWT.fullmatch(token):
            raise SackError("Slurm's SACK socket gave no token; see the log of sackd or slurmd")
        return token

    def verify(self, token: bytes) -> tuple[int, bytes]:
        """The uid that signed it, and its payload."""
        parts = _JWT.fullmatch(token)
        # Some releases refuse by a code, and some by closing the connection.
        if not parts or self._ask(_VERIFY, _sized(token + b"\0")) != _UINT32.pack(0):
            raise BadCredentialError("Slurm refused its token: it is forged, expired or for another user")
        claims = json.loads(base64.urlsafe_b64decode(parts[1] + b"=="))
        return claims["uid"], base64.b64decode(claims.get("payload", ""))

    def _ask(self, request_type: int, body: bytes) -> bytes:
        try:
            with self._connect() as connection, connection.makefile("rb") as reply:
                connection.sendall(_HEADER.pack(_VERSION, 2 * _UINT32.size + len(body), request_type) + body)
                return reply.read()
        except OSError as error:
            raise SackError(f"Slurm's SACK socket failed: {error.strerror or error}") from None

    def _connect(self) -> socket.socket:
        for path in self._paths:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(_TIMEOUT_SECONDS)
            try:
                connection.connect(path)
            except OSError:
                connection.close()
            else:
                return connection
        raise SackError(f"nothing serves {' or '.join(self._paths)}")


def _sized(data: bytes) -> bytes:
    return _UINT32.pack(len(data)) + data
