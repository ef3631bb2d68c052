"""A file or standard input, plain or compressed, as text in pieces of bounded size."""

import bz2
import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import zstandard

from jobfit.errors import JobfitError
from jobfit.formats.reading import (
    MAX_BLANK_LINES,
    MAX_EXPANSION,
    MAX_LINE_BYTES,
    MAX_TEXT_BYTES,
    DamagedError,
    NotHistoryError,
)
from jobfit.units import KIB, MIB, show_bytes

STANDARD_INPUT = Path("-")
# How a byte that is not UTF-8 appears in the text, so that names which differ in it stay apart.
ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")
_PIECE_CHARACTERS = 256 * KIB
_PARTS_OF_A_PIECE = 16  # Damage costs the text of the read that meets it, so each read is small.
_EXPANSION_CHECKED_FROM_BYTES = 4 * MIB
_MIN_LINE_CHARACTERS = 4
_WORD = re.compile(r"\w")
_DAMAGE = (EOFError, OSError, MemoryError, zlib.error, lzma.LZMAError, zstandard.ZstdError)


def as_text(binary: io.BufferedReader, errors: str) -> io.TextIOWrapper:
    """UTF-8, or UTF-16 as Windows saves it, with any line ends."""
    return io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)), errors)


class _Counted(io.RawIOBase):
    """Counts what is read, since a pipe cannot tell its position."""

    def __init__(self, file: IO[bytes], on_bytes: Callable[[int], None]) -> None:
        self._file = file
        self._on_bytes = on_bytes
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.bytes_read += len(data)
        self._on_bytes(len(data))
        return len(data)


