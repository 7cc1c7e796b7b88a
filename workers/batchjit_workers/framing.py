"""How a message travels on a socket: its length and checksum, and then its bytes."""

import struct
import zlib

import msgspec

from batchjit_workers.protocol import Message

_HEADER = struct.Struct("<QI")


def frame(message: Message) -> bytes:
    # The checksum tells a reply that a dying worker cut short from a whole one.
    body = msgspec.msgpack.encode(message)
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def unframe(buffer: bytearray) -> bytes | None:
    """Take one frame's body off the buffer, or return None if it has not all arrived."""
    if len(buffer) < _HEADER.size:
        return None
    size, checksum = _HEADER.unpack_from(buffer)
    if len(buffer) < _HEADER.size + size:
        return None
    body = bytes(buffer[_HEADER.size : _HEADER.size + size])
    del buffer[: _HEADER.size + size]
    if zlib.crc32(body) != checksum:
        raise EOFError
    return body
