"""Real PostgreSQL, Valkey and PgBouncer processes on loopback, for tests that need their own to break."""

import contextlib
import functools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from harness import eventually, free_port


@functools.cache
def unprivileged():
    """A command prefix and Popen options for programs that refuse root."""
    if os.geteuid() != 0:
        return [], {}
    nobody = pwd.getpwnam("nobody")
    # In a user namespace a program passes for nobody and can still be read from root's home.
    namespace = ["unshare", "--user", f"--map-user={nobody.pw_uid}", f"--map-group={nobody.pw_gid}"]
    if shutil.which("unshare") and subprocess.run([*namespace, "true"], capture_output=True).returncode == 0:
        return namespace, {}
    return [], {"user": nobody.pw_uid, "group": nobody.pw_gid}


def program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, f"{names[0]} is not on PATH: run the tests with `make test-all` or scripts/with-services"
    return Path(path)


class Service:
    """A subclass gives `command` and `uri`."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="cairn-e2e-"))
        if owner := unprivileged()[1]:
            shutil.chown(self.folder, **owner)
        self.port = free_port()
        self.process = None

    def spawn(self, *command):
        prefix, options = unprivileged()
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [*prefix, *map(str, command)],
                cwd=self.folder,
                env=os.environ | {"LC_ALL": "C"},
                stdout=log,
                stderr=log,
                **options,
            )

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        def up():
            # After a kill, the port or the shared memory can stay taken for a moment.
            if self.process is None or self.process.poll() is not None:
                self.process = self.spawn(*self.command)
            return self.answers()

        try:
            eventually(up, f"{type(self).__name__} to start")
        except AssertionError:
            print((self.folder / "log").read_text()[-5000:])
            raise
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.kill()
        shutil.rmtree(self.folder)


class Postgres(Service):
    """An empty server, or a streaming standby of the running server `standby_of`."""

    def __init__(self, *, fsync=False, standby_of=None):
        super().__init__()
        self.programs = program("initdb").resolve().parent
        if standby_of:
            self.copy(standby_of)
        else:
            self.run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        self.command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        self.command += ["-c", f"fsync={fsync}", "-c", "max_connections=200"]
        # A standby finds a restarted primary at once, and the primary still has the log that it missed.
        self.command += ["-c", "wal_retrieve_retry_interval=100ms", "-c", "wal_keep_size=256MB"]
        self.uri = f"postgres://postgres@127.0.0.1:{self.port}/postgres"

    def run(self, name, *arguments):
        assert self.spawn(self.programs / name, *arguments).wait() == 0, (self.folder / "log").read_text()[-5000:]

    def copy(self, primary):
        """Replaces the data of this stopped server, so that it starts as a standby of `primary`."""
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        self.run("pg_basebackup", "-D", "data", "-d", primary.uri, *options)

    def configure(self, name, value):
        """Changes a setting, for open connections too."""
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        eventually(lambda: self.sql(f"SHOW {name}") == [(value,)], f"{name} to change")

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")

    def sql(self, query, *params):
        with psycopg.connect(self.uri, autocommit=True) as connection:
            cursor = connection.execute(query, params or None)
            return cursor.fetchall() if cursor.description else None

    def stop(self):
        """A fast shutdown, as in a restart."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def kill(self):
        """SIGKILL for the server and all its backends."""
        self.process.send_signal(signal.SIGSTOP)
        listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
        for pid, parent in map(str.split, listing.stdout.splitlines()):
            if int(parent) == self.process.pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
        super().kill()

    def __exit__(self, *_):
        # An immediate shutdown frees the shared memory, which a kill would leave behind.
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)
        super().__exit__()


