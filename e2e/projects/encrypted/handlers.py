"""Encryption with a key for each tenant. The file that KMS names stands for the service that keeps the keys."""

import base64
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from Crypto.Cipher import AES
from langgraph_sdk import Encryption, EncryptionContext
from langgraph_sdk.encryption.types import DecryptResult

encryption = Encryption()
PREFIX = "enc:"
SEARCHABLE = {"owner", "topic", "profile"}


def kms() -> Any:
    return json.loads(Path(os.environ["KMS"]).read_text())


def cipher(ctx: EncryptionContext, version: int, nonce: bytes) -> Any:
    tenant = ctx.metadata.get("tenant", "")
    if tenant in kms().get("revoked", ()) or version < kms().get("oldest", 0):
        raise PermissionError(f"the key of {tenant!r} is revoked")
    return AES.new(hashlib.sha256(f"{tenant} {version}".encode()).digest(), AES.MODE_GCM, nonce=nonce)


def seal(ctx: EncryptionContext, plain: bytes) -> bytes:
    version, nonce = kms().get("version", 0), os.urandom(12)
    return b"".join([bytes([version]), nonce, *cipher(ctx, version, nonce).encrypt_and_digest(plain)])


def unseal(ctx: EncryptionContext, sealed: bytes) -> tuple[bytes, bool]:
    """Also tells whether the key is an old one."""
    plain = cipher(ctx, sealed[0], sealed[1:13]).decrypt_and_verify(sealed[13:-16], sealed[-16:])
    return plain, sealed[0] != kms().get("version", 0)


async def encrypt_blob(ctx: EncryptionContext, blob: bytes) -> bytes:
    return seal(ctx, blob)


async def decrypt_blob(ctx: EncryptionContext, blob: bytes) -> DecryptResult[bytes]:
    plain, old = unseal(ctx, blob)
    return DecryptResult(plain, seal(ctx, plain) if old else None)


async def encrypt_json(ctx: EncryptionContext, data: Any) -> Any:
    if "collapse" in data:
        return {"everything": "..."}
    for key in data.keys() - SEARCHABLE - set(kms().get("skipped", ())):
        data[key] = PREFIX + base64.b64encode(seal(ctx, json.dumps(data[key]).encode())).decode()
    return data


async def decrypt_json(ctx: EncryptionContext, data: Any) -> Any:
    plain, stale = dict(data), False
    for key, value in data.items():
        if isinstance(value, str) and value.startswith(PREFIX):
            text, old = unseal(ctx, base64.b64decode(value.removeprefix(PREFIX)))
            plain[key], stale = json.loads(text), stale or old
    return DecryptResult(plain, await encrypt_json(ctx, dict(plain))) if stale else plain


@encryption.context
async def context(user: Any, ctx: EncryptionContext) -> dict[str, Any]:
    return {"tenant": user.tenant} if user.tenant else ctx.metadata


left_out = os.environ.get("WITHOUT", "")
if left_out != "blob":
    encryption.decrypt.blob(decrypt_blob)
encryption.decrypt.json(decrypt_json)
if not left_out:
    encryption.encrypt.blob(encrypt_blob)
if left_out != "encrypt":
    encryption.encrypt.json(encrypt_json)
