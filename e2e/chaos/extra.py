"""What depends on the graph `extra`, which one replica lacks: its edited default assistant, another one, and a cron."""

import httpx

from chaos import checker
from harness import eventually


class Extra:
    def __init__(self, client):
        (default,) = client.assistants.search(graph_id="extra")
        self.default = default["assistant_id"]
        self.versions = [default["version"], client.assistants.update(self.default, name="Edited")["version"]]
        own = client.assistants.create("extra")["assistant_id"]
        self.assistants = ["extra", own]
        thread = client.threads.create()["thread_id"]
        self.cron = client.crons.create_for_thread(thread, own, schedule="@every 2s", input={"turn": 0, "errand": None})

    def violations(self, client):
        try:
            versions = client.assistants.get_versions(self.default)
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 404:
                raise
            versions = []
        yield from checker.check_versions(self.versions, versions)
        cron = client.crons.update(self.cron["cron_id"], enabled=False)
        try:
            eventually(lambda: client.threads.get(cron["thread_id"])["status"] != "busy", "the cron's runs to end")
        except AssertionError as error:
            yield str(error)
        yield from checker.check_cron(cron, client.runs.list(cron["thread_id"], limit=checker.EVERYTHING))
