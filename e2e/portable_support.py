"""What the tests of encryption and archives share."""

import subprocess

from harness import BINARY

OLD_KEY, NEW_KEY = "an old test key, of 32 bytes, ok", "sixteen test key"


def environment(server, **changes):
    return {name: value for name, value in (server.env | changes).items() if value is not None}


def cairn(server, *args, stdin=None, **env):
    """Runs a command on the server's database. Its `stdout` is bytes and its `said` is all its text."""
    command = [BINARY, args[0], "--config", server.config, *args[1:]]
    done = subprocess.run(command, env=environment(server, **env), input=stdin, capture_output=True, timeout=200)
    done.said = (done.stdout + done.stderr).decode(errors="replace")
    return done


def restart(server, **env):
    server.stop()
    server.env = environment(server, **env)
    server.start()


def tell(server, thread, say, then="", **options):
    return server.client.runs.wait(thread, "diary", input={"say": say, "then": then}, **options)


def diary(server, *sayings, then="", **options):
    """A thread with a run for each saying. `then` is for the last."""
    thread = server.client.threads.create(**options)["thread_id"]
    for number, saying in enumerate(sayings, 1):
        tell(server, thread, saying, then if number == len(sayings) else "", raise_error=False)
    return thread


def everything_of(server, thread):
    client = server.client
    return {
        "thread": client.threads.get(thread),
        "state": client.threads.get_state(thread, subgraphs=True),
        "history": client.threads.get_history(thread, limit=1000),
        "runs": client.runs.list(thread, limit=100),
    }
