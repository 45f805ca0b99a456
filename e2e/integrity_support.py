"""Damages stored records as a failing disk or a careless operator would. The same SQL reaches either backend."""

from dataclasses import dataclass

CHECKPOINT, WRITES, VALUE, LEDGER = 1, 2, 3, 5
RECORD = "storage_key = %s AND seq = %s"


@dataclass
class Record:
    key: int
    seq: int
    kind: int
    base: int | None
    checkpoint: str | None
    data: bytes


def records(server, thread, *kinds):
    """Oldest first."""
    [(key,)] = server.sql("SELECT storage_key FROM threads WHERE thread_id = %s", thread)
    columns = "storage_key, seq, kind, base, checkpoint::text, data"
    rows = server.sql(f"SELECT {columns} FROM checkpoint_records WHERE storage_key = %s ORDER BY seq", key)
    return [Record(*row) for row in rows if not kinds or row[2] in kinds]


def overwrite(server, record, data):
    server.sql(f"UPDATE checkpoint_records SET data = %s WHERE {RECORD}", data, record.key, record.seq)


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def flip(server, record, _other=None):
    overwrite(server, record, flipped(record.data))


def truncate(server, record, _other=None):
    overwrite(server, record, record.data[: len(record.data) // 2])


def remove(server, record, _other=None):
    server.sql(f"DELETE FROM checkpoint_records WHERE {RECORD}", record.key, record.seq)


def swap(server, record, other):
    overwrite(server, record, other.data)
    overwrite(server, other, record.data)


def misnumber(server, record, seq):
    server.sql(f"UPDATE checkpoint_records SET seq = %s WHERE {RECORD}", seq, record.key, record.seq)


def paid_thread(server, *amounts):
    thread = server.client.threads.create()["thread_id"]
    for amount in amounts:
        pay(server, thread, amount)
    return thread


def pay(server, thread, amount):
    return server.client.runs.wait(thread, "bank", input={"pay": amount}, raise_error=False)


def answer(server, thread, text, graph="desk", **options):
    return server.client.runs.wait(thread, graph, command={"resume": text}, raise_error=False, **options)


def verify(server, thread, **body):
    return server.http.post(f"/threads/{thread}/verify", json=body).raise_for_status().json()


def restore(server, thread, **body):
    return server.http.post(f"/threads/{thread}/restore", json=body).raise_for_status().json()


def head_of(server, thread):
    return server.client.threads.get_state(thread)["checkpoint"]["checkpoint_id"]


def questions(server, thread):
    return [interrupt["value"] for interrupt in server.client.threads.get_state(thread)["interrupts"]]