class ReplicatedPostgres:
    """A primary and its synchronous standby, so that a failover loses no commit that was acknowledged.

    `uri` names both servers, the first primary first. It does not set `target_session_attrs`.
    `port` is the current primary's, so a `Proxy` with this as its target acts as a name that follows the primary.
    """

    def __init__(self, *, fsync=False):
        self.fsync = fsync

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.primary = stack.enter_context(Postgres(fsync=self.fsync))
            self.standby = stack.enter_context(Postgres(fsync=self.fsync, standby_of=self.primary))
            self._synchronize()
            self._stack = stack.pop_all()
        self.uri = f"postgres://postgres@127.0.0.1:{self.primary.port},127.0.0.1:{self.standby.port}/postgres"
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def port(self):
        return self.primary.port

    def sql(self, query, *params):
        return self.primary.sql(query, *params)

    def failover(self, old_primary="dies"):
        """Promotes the standby, after which `primary` and `standby` have changed places.

        With "dies" the old primary is killed and stays down, until `rejoin`.
        With "rejoins" it is killed, and comes back on its port as a read-only standby before the promotion.
        With "turns_read_only" it keeps its connections, and refuses writes on them.
        """
        assert old_primary in ("dies", "rejoins", "turns_read_only"), old_primary
        assert self.standby.answers(), "there is no standby: call rejoin first"
        old, new = self.primary, self.standby
        if self.synchronous:
            self._wait_for_standby()
        if old_primary == "turns_read_only":
            old.configure("default_transaction_read_only", "on")
            writers = "SELECT 1 FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
            eventually(lambda: not old.sql(writers), "the last writes to end")
        else:
            old.kill()
        if old_primary == "rejoins":
            # Before the promotion, so that a client that connects again is sure to meet the read-only server.
            old.copy(new)
            old.start()
        new.configure("synchronous_standby_names", "")
        assert new.sql("SELECT pg_promote()") == [(True,)]
        self.primary, self.standby, self.synchronous = new, old, False
        if old_primary == "rejoins":
            self._synchronize()

    def disconnect_standby(self):
        """The primary goes on alone, so a failover loses all that is committed from now on."""
        self.primary.configure("synchronous_standby_names", "")
        self.standby.configure("primary_conninfo", "")
        self.synchronous = False

    def rejoin(self):
        """Makes the old primary a standby of the new one, which allows another failover."""
        if self.standby.process.poll() is None:
            self.standby.stop()
        self.standby.copy(self.primary)
        self.standby.start()
        self._synchronize()

    def _synchronize(self):
        self.primary.configure("synchronous_standby_names", "*")
        self._wait_for_standby()
        # Commits from before the change did not wait for the standby.
        ((position,),) = self.sql("SELECT pg_current_wal_flush_lsn()::text")
        caught_up = "SELECT 1 FROM pg_stat_replication WHERE flush_lsn >= %s::pg_lsn"
        eventually(lambda: self.sql(caught_up, position), "the standby to catch up")
        self.synchronous = True

    def _wait_for_standby(self):
        streaming = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        eventually(lambda: self.sql(streaming), "the standby to be synchronous")


class Mongo(Service):
    """A standalone server, or one member of a replica set."""

    def __init__(self, replica_set=None):
        if not shutil.which("mongod"):
            assert os.environ.get("CI") != "true", "CI must have mongod on PATH"
            pytest.skip("mongod is not on PATH")
        super().__init__()
        self.command = [program("mongod"), "--dbpath", ".", "--bind_ip", "127.0.0.1", "--port", self.port, "--quiet"]
        self.command += ["--nounixsocket", "--wiredTigerCacheSizeGB", 0.25]
        self.command += ["--replSet", replica_set] if replica_set else []
        self.uri = f"mongodb://127.0.0.1:{self.port}"


class Valkey(Service):
    def __init__(self):
        super().__init__()
        server = program("valkey-server", "redis-server")
        self.command = [server, "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        self.command += ["--rdbcompression", "no"]
        self.uri = f"redis://127.0.0.1:{self.port}"

    def dump(self):
        """All that it holds, as a backup would have it."""
        with socket.create_connection(("127.0.0.1", self.port), 60) as connection, connection.makefile("rb") as replies:
            connection.sendall(b"SAVE\r\n")
            assert replies.readline() == b"+OK\r\n"
        return (self.folder / "dump.rdb").read_bytes()


class PgBouncer(Service):
    """Transaction mode, with fewer server connections than its clients have, and no help with prepared statements."""

    def __init__(self, postgres):
        super().__init__()
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 8\nmax_client_conn = 300\n"
            "server_round_robin = 1\nserver_login_retry = 1\n"
            "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
        )
        self.command = [program("pgbouncer"), "pgbouncer.ini"]
        self.uri = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
