"""What a chat of ten times the usual length takes on disk."""

import os
import subprocess

import pytest

from comparison.measuring import measure_with_bytes
from comparison.servers import cairn
from harness import ROOT

pytestmark = [pytest.mark.long, pytest.mark.timeout(7200)]


def test_2000_stored_turns_take_at_most_12_times_the_bytes_of_200():
    """The storage suite's synthetic chat, which needs no graph and so takes far less time."""
    command = ["go", "test", "./checkpoints/postgres", "-v", "-count=1", "-timeout=1h", "-run", "Conformance/Chat"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"CAIRN_TEST_LONG_CHAT": "1"}, check=True)


def test_2000_served_turns_take_at_most_12_times_the_bytes_of_200(tmp_path):
    disk = {}
    for turns in (200, 2000):
        with cairn(tmp_path / "log", CAIRN_WORKERS="1") as server:
            [chat] = measure_with_bytes(server, ["conversation"], "-turns", str(turns), "-timeout", "100m")
        assert chat["ok"], chat["error"]
        disk[turns] = chat["disk_mb"]
        print(
            f"\n{turns:,} turns, {chat['state_bytes'] / 1e6:.2f} MB of state: {chat['disk_mb']:.2f} MB on disk, "
            f"{chat['wal_mb']:.2f} MB of WAL, {chat['last20_p50_ms']:.0f} ms for a late turn"
        )
    print(f"{disk[2000] / disk[200]:.1f} times the bytes")
    assert disk[2000] <= 12 * disk[200]
