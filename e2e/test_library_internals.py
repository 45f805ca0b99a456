"""What the workers do when a release of LangGraph has changed one of the private names that they rely on.

To a worker, a name that the library has changed is the same as a name that it spells wrongly itself. So most cases
load a copy of the Python worker whose internals.py has one name changed, which is much faster than loading a changed
library. engines/langgraph/js/test/internals.test.ts does the same for TypeScript.
"""

import ast
import importlib
import importlib.metadata
import re
import subprocess
import sys
import uuid

import langgraph_sdk
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tracers.langchain import LangChainTracer
from langgraph.checkpoint.serde import jsonplus
from langgraph.pregel import _loop
from langgraph.pregel.remote import RemoteGraph
from langsmith import tracing_context, utils

from harness import ROOT, Server, clean_environment
from small_project import write_project

SOURCE = ROOT / "engines" / "langgraph" / "python" / "cairn_worker"
JS_WORKER = ROOT / "engines" / "langgraph" / "js"
CHAT = [HumanMessage("text", id=str(number)) for number in range(70)]
PROJECT = """
from langgraph_sdk import Auth

auth = Auth()
auth.authenticate(lambda: "user")

def factory(runtime):
    pass
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Returns a function that loads a project in a copy of the worker, with one text of internals.py replaced."""
    package = f"worker_{uuid.uuid4().hex}"
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    # The worker alters the libraries, and other tests run in this process. Setting a name makes monkeypatch restore it.
    altered = [
        (RemoteGraph, "_sanitize_config"),
        (LangChainTracer, "copy_with_metadata_defaults"),
        *((jsonplus, name) for name in ("_msgpack_enc", "_msgpack_default", "_create_msgpack_ext_hook")),
    ]
    for name in ("get_client", "get_sync_client"):
        original = getattr(langgraph_sdk, name)
        modules = [module for module in list(sys.modules.values()) if getattr(module, "__dict__", {}).get(name)]
        altered += [(module, name) for module in modules if getattr(module, name) is original]
    monkeypatch.delattr(_loop.PregelLoop, "_put_checkpoint_fut", raising=False)
    for owner, name in altered:
        monkeypatch.setattr(owner, name, getattr(owner, name))

    def load_with(old="", new=""):
        source = (SOURCE / "internals.py").read_text()
        assert old in source
        (tmp_path / package).mkdir()
        (tmp_path / package / "internals.py").write_text(source.replace(old, new))
        (tmp_path / package / "__init__.py").write_text(f"__path__.append({str(SOURCE)!r})")
        (tmp_path / f"{package}_project.py").write_text(PROJECT)
        importlib.invalidate_caches()
        reference = {"reference": "project.py", "module": f"{package}_project"}
        settings = {
            "dir": str(tmp_path),
            "import_dirs": [],
            "loopback": {"url": "unused", "token": "unused"},
            "auth": reference | {"attribute": "auth"},
            "graphs": [reference | {"id": "agent", "attribute": "factory"}],
            "serde": {"pickle_fallback": False},
            "store": {},
            "text_versions": False,
        }
        try:
            return importlib.import_module(f"{package}.project").Project(settings)
        except Exception as error:
            raise RuntimeError(importlib.import_module(f"{package}.main")._explain(error)["message"]) from error

    yield load_with
    for name in [name for name in sys.modules if name.startswith(package)]:
        del sys.modules[name]


def test_the_installed_libraries_pass_every_check(load, caplog):
    load()
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("name", "guarantee", "package"),
    [
        ("_authenticate_handler", "authorization", "langgraph-sdk"),
        ("_global_handlers", "authorization", "langgraph-sdk"),
        ("_ReadRuntime", "ServerRuntime", "langgraph-sdk"),
        ("_ExecutionRuntime", "ServerRuntime", "langgraph-sdk"),
        (".client", "acts as its user", "langgraph-sdk"),
        ("_sanitize_config", "credentials", "langgraph"),
        ("versions_seen", "a retry stops at its breakpoints", "langgraph"),
        ("counters_since_delta_snapshot", "a prune keeps", "langgraph"),
        ("_TranscriptWrite", "TranscriptChannel", "langgraph"),
        ("stream._mux", "stream transformers", "langgraph"),
        ("__pregel_stream_messages_v2", "stream transformers", "langgraph"),
        ("__pregel_checkpointer", "reaches the subgraph", "langgraph"),
        ("__pregel_resuming", "input on a retry", "langgraph"),
        ("__pregel_runtime", "context in a state update", "langgraph"),
        ("__pregel_strict_resume", "strict_resume", "langgraph"),
        ("__pregel_tasks", "removed node", "langgraph"),
        ("branch:to:", "removed node", "langgraph"),
        ("join:", "removed node", "langgraph"),
        ("__interrupt__", "breakpoints", "langgraph"),
        ("__resume__", "an answer reaches", "langgraph"),
        ("__error__", "a failed node is run again", "langgraph"),
        ("00000000-0000-0000-0000-000000000000", "only once", "langgraph"),
        ("from_ns", "an answer reaches", "langgraph"),
        ("mapper", "validated", "langgraph"),
        ("input_cache_key", "validated", "langgraph"),
        ("branches", "validated", "langgraph"),
        ("stream_channels_asis", "validated", "langgraph"),
    ],
)
def test_a_name_that_a_guarantee_needs_stops_the_start(load, name, guarantee, package):
    changed = name[:-1] + "X" + name[-1]
    version = f"{package} {importlib.metadata.version(package)}"
    with pytest.raises(RuntimeError, match=f"^Cairn relies on .*{re.escape(changed)}.* in {version} .*{guarantee}"):
        load(name, changed)


