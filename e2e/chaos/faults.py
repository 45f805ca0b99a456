"""The faults. Each returns once what it broke is back, which is often before the runs have recovered."""

import contextlib
import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psycopg

from chaos.load import TIMEOUT, USERS, Client, credentials, each
from harness import eventually
from replicas import frozen

LEASE_SECONDS = 2
POOL_SIZE = 20
SLOTS_PER_REPLICA = 10


@contextlib.contextmanager
def gate():
    """A path that runs wait for, until it is touched."""
    with tempfile.TemporaryDirectory(prefix="cairn-e2e-") as folder:
        yield Path(folder, "gate")


class Faults:
    KINDS = (
        *("kill_worker", "kill_replica", "stop_replica", "freeze_replica"),
        *("kill_postgres", "restart_postgres", "kill_primary", "demote_primary"),
        *("fill_pool", "fill_slots"),
    )
    MONGO_KINDS = ("kill_mongo", "freeze_mongo")

    def __init__(self, postgres, load, random, mongo=None):
        self.mongo = mongo
        self.postgres, self.load, self.random = postgres, load, random
        self.serving, self.replicas = load.serving, list(load.serving)

    def schedule(self, kinds, rounds):
        """Every kind comes equally often, in an order that the seed decides."""
        return [kind for _ in range(rounds) for kind in self.random.sample(kinds, len(kinds))]

    def inject(self, kind):
        getattr(self, kind)(self.random.choice(self.replicas))

    def kill_worker(self, replica):
        for pid in eventually(replica.worker_pids, "a worker to kill"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def kill_replica(self, replica):
        self.serving.remove(replica)
        replica.kill()
        self._bring_back(replica)

    def stop_replica(self, replica):
        self.serving.remove(replica)
        assert replica.stop() == 0, replica.log[-5000:]
        self._bring_back(replica)

    def _bring_back(self, replica):
        replica.port = 0
        self.serving.append(replica.start())

    def freeze_replica(self, replica):
        """Its worker runs on, so on waking the replica holds writes for threads that are no longer its own."""
        claims = f"SELECT storage_key, epoch FROM {replica.schema}.threads WHERE lease_until IS NOT NULL"
        with frozen(replica):
            held = set(self.postgres.sql(claims))
            eventually(lambda: held.isdisjoint(self.postgres.sql(claims)), "its leases to be taken over")
            time.sleep(self.random.uniform(0, 0.5))

    def kill_postgres(self, _):
        self.postgres.primary.kill()
        self._outage()

    def restart_postgres(self, _):
        self.postgres.primary.stop()
        self._outage()

    def kill_primary(self, _):
        """A failover. The old primary comes back as a standby, on the address that replicas know it by."""
        self.postgres.failover("rejoins")
        self._write_through_each_replica()

    def demote_primary(self, _):
        """A failover in which the replicas' connections stay open, to a server that now refuses writes."""
        self.postgres.failover("turns_read_only")
        self._write_through_each_replica()
        self.postgres.rejoin()

    def lose_commits(self, _):
        """A failover to a standby that lags. No server can make up for it, so it only serves to test the checker."""
        self.postgres.disconnect_standby()
        target = self.load.runs + 50
        eventually(lambda: self.load.runs >= target, "runs that the standby lacks", TIMEOUT)
        self.postgres.failover("dies")

    def _write_through_each_replica(self):
        each([self.load.client(through=replica) for replica in self.replicas], Client.begin)

    def fill_pool(self, _):
        """Reads of locked tables take one replica's connections for three leases. The others would take its runs."""

        def holds_a_run(replica):
            return held.with_name(str(replica.process.pid)).exists()

        with gate() as held:
            runs = each([self.load.client() for _ in range(3)], lambda client: client.start_held_run(held))
            if not runs:
                return
            replica = eventually(lambda: next(filter(holds_a_run, self.replicas), None), "a run to reach its gate")
            # The Store may not be allowed the whole pool, so reads of a second table take the rest.
            paths = ["/store/items/search", "/runs/crons/search"] * POOL_SIZE
            reader = httpx.Client(base_url=replica.url, headers=credentials(USERS[0]), timeout=TIMEOUT, trust_env=False)
            with reader, ThreadPoolExecutor(len(paths)) as pool, psycopg.connect(self.postgres.primary.uri) as locker:
                locker.execute(f"LOCK {replica.schema}.store_items, {replica.schema}.crons")
                for path in paths:
                    pool.submit(reader.post, path, json={})
                waiting = "SELECT 1 FROM pg_locks WHERE NOT granted HAVING count(*) >= %s"
                eventually(lambda: self.postgres.sql(waiting, POOL_SIZE), "the pool to fill")
                time.sleep(3 * LEASE_SECONDS)
            held.touch()
            each(runs, lambda client: client.join(runs[client]))

    def fill_slots(self, _):
        """More parents than there are slots are queued before the first of them makes its child."""
        with gate() as held:
            parents = [self.load.client() for _ in range(SLOTS_PER_REPLICA * len(self.replicas) + 2)]
            each(parents, Client.begin)
            started = each(parents, lambda client: client.start_parent(held))
            held.touch()
            each(started, lambda client: client.join_parent(*started[client]))

    def kill_mongo(self, _):
        self.mongo.kill()
        time.sleep(self.random.uniform(0, 3))
        self.mongo.start()

    def freeze_mongo(self, _):
        """Long enough for replicas to give up on commits, which take effect when it wakes."""
        with frozen(self.mongo):
            time.sleep(self.random.uniform(6, 7))

    def _outage(self):
        time.sleep(self.random.uniform(0, 3))
        self.postgres.primary.start()
