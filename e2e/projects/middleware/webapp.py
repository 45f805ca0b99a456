"""An app whose middleware guards the server, with the auth handlers that it works with, and two graphs."""

import asyncio
import json
import os
from typing import TypedDict

from fastapi import APIRouter, FastAPI, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph_sdk import Auth, get_client
from starlette.datastructures import MutableHeaders

auth = Auth()


@auth.authenticate
async def authenticate(request, headers, path_params, body):
    if headers.get(b"authorization") not in (b"Bearer alice", b"Bearer bob"):
        raise Auth.exceptions.HTTPException(401, "who are you?")
    saw = {"params": path_params, "tenant": request.headers.get("x-tenant"), "body": body}
    request.state.saw = saw | {"checked": getattr(request.state, "checked", False)}
    return {"identity": headers[b"authorization"].split()[1].decode()}


@auth.on.threads.create
async def sign(ctx, value):
    value["metadata"] |= {"owner": ctx.user.identity}


@auth.on.store
async def own_namespace(ctx, value):
    value["namespace"] = (ctx.user.identity, *value["namespace"])


class State(TypedDict):
    answer: str


async def wait(state):
    get_stream_writer()("waiting")
    await asyncio.Event().wait()


async def call_the_server(state):
    response = await get_client().http.client.post("/threads/count", json={})
    return {"answer": f"{response.status_code} {response.headers['x-passed']}"}


waits = StateGraph(State).add_node(wait).add_edge(START, "wait")
calls = StateGraph(State).add_node(call_the_server).add_edge(START, "call_the_server")
app = FastAPI()


class Rewrite:
    """Changes paths, the bodies of requests and responses, and the messages of WebSockets."""

    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        def replaced(message, old, new):
            if message.get("text"):
                return message | {"text": message["text"].replace(old, new)}
            if message.get("body"):
                return message | {"body": message["body"].replace(old.encode(), new.encode())}
            return message

        async def changed_receive():
            return replaced(await receive(), "colour", "color")

        async def changed_send(message):
            await send(replaced(message, "secret", "hidden"))

        path = scope.get("path", "").replace("/chats", "/threads")
        await self.app(scope | {"path": path}, changed_receive, changed_send)


app.add_middleware(Rewrite)


@app.middleware("http")
async def guard(request: Request, call_next):
    if request.headers.get("x-key") != "open" and not request.scope["root_path"].startswith("/noauth"):
        return JSONResponse({"detail": "the key is missing"}, 402)
    before = {"user": getattr(request.scope.get("user"), "identity", None), "params": dict(request.path_params)}
    headers = MutableHeaders(scope=request.scope)
    headers["x-tenant"] = "acme"
    request.state.checked, request.state.not_json = True, object()
    if name := request.query_params.get("become"):
        request.scope["user"] = {"identity": name}
        headers["authorization"] = f"Bearer {name}"
    if "remember" in request.query_params:
        await get_store().aput(("visits",), "last", {"threads": await get_client().threads.count()})
    response = await call_next(request)
    response.headers.append("x-passed", "once")
    response.headers["x-before"] = json.dumps(before)
    return response


app.add_middleware(CORSMiddleware, allow_origins=["https://shop.example"], allow_methods=["*"], allow_credentials=True)
shops = APIRouter(prefix="/shops/{shop}")


@shops.post("/orders")
async def order(request: Request):
    await get_store().aput(("orders",), "last", await request.json())
    return {"user": request.user.identity, "auth saw": request.state.saw}


@shops.websocket("/socket")
async def greet(socket: WebSocket):
    await socket.accept()
    await socket.send_text(f"a secret for {socket.user.identity}")
    await socket.close()


app.include_router(shops)


@app.get("/pid")
async def pid():
    return os.getpid()
