"""A stand-in for sackd, for a machine whose Slurm is older than auth/slurm."""

import base64
import hmac
import json
import os
import socket
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CREATE = 64001


@contextmanager
def stand_in_sackd(path: Path) -> Iterator[None]:
    key = os.urandom(32)

    def encoded(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    def signed(claims: bytes) -> bytes:
        text = encoded(b'{"alg":"HS256"}') + b"." + claims
        return text + b"." + encoded(hmac.digest(key, text, "sha256")) + b"\0"

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            _, uid, _ = struct.unpack(
                "iII", self.request.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            if not (header := self.rfile.read(10)):
                return
            _, length, kind = struct.unpack("!HII", header)
            body = self.rfile.read(length - 8)
            if kind == _CREATE:
                payload = base64.b64encode(body[8:]).decode()
                claims = {"uid": uid, "ruid": int.from_bytes(body[:4]), "payload": payload}
                token = signed(encoded(json.dumps(claims).encode()))
                self.wfile.write(len(token).to_bytes(4) + token)
            elif body[4:] == signed(text := body[4:].split(b".")[1]):
                self.wfile.write(
                    (json.loads(base64.urlsafe_b64decode(text + b"=="))["ruid"] != uid).to_bytes(4)
                )

    with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
        path.chmod(0o666)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
