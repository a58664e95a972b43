"""This process's memory, on Linux."""

import threading
import time
from pathlib import Path


def _status(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def peak_bytes():
    """`getrusage` would start from the parent's peak."""
    return _status("VmHWM")


def watch_own_bytes():
    """A growing list of readings, 5 ms apart, that leave out the pages of mapped files."""

    def watch():
        while True:
            readings.append(_status("RssAnon") + _status("RssShmem"))
            time.sleep(0.005)

    readings = []
    threading.Thread(target=watch, daemon=True).start()
    return readings