class _Zstandard(io.RawIOBase):
    """The library's own reader takes a truncated frame for the end of the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._frame: zstandard.ZstdDecompressionObj | None = None
        self._unused = b""
        self._output = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._output.readinto(buffer)):
            # Fed in small parts, because one byte can unpack to 32 KiB.
            data, self._unused = self._unused or self._file.read(KIB), b""
            if not data:
                if self._frame is not None:
                    raise EOFError
                break
            self._frame = self._frame or zstandard.ZstdDecompressor().decompressobj()
            self._output = io.BytesIO(self._frame.decompress(data))
            if self._frame.eof:
                self._unused, self._frame = self._frame.unused_data, None
        return count


_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(_Zstandard(file)),
}
_OTHER_KINDS = {
    (0, b"PK\x03\x04"): "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    (0, b"\xd0\xcf\x11\xe0"): "a spreadsheet; save it as CSV",
    (257, b"ustar"): "a tar archive; unpack it and name the folder",
    (0, b"SQLite format 3"): "a SQLite database; name a jobfit store with --store",
    (0, b"PAR1"): "a Parquet file, which jobfit writes and does not read",
}


def _unpacked(file: io.BufferedReader) -> Any:
    first_bytes = file.peek(8)
    for sign, unpack in _UNPACKERS.items():
        if first_bytes.startswith(sign):
            return unpack(file)
    return file


def _is_nearly_blank(block: str) -> bool:
    return not _WORD.search(block) or block.count("\n") * _MIN_LINE_CHARACTERS > len(block)


class Text:
    """`head` may be looked at freely; the text itself can be gone through once."""

    def __init__(self, name: str, file: _Counted, on_note: Callable[[str], None]) -> None:
        self.name = name
        self._on_note = on_note
        self._has_escapes = False
        self._file = file
        self._characters = 0
        self._damage: DamagedError | None = None
        try:
            binary = _unpacked(io.BufferedReader(file))
            first_bytes = binary.peek(512)
        except _DAMAGE as error:
            raise self._damaged(error) from None
        for (offset, sign), kind in _OTHER_KINDS.items():
            if first_bytes.startswith(sign, offset):
                raise NotHistoryError(f"{name} is {kind}")
        self._stream = as_text(binary, "backslashreplace")
        self.head = self._read_piece()
        if self._damage and "\n" not in self.head:
            raise self._damage
        if not self.head.strip():
            raise NotHistoryError(f"{name} is empty")

    def pieces(self) -> Iterator[str]:
        """Damage is raised only after all that came before it has been given."""
        piece = self.head
        while piece:
            if not self._has_escapes and ESCAPED_BYTE.search(piece):
                self._has_escapes = True
                self._on_note(f"{self.name}: bytes that are not UTF-8 are shown as \\xNN; save it as UTF-8")
            yield piece
            piece = "" if self._damage else self._read_piece()
        if self._damage:
            raise self._damage

    def blocks(self) -> Iterator[str]:
        """Runs of whole lines, each of which ends in a newline."""
        partial = ""
        blank_lines = 0
        for piece in self.pieces():
            end = piece.rfind("\n") + 1
            if end:
                block, partial = partial + piece[:end], ""
                if len(block) > _PIECE_CHARACTERS // 2 and _is_nearly_blank(block):
                    blank_lines += (count := block.count("\n"))
                    block = block if _WORD.search(block) else "\n" * count
                if blank_lines > MAX_BLANK_LINES:
                    raise JobfitError(
                        f"{self.name} has over {MAX_BLANK_LINES:,} blank lines, which is the limit"
                    )
                yield block
            partial += piece[end:]
            if len(partial) > MAX_LINE_BYTES:
                raise JobfitError(f"{self.name}: a line is over the limit of {show_bytes(MAX_LINE_BYTES)}")
        if partial:
            yield partial + "\n"

    def lines(self) -> Iterator[str]:
        for block in self.blocks():
            yield from block[:-1].split("\n")

    def _read_piece(self) -> str:
        parts: list[str] = []
        try:
            while len(parts) < _PARTS_OF_A_PIECE and (
                part := self._stream.read(_PIECE_CHARACTERS // _PARTS_OF_A_PIECE)
            ):
                parts.append(part)
        except (*_DAMAGE, UnicodeError) as error:
            self._damage = self._damaged(error)
        piece = "".join(parts)
        self._characters += len(piece)
        if self._characters > max(_EXPANSION_CHECKED_FROM_BYTES, MAX_EXPANSION * self._file.bytes_read):
            raise JobfitError(
                f"{self.name} unpacks to over {MAX_EXPANSION} times its size; if it is sound, unpack it first"
            )
        if self._characters > MAX_TEXT_BYTES:
            raise JobfitError(f"{self.name} is over the limit of {show_bytes(MAX_TEXT_BYTES)}; split it")
        # No database takes a NUL in text. Files that were joined hold a byte-order mark each.
        return piece.replace("\0", "\ufffd").replace("\ufeff", "")

    def _damaged(self, error: Exception) -> DamagedError:
        if isinstance(error, EOFError):
            return DamagedError(f"{self.name} is truncated: its compressed data ends early; copy it again")
        return DamagedError(
            f"{self.name} is damaged or unreadable: {str(error) or 'it needs too much memory'}"
        )


@contextmanager
def open_text(
    path: Path,
    on_bytes: Callable[[int], None] = lambda count: None,
    on_note: Callable[[str], None] = lambda note: None,
) -> Iterator[Text]:
    """`-` is standard input. `on_bytes` is told of each read from the file, for a progress bar."""
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        except OSError as error:
            raise JobfitError(f"cannot read {path}: {error.strerror}") from None
        yield Text(
            "standard input" if path == STANDARD_INPUT else str(path), _Counted(file, on_bytes), on_note
        )


def text_lines(path: Path) -> Iterator[str]:
    with open_text(path) as text:
        yield from text.lines()


def files_in(source: Path) -> list[Path]:
    """The source itself, or every file below a folder that is not hidden, in order of name."""
    if source == STANDARD_INPUT or not source.is_dir():
        return [source]
    return sorted(
        path
        for path in source.rglob("*")
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(source).parts)
    )


def total_bytes(sources: Iterable[Path]) -> int | None:
    """Unknown where one is a pipe."""
    files = [path for source in sources for path in files_in(source)]
    return sum(path.stat().st_size for path in files) if all(map(Path.is_file, files)) else None
