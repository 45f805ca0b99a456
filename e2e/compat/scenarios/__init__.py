from compat.scenarios import assistants, protocol, runs, services, streams, threads

__all__ = ["assistants", "protocol", "runs", "services", "streams", "threads"]