def test_a_library_that_passes_breakpoints_in_another_way_stops_the_start(load, monkeypatch):
    """No name changes here. The library replaces the dict that it used to write to, as the JavaScript one does."""
    first = _loop.PregelLoop._first

    def replacing(loop, **options):
        seen = loop.checkpoint["versions_seen"]
        seen["__interrupt__"] = dict(seen.get("__interrupt__", {}))
        return first(loop, **options)

    monkeypatch.setattr(_loop.PregelLoop, "_first", replacing)
    with pytest.raises(RuntimeError, match=r"versions_seen.*a retry stops at its breakpoints"):
        load()


def test_the_checks_do_not_keep_a_project_from_turning_tracing_on(load, monkeypatch):
    load()
    try:
        monkeypatch.setenv("LANGSMITH_TRACING", "true")
        assert utils.tracing_is_enabled()
    finally:
        utils.get_env_var.cache_clear()


def test_a_tracer_that_cannot_be_filtered_stops_the_start_if_tracing_is_on(load):
    with tracing_context(enabled=True), pytest.raises(RuntimeError, match=r"copy_with_X.*langchain-core.*headers"):
        load("copy_with_metadata", "copy_with_X")


@pytest.mark.parametrize(
    ("name", "consequence"),
    [
        ("_msgpack_enc", "stored more slowly"),
        ("_option", "stored more slowly"),
        ("_create_msgpack_ext_hook", "load more slowly"),
        ("_put_checkpoint_fut", "checkpointer=False"),
        ("graph:step:", "no spans for nodes"),
        ("~__pregel_push", "timelines"),
        ("copy_with_metadata_defaults", "LangSmith's traces"),
    ],
)
def test_any_other_name_is_logged_once_and_changes_no_result(load, caplog, name, consequence):
    stored = jsonplus.JsonPlusSerializer().dumps_typed(CHAT)
    changed = name[:-1] + "X" + name[-1]
    serde = load(name, changed).serde
    for _ in range(2):
        assert serde.dumps_typed(CHAT) == stored
        assert serde.loads_typed(stored) == CHAT
    (warning,) = caplog.messages
    assert re.search(f"{re.escape(changed)}.*{consequence}", warning)


def test_without_the_converter_the_librarys_own_packer_is_kept(load, caplog):
    pack = jsonplus._msgpack_enc
    serde = load("_msgpack_default", "_renamed").serde
    assert jsonplus._msgpack_enc is pack
    assert serde.loads_typed(serde.dumps_typed(CHAT)) == CHAT
    assert ["_renamed" in warning for warning in caplog.messages] == [True, True]


def test_a_packer_that_the_library_no_longer_calls_is_removed_again(load, caplog):
    load("jsonplus._msgpack_enc = ", "jsonplus._unused = ")
    assert not hasattr(jsonplus, "_unused")
    assert ["stored more slowly" in warning for warning in caplog.messages] == [True]


# Each changes the SDK so that it keeps its handlers elsewhere, and leaves the old place empty.
MOVED_HANDLERS = {
    "rules.py": """
import langgraph_sdk.auth
langgraph_sdk.auth._register_handler = lambda auth, resource, action, handler: handler
auth = langgraph_sdk.Auth()
auth.authenticate(lambda: "user")
""",
    "rules.mjs": """
import { Auth } from "@langchain/langgraph-sdk/auth";
Auth.prototype.on = function () { return this; };
export const auth = new Auth().authenticate(() => "user").on("*", () => false);
""",
}


@pytest.mark.parametrize("file", MOVED_HANDLERS)
def test_a_server_whose_auth_handlers_would_be_missed_does_not_start(tmp_path, file):
    (tmp_path / file).write_text(MOVED_HANDLERS[file])
    (tmp_path / "node_modules").symlink_to(JS_WORKER / "node_modules")
    project = write_project(tmp_path, auth={"path": f"./{file}:auth"})
    refusal = r"Cairn relies on Auth.*andler.*langgraph-sdk \d+\.\d+.*cannot guarantee authorization"
    with pytest.raises(AssertionError, match=refusal), Server(project):
        pass


def test_only_internals_has_private_names_in_strings_and_imports():
    """The linters find the other uses: ruff's SLF001 for Python, and no-restricted-syntax for TypeScript."""
    private = re.compile(r"^_[A-Za-z]|__pregel|^__(interrupt|resume|error)__$|^(branch:|join:)|^lang\w+(\.\w+)*\._")
    own = {"_class", "_asdict"}  # Cairn's, and namedtuple's
    found = []
    for file in sorted(set(SOURCE.glob("*.py")) - {SOURCE / "internals.py"}):
        for node in ast.walk(ast.parse(file.read_text())):
            texts = []
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts = [node.value]
            elif isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                texts = [prefix + alias.name for alias in node.names]
            found += [
                f"{file.name}:{node.lineno}: {text}" for text in texts if private.search(text) and text not in own
            ]
    assert found == []


def test_the_typescript_worker_checks_its_names():
    command = ["node_modules/.bin/vitest", "run", "internals", "--testTimeout=120000"]
    result = subprocess.run(command, cwd=JS_WORKER, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
