"""The files that hold what a release wrote: e2e/releases/RELEASE/VARIANT.*"""

import gzip
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psycopg
from bson import json_util

from auth_support import bearer, key_of
from infrastructure import program

FOLDER = Path(__file__).parent
# Stands in a dump for the schema that it is loaded into.
SCHEMA = "released_schema"
KEY = "the key of released data, 32 B.."
AUTH = {
    "CAIRN_API_KEYS": f"ada:{key_of('ada')},bob:{key_of('bob')}",
    "CAIRN_ADMIN_API_KEYS": f"root:{key_of('root')}",
}
# Each backend comes with and without a key, and with and without auth.
VARIANTS = ("postgres", "postgres-key-auth", "mongo-auth", "mongo-key")


@dataclass(frozen=True)
class Dataset:
    release: str
    variant: str

    def __str__(self):
        return f"{self.release}-{self.variant}"

    @property
    def backend(self):
        return self.variant.partition("-")[0]

    @property
    def has_auth(self):
        return "-auth" in self.variant

    @property
    def env(self):
        return (AUTH if self.has_auth else {}) | ({"LANGGRAPH_AES_KEY": KEY} if "-key" in self.variant else {})

    def credentials(self, user="ada"):
        return bearer(user) if self.has_auth else {}

    @property
    def archive(self):
        return self.path("cairn")

    def path(self, suffix):
        return FOLDER / self.release / f"{self.variant}.{suffix}"

    def read(self, suffix):
        return gzip.decompress(self.path(f"{suffix}.gz").read_bytes()).decode()

    def write(self, suffix, text):
        for private in (FOLDER.parent.parent, Path.home(), "site-packages", "node_modules"):
            assert str(private) not in text, f"the {suffix} of {self} names a path of this machine: {private}"
        self.path(f"{suffix}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))

    def manifest(self):
        """For each graph, the ids of what was made, and the release's answers to reading it."""
        return json.loads(self.read("manifest.json"))

    def dump(self, server):
        options = ["--schema", server.schema, "--inserts", "--no-owner", "--no-privileges"]
        dumped = subprocess.check_output([program("initdb").resolve().with_name("pg_dump"), *options, server.database])
        # Without psql's commands and the settings of one version, any driver loads it into any supported PostgreSQL.
        sql = re.sub(r"^(--|\\|SET (?!check_function_bodies)).*\n|^\n", "", dumped.decode(), flags=re.MULTILINE)
        self.write("sql", sql.replace(server.schema, SCHEMA))
        if server.mongo is not None:
            collections = {
                name: {"indexes": list(server.mongo[name].list_indexes()), "documents": list(server.mongo[name].find())}
                for name in sorted(server.mongo.list_collection_names())
            }
            self.write("mongo.json", json_util.dumps(collections, json_options=json_util.CANONICAL_JSON_OPTIONS))

    def restore(self, server):
        """Fills the databases of a server that has not started yet."""
        with psycopg.connect(server.database) as connection:
            connection.execute(self.read("sql").replace(SCHEMA, server.schema))
        if server.mongo is not None:
            for name, collection in json_util.loads(self.read("mongo.json")).items():
                server.mongo.command("createIndexes", name, indexes=collection["indexes"])
                server.mongo[name].insert_many(collection["documents"])


def datasets():
    releases = sorted({archive.parent.name for archive in FOLDER.glob("*/*.cairn")})
    return [Dataset(release, variant) for release in releases for variant in VARIANTS]


def say(text):
    return {"messages": [{"role": "user", "content": text}]}
