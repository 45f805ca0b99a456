"""Checkpointers for checkpointer.path, in each form that it takes."""

import contextlib
import os
from pathlib import Path

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

FOLDER = Path(__file__).parent
DATABASE = str(FOLDER / "saver.sqlite")

memory = InMemorySaver()


class Faulty(AsyncSqliteSaver):
    """If the file `countdown` or `THREAD.countdown` holds N, the change after the next N fails, once."""

    def count(self, thread):
        for path in (FOLDER / "countdown", FOLDER / f"{thread}.countdown"):
            if path.exists():
                left = int(path.read_text())
                if left == 0:
                    path.unlink()
                    raise OSError("the disk is gone")
                path.write_text(str(left - 1))

    async def aput(self, config, *args):
        self.count(config["configurable"]["thread_id"])
        return await super().aput(config, *args)

    async def aput_writes(self, config, *args):
        self.count(config["configurable"]["thread_id"])
        await super().aput_writes(config, *args)

    async def adelete_thread(self, thread_id):
        self.count(thread_id)
        if os.access(FOLDER / f"{thread_id}.undeletable", os.F_OK):
            raise OSError("the disk is gone")
        await super().adelete_thread(thread_id)


@contextlib.asynccontextmanager
async def sqlite():
    async with Faulty.from_conn_string(DATABASE) as saver:
        await saver.conn.execute("PRAGMA synchronous = OFF")
        yield saver


class Capable(SqliteSaver):
    """It has only sync methods, the optional ones too, and notes each use in the file `calls`."""

    def run(self, method, statement, *params):
        with (FOLDER / "calls").open("a") as calls:
            calls.write(method + "\n")
        with self.cursor() as cursor:
            cursor.execute(statement, params)
            cursor.execute(
                "DELETE FROM writes WHERE (thread_id, checkpoint_id) NOT IN"
                " (SELECT thread_id, checkpoint_id FROM checkpoints)"
            )

    def copy_thread(self, source_thread_id, target_thread_id):
        columns = "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata"
        insert = (
            f"INSERT INTO checkpoints (thread_id, {columns}) SELECT ?, {columns} FROM checkpoints WHERE thread_id = ?"
        )
        self.run("copy_thread", insert, target_thread_id, source_thread_id)

    def prune(self, thread_ids, *, strategy):
        newest = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = ?1"
        self.run("prune", f"DELETE FROM checkpoints WHERE thread_id = ?1 AND checkpoint_id < ({newest})", *thread_ids)

    def delete_for_runs(self, run_ids):
        named = "json_extract(CAST(metadata AS TEXT), '$.run_id') = ?"
        self.run("delete_for_runs", f"DELETE FROM checkpoints WHERE {named}", *run_ids)


def capable():
    return Capable.from_conn_string(DATABASE)


def incomplete():
    return BaseCheckpointSaver()
