"""Uses the SDK's cache in a graph, an auth handler and a custom route."""

import asyncio
import builtins
import uuid
from datetime import timedelta

from fastapi import FastAPI
from langgraph.func import entrypoint
from langgraph_sdk import Auth
from langgraph_sdk.cache import SWRResult, cache_get, cache_set, swr
from pydantic import BaseModel

auth, app = Auth(), FastAPI()


class Profile(BaseModel):
    loaded: uuid.UUID


async def load():
    await asyncio.sleep(0)
    return Profile(loaded=uuid.uuid4())


@auth.authenticate
async def authenticate(authorization):
    found = await swr(f"token {authorization}", load, fresh_for=timedelta(hours=1), model=Profile)
    return {"identity": str(found.value.loaded)}


@app.get("/cached/{key}")
async def cached(key: str):
    return await cache_get(key)


async def put(key, value, ttl=None):
    return await cache_set(key, value, ttl=ttl and timedelta(seconds=ttl))


async def revalidate(key, mutate=None, **seconds):
    times = {name: timedelta(seconds=value) for name, value in seconds.items()}
    result = await swr(key, load, model=Profile, **times)
    assert isinstance(result, SWRResult)
    if mutate is not None:
        await result.mutate(*(Profile(loaded=value) for value in mutate))
    return [result.status, str(result.value.loaded)]


async def load_dict():
    return (await load()).model_dump()


async def types_of_dicts():
    results = [await swr("dict", load_dict, fresh_for=timedelta(hours=1), model=Profile) for _ in range(2)]
    values = [*(result.value for result in results), await results[0].mutate(await load_dict())]
    return [type(value).__name__ for value in values]


async def put_object():
    await cache_set("object", object())


async def load_badly(key, error):
    async def fail():
        raise getattr(builtins, error)

    return (await swr(key, fail)).status


OPERATIONS = {
    "get": cache_get,
    "put": put,
    "swr": revalidate,
    "put_object": put_object,
    "dicts": types_of_dicts,
    "load_badly": load_badly,
}


@entrypoint()
async def graph(request, config):
    if not request:
        return {"result": config["configurable"]["langgraph_auth_user_id"]}
    return {"result": await OPERATIONS[request.pop("op")](**request)}
