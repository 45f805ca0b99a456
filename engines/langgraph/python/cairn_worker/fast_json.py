"""The fast JSON library. langgraph's SDK installs one or the other, depending on its release."""

import importlib
import importlib.util

library = importlib.import_module("meteorjson" if importlib.util.find_spec("meteorjson") else "orjson")
