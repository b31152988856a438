"""Reads and writes export files. The suffix `.zst` selects Zstandard compression."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tanbench.api import InputError
from tanbench.utils.filesystem import atomic_path

#: The limits apply to the decompressed content.
MAX_BYTES = 1_000_000_000
MAX_LINE = 8_000_000
_ZSTANDARD_SUFFIX = ".zst"
_UNSUPPORTED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zstd")
#: Gives files a sixth smaller than level 9. Level 19 saves under 2% more.
_COMPRESSION_LEVEL = 17
_HEADER_PREFIX = b'{"tanbench":'


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == _ZSTANDARD_SUFFIX


@contextmanager
def _open_decompressed(path: Path) -> Iterator[io.BufferedIOBase]:
    """Yield the content of `path` as a stream. A read raises `InputError` if decompression fails."""
    if not _is_compressed(path):
        with path.open("rb") as file:
            yield file
        return
    # Deferred, since a Python build may lack this module and plain exports do not need it.
    from compression import zstd

    try:
        with zstd.ZstdFile(path) as compressed_file:
            yield compressed_file
    except EOFError:
        raise InputError(
            f"{path}: the file is truncated: it ends inside a Zstandard frame. Copy or export it again."
        ) from None
    except zstd.ZstdError as error:
        raise InputError(
            f"{path}: the file is corrupt, or is not Zstandard data ({error}). Copy or export it again."
        ) from None


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of the export at `path`. A line longer than `MAX_LINE` is cut after that limit."""
    file_size = path.stat().st_size
    try:
        with _open_decompressed(path) as stream, io.TextIOWrapper(stream, "utf-8-sig") as file:  # type: ignore[type-var]
            for line in iter(partial(file.readline, MAX_LINE + 1), ""):
                if max(file_size, stream.tell()) > MAX_BYTES:
                    raise InputError(
                        f"{path}: an export may have at most {MAX_BYTES:,} bytes, uncompressed. "
                        "Export one --study at a time."
                    )
                yield line
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: it is not UTF-8 text, so it is not a tanbench export. "
            f"The name of a compressed export ends in {_ZSTANDARD_SUFFIX}."
        ) from None


def _is_replaceable(path: Path) -> bool:
    """Return whether the file at `path` is empty, or starts with the header of an export."""
    try:
        with _open_decompressed(path) as stream:
            return not path.stat().st_size or stream.read(len(_HEADER_PREFIX)) == _HEADER_PREFIX
    except InputError:
        return False


def write_export(lines: list[str], path: Path) -> None:
    """Write `lines` to `path`, compressed if its suffix is `.zst`. Only an export is ever replaced."""
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{path}: exports do not support the suffix {path.suffix}. Use .jsonl, or .jsonl.zst to compress."
        )
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file. Name one, such as results.jsonl.zst.")
    if path.exists() and not _is_replaceable(path):
        raise InputError(f"{path} exists, and is not an export. Choose another name.")
    with atomic_path(path) as temporary_path:
        file: io.BufferedIOBase
        if _is_compressed(path):
            from compression.zstd import CompressionParameter, ZstdFile

            options: dict[int, int] = {
                CompressionParameter.compression_level: _COMPRESSION_LEVEL,
                CompressionParameter.checksum_flag: 1,
            }
            file = ZstdFile(temporary_path, "w", options=options)
        else:
            file = temporary_path.open("wb")
        with file:
            file.writelines(map(str.encode, lines))
