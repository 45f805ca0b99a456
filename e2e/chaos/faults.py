"""The faults. Each returns once what it broke is back, which is often before the runs have recovered."""

import contextlib
import os
import signal
import time

from harness import eventually
from replicas import frozen


class Faults:
    KINDS = ("kill_worker", "kill_replica", "stop_replica", "freeze_replica", "kill_postgres", "restart_postgres")
    MONGO_KINDS = ("kill_mongo", "freeze_mongo")

    def __init__(self, postgres, serving, random, mongo=None):
        self.mongo = mongo
        self.postgres, self.serving, self.random = postgres, serving, random
        self.replicas = list(serving)

    def schedule(self, kinds, count):
        """Every kind comes equally often, in an order that the seed decides."""
        rounds = [self.random.sample(kinds, len(kinds)) for _ in range(0, count, len(kinds))]
        return [kind for shuffled in rounds for kind in shuffled][:count]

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
        self.postgres.kill()
        self._outage()

    def restart_postgres(self, _):
        self.postgres.stop()
        self._outage()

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
        self.postgres.start()
