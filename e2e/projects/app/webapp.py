"""A FastAPI app, and a graph that uses what its lifespan sets up."""

import asyncio
import contextlib
import hashlib
import os
from pathlib import Path
from typing import TypedDict

from fastapi import APIRouter, BackgroundTasks, FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import JSONResponse, StreamingResponse
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph_sdk import get_client
from starlette.routing import Route, Router

resources, notes = {}, []
released = asyncio.Event()


@contextlib.asynccontextmanager
async def lifespan(app):
    resources["pool"] = "open"
    await get_client().store.put_item(["app"], "seeded", {"by": "lifespan"})
    await get_store().aput(("app",), "note", {"by": "get_store"})
    yield {"greeting": "hello"}
    if ends := os.environ.get("LIFESPAN_ENDS"):
        await get_client().assistants.count()  # the server still answers
        await asyncio.to_thread(Path(ends, str(os.getpid())).touch)


class State(TypedDict):
    pool: str


builder = StateGraph(State).add_node("look", lambda state: {"pool": resources["pool"]}).add_edge(START, "look")
app = FastAPI(lifespan=lifespan)


@app.get("/echo/{word}")
async def echo(word: str, request: Request):
    response = JSONResponse({"word": word, "q": request.query_params["q"], "header": request.headers["x-word"]}, 201)
    response.set_cookie("a", "1")
    response.set_cookie("b", "2")
    return response


@app.get("/greeting")
async def greeting(request: Request):
    return {"greeting": request.state.greeting, "url": str(request.url_for("greeting"))}


@app.get("/recall")
def recall():
    get_store().put(("app",), "recalled", {"times": 1})
    return get_store().get(("app",), "note").value


@app.post("/digest")
async def digest(request: Request):
    return hashlib.sha256(await request.body()).hexdigest()


@app.post("/first-part")
async def first_part(request: Request):
    return (await anext(request.stream())).decode()


@app.get("/stream")
async def stream():
    async def parts():
        try:
            yield "first\n"
            await released.wait()
            released.clear()
            yield "second\n"
            await asyncio.Event().wait()
        finally:
            notes.append("stream closed")

    return StreamingResponse(parts())


@app.post("/release", status_code=204)
async def release():
    released.set()


@app.post("/later")
async def later(tasks: BackgroundTasks):
    tasks.add_task(released.wait)
    tasks.add_task(released.clear)
    tasks.add_task(notes.append, "task done")


@app.get("/notes")
async def get_notes():
    return notes


@app.get("/fail")
def fail():
    raise RuntimeError("a private reason")


@app.get("/fail-midway")
async def fail_midway():
    async def parts():
        yield "half"
        raise RuntimeError("no more")

    return StreamingResponse(parts())


@app.get("/pid")
async def pid():
    return os.getpid()


@app.get("/me")
async def me(request: Request):
    result = await get_client().runs.wait(None, "agent", input={})
    return {"identity": request.user.identity, "pool": result["pool"]}


@app.websocket("/socket")
async def shout(socket: WebSocket):
    await socket.accept()
    try:
        await socket.send_bytes(await socket.receive_bytes())
        while (text := await socket.receive_text()) != "bye":
            await socket.send_text(text.upper())
        await socket.close(4001, "as you wish")
    except WebSocketDisconnect as left:
        notes.append(f"socket closed with {left.code}")


threads = APIRouter(prefix="/threads")


@threads.get("/{thread_id}/summary")
async def summary(thread_id: str):
    return (await get_client().threads.get(thread_id))["metadata"]


@threads.websocket("/{thread_id}/name")
async def name(socket: WebSocket, thread_id: str):
    await socket.accept()
    await socket.send_text(thread_id)
    await socket.close()


async def page(request):
    return JSONResponse(request.path_params)


threads.add_route("/threads/{thread_id}/page", page)
app.include_router(threads)
app.mount("/runs/{run_id}/files", Router([Route("/{file}", page)]))


@app.get("/info")
@app.get("/ok")
@app.get("/{rest:path}")
async def anything():
    return Response("the app's")
