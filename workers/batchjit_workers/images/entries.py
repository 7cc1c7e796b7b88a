"""Read the images out of a fatbin."""

import ctypes
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from batchjit_workers.arch import Arch

_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_KINDS = {1: "compute", 2: "sm", 8: "lto"}
_TILE_IR = 128
# Kind, size of this header, size of the payload, its size unpadded if it is compressed, the
# arch's number, flags, and the size once it is unpacked.
_HEADER = struct.Struct("<H2xIQI8xI8xQ8xQ")
_LZ4, _ZSTANDARD, _ARCH_SPECIFIC, _FAMILY = 1 << 13, 1 << 15, 1 << 20, 1 << 21
_MAX_BYTES = 1 << 31


class Entry(NamedTuple):
    arch: Arch
    payload: memoryview
    flags: int
    unpacked_size: int

    def image(self) -> bytes:
        """Raises ValueError if it is damaged."""
        if self.flags & (_LZ4 | _ZSTANDARD):
            if self.unpacked_size > _MAX_BYTES:
                raise ValueError("too large an image")
            unpack = _from_lz4 if self.flags & _LZ4 else _from_zstandard
            return unpack(bytes(self.payload), self.unpacked_size)
        return bytes(self.payload)


def entries(data: bytes) -> Iterator[Entry]:
    """The images of each fatbin in a file, be it a fatbin, a host object or an archive."""
    for offset in _offsets(data):
        kind, header, size, packed, number, flags, unpacked = _HEADER.unpack_from(data, offset)
        suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY else ""
        if kind in _KINDS:
            payload = memoryview(data)[offset + header :][: packed or size]
            yield Entry(Arch(_KINDS[kind], number, suffix), payload, flags, unpacked)


def holds_tile_ir(data: bytes) -> bool:
    try:
        return any(_HEADER.unpack_from(data, offset)[0] == _TILE_IR for offset in _offsets(data))
    except struct.error:
        # The link's own check says what is wrong with it.
        return False


def _offsets(data: bytes) -> Iterator[int]:
    for found in re.finditer(re.escape(_MAGIC), data):
        offset = found.start() + 16
        end = offset + struct.unpack_from("<Q", data, offset - 8)[0]
        while offset < end <= len(data):
            yield offset
            _, header, size, *_ = _HEADER.unpack_from(data, offset)
            offset += max(header + size, 1)


def _from_zstandard(data: bytes, size: int) -> bytes:
    unpack = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
    unpack.restype = ctypes.c_size_t
    buffer = ctypes.create_string_buffer(size)
    if unpack(buffer, ctypes.c_size_t(size), data, ctypes.c_size_t(len(data))) != size:
        raise ValueError("damaged Zstandard data")
    return buffer.raw


def _from_lz4(data: bytes, size: int) -> bytes:
    unpack = ctypes.CDLL("liblz4.so.1").LZ4_decompress_safe
    buffer = ctypes.create_string_buffer(size)
    if unpack(data, buffer, len(data), size) != size:
        raise ValueError("damaged LZ4 data")
    return buffer.raw
