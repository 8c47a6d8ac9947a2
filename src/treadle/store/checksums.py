"""What tells a damaged row from an intact one. A database checks only its own structure."""

import zlib


def of_session(session: str) -> int:
    return zlib.crc32(session.encode())


def of_row(session: str, place: object, body: bytes) -> int:
    """The session's part is added, so that a fork can move a checksum without reading the body."""
    return of_session(session) + zlib.crc32(body, zlib.crc32(str(place).encode()))


def holds(checksum: object, session: str, place: object, body: object) -> bool:
    """Damage can also change the type of a value."""
    return isinstance(body, bytes) and checksum == of_row(session, place, body)
