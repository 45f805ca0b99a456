"""Reads and writes unencrypted archives from docs/archives.md and docs/storage.md alone."""

import hashlib
import json
import struct
import uuid

START = b"CAIRNARC\x01\x00"
NOW = "2030-01-01T00:00:00Z"


def sha256(data):
    return hashlib.sha256(data).digest()


def unpack(archive):
    frames, at = [], len(START)
    while at < len(archive):
        kind, size = struct.unpack_from(">cI", archive, at)
        frames.append((kind.decode(), archive[at + 5 : at + 5 + size]))
        at += 5 + size + 32
    return frames


def pack(frames):
    parts, chain = [START], sha256(START)
    for kind, body in frames:
        frame = struct.pack(">cI", kind.encode(), len(body)) + body
        chain = sha256(chain + frame)
        parts += [frame, chain]
    return b"".join(parts)


def edited(archive, wanted, change):
    """The archive with `change` applied to each JSON part of a kind, and its checksums made good."""
    return pack(
        (k, json.dumps(change(json.loads(body))).encode() if k == wanted else body) for k, body in unpack(archive)
    )


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def text(data):
    data = data.encode() if isinstance(data, str) else data
    return varint(2 * len(data)) + data


def key_of(name):
    key = bytearray(sha256(name.encode())[:16])
    key[6] &= 0x0F
    return bytes(key)


def record(kind, counter, payload, *, base=0, size=0, place=bytes(32), flags=0):
    fields = struct.pack(">5q", kind, seq(counter), 0, seq(base), size) + bytes(16) + place
    data = bytes([1, flags]) + payload
    return "C", fields + data + sha256(fields + data)


def seq(counter):
    return counter and 1 << 32 | counter


def inline(serialized_as, data):
    return text(serialized_as) + b"\0" + text(data)


def stored(serialized_as, counter, data):
    return text(serialized_as) + varint(2 * seq(counter)) + sha256(data)


def value(counter, data):
    return record(3, counter, sha256(data) + data, size=len(data))


def checkpoint(counter, ref):
    """A root checkpoint with one channel."""
    payload = b"\0" + text("") + text("one") + text("") + text("msgpack") + text(b"\x80") + text("{}")
    return record(1, counter, payload + b"\2" + text("say") + ref, place=key_of("") + key_of("one"))


def thread_of(*records):
    times = dict.fromkeys(["created_at", "updated_at", "state_updated_at"], NOW)
    thread = {"thread_id": str(uuid.uuid4()), "status": "idle", "metadata": {}} | times
    return pack([("H", b"{}"), ("T", json.dumps(thread).encode()), *records, ("E", b""), ("Z", b"")])
