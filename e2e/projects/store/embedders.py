import functools
import os
from pathlib import Path
from string import ascii_lowercase

MODEL = "Xenova/all-MiniLM-L6-v2"


def letters(texts):
    if "explode" in texts:
        raise RuntimeError("the model is down")
    if calls := os.environ.get("EMBED_CALLS"):
        with Path(calls).open("a") as file:
            file.write(f"{len(texts)}\n")
    return [[text.count(letter) + 0.01 for letter in ascii_lowercase] for text in texts]


async def vowels(texts):
    return [[text.count(letter) + 0.01 for letter in "aeiou"] for text in texts]


def download():
    from huggingface_hub import hf_hub_download

    return hf_hub_download(MODEL, "tokenizer.json"), hf_hub_download(MODEL, "onnx/model.onnx")


@functools.cache
def _minilm():
    import onnxruntime
    from tokenizers import Tokenizer

    vocabulary, weights = download()
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding()
    return tokenizer, onnxruntime.InferenceSession(weights)


def minilm(texts):
    import numpy as np

    tokenizer, session = _minilm()
    encoded = tokenizer.encode_batch(texts)
    ids, mask = np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])
    tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
    return (tokens * mask[:, :, None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)
