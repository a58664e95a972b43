from pathlib import Path


def peak_bytes():
    """Of this process, on Linux. `getrusage` would start from the parent's peak."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
