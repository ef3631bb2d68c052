"""Munge credentials, through the libmunge that Slurm's hosts already have."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import fsencode
from pathlib import Path

from jobfit.errors import JobfitError

_OPTION_SOCKET, _OPTION_UID_RESTRICTION = 8, 9
_NO_MUNGED = (6, 7)  # EMUNGE_SOCKET and EMUNGE_TIMEOUT
_STALE = (15, 16, 17)  # EMUNGE_CRED_EXPIRED, _REWOUND and _REPLAYED


class MungeError(JobfitError):
    """munge cannot be used on this host."""


class BadCredentialError(JobfitError):
    pass


class StaleCredentialError(BadCredentialError):
    """It was used before, or is out of date."""


@cache
def library() -> ctypes.CDLL:
    try:
        munge = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise MungeError("calls between hosts need munge or sackd, and this host has neither") from None
    munge.munge_ctx_create.restype = ctypes.c_void_p
    munge.munge_ctx_strerror.restype = munge.munge_strerror.restype = ctypes.c_char_p
    return munge


_free = ctypes.CDLL(None).free


class Munge:
    """Safe to use from several threads."""

    def __init__(self, socket_path: Path) -> None:
        self._socket_path = fsencode(socket_path)

    def seal(self, payload: bytes, reader_uid: int | None = None) -> bytes:
        """With a `reader_uid`, only that user can open it."""
        credential = ctypes.c_char_p()
        with self._context() as context:
            if reader_uid is not None:
                library().munge_ctx_set(context, _OPTION_UID_RESTRICTION, ctypes.c_uint(reader_uid))
            if code := library().munge_encode(ctypes.byref(credential), context, payload, len(payload)):
                raise MungeError(self._describe(context, code))
        sealed = credential.value or b""
        _free(credential)
        return sealed

    def open(self, credential: bytes) -> tuple[int, bytes]:
        """The uid that sealed it, and its payload."""
        payload, size, uid = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint()
        with self._context() as context:
            code = library().munge_decode(
                credential, context, ctypes.byref(payload), ctypes.byref(size), ctypes.byref(uid), None
            )
            # A stale credential is opened too.
            opened = ctypes.string_at(payload, size.value) if payload else b""
            _free(payload)
            if code in _NO_MUNGED:
                raise MungeError(self._describe(context, code))
            if code:
                kind = StaleCredentialError if code in _STALE else BadCredentialError
                raise kind(self._describe(context, code))
        return uid.value, opened

    @contextmanager
    def _context(self) -> Iterator[ctypes.c_void_p]:
        context = ctypes.c_void_p(library().munge_ctx_create())
        try:
            library().munge_ctx_set(context, _OPTION_SOCKET, self._socket_path)
            yield context
        finally:
            library().munge_ctx_destroy(context)

    def _describe(self, context: ctypes.c_void_p, code: int) -> str:
        text = library().munge_ctx_strerror(context) or library().munge_strerror(code)
        return f"munge: {text.decode(errors='replace')}"
