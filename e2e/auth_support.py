"""Servers with auth, and clients for their users."""

import httpx
from langgraph_sdk import get_sync_client

from harness import Server

SECRET = "a-secret-of-at-least-32-characters"


def key_of(name):
    return f"{name}-key-0123456789abcdef"


def guarded_server():
    """Has built-in auth, and knows alice, bob and the admin root by key_of."""
    env = {
        "LOG_LEVEL": "debug",
        "LOG_JSON": "true",
        "CAIRN_API_KEYS": ",".join(f"{name}:{key_of(name)}" for name in ("alice", "bob")),
        "CAIRN_ADMIN_API_KEYS": f"root:{key_of('root')}",
        "CAIRN_JWT_SECRET": SECRET,
        "CAIRN_STORE_SHARED": "team.notes",
        "CAIRN_STORE_SHARED_READ_ONLY": "docs",
    }
    return Server("auth", env=env)


def bearer(name):
    return {"Authorization": f"Bearer {key_of(name)}"}


def http_as(server, headers):
    # Without certificates to load, a client is quick to make.
    return httpx.Client(base_url=server.url, headers=headers, timeout=120, trust_env=False, verify=False)


def sdk_as(server, headers):
    return get_sync_client(url=server.url, api_key=None, headers=headers)


def ok(response):
    assert response.is_success, f"{response.request.method} {response.url}: {response.status_code} {response.text}"
    return response.json() if response.content else None
