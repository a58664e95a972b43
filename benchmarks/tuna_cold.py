"""A new process, to four chains of 1,000 draws, with default settings and the progress bar."""

import functools

from benchmarks.measure import in_new_process


def run(*arguments):
    return in_new_process("benchmarks.tuna_cold_run", *arguments)


def against_peers(problem):
    """nutpie takes its default warm-up of 400 draws. NUTS is scaled if it needs over ten minutes."""
    runs = {
        name: run("numpyro", name, problem, 4, warmup, 1000)
        for name, warmup in [("TunaMH", 1000), ("nutpie", 400)]
    }
    _, short = run("numpyro", "NUTS", problem, 1, 150, 100)
    if (scaled := short["sampling seconds"] * 80) > 600:
        runs["NUTS (scaled)"] = scaled, {"ESS": 4000}  # too short to judge, so all draws count
    else:
        runs["NUTS"] = run("numpyro", "NUTS", problem, 4, 1000, 1000)
    times = {f"{name} s": seconds for name, (seconds, _) in runs.items()}
    return times | {f"{name} ESS/s": x["ESS"] / seconds for name, (seconds, x) in runs.items()}


def against_nuts(host, problem, *counts):
    (ours, a), (theirs, b) = (run(host, kernel, problem, *counts) for kernel in ("TunaMH", "NUTS"))
    times = {"TunaMH s": ours, "NUTS s": theirs, "TunaMH ESS": a["ESS"], "NUTS ESS": b["ESS"]}
    return {**times, "time ratio": ours / theirs, "per ESS": ours / a["ESS"] / (theirs / b["ESS"])}


def growth(count):
    short, result = (
        run("numpyro", "TunaMH", f"{count}x10", 1, 0, n, "no bar")[1] for n in (4, 200_000)
    )
    step = (result["sampling seconds"] - short["sampling seconds"]) / 200_000 * 1e6
    return {"set-up s": result["set-up seconds"], "us/draw": step, "peak MB": result["peak MB"]}


def rows(folder):
    for problem in ("1000000x10", "flights"):
        yield f"cold, {problem}", functools.partial(against_peers, problem)
    for problem in ("1000x5", *[f"mnist:{folder}"] * bool(folder)):
        name = problem.split(":")[0]
        yield f"numpyro, {name}", functools.partial(against_nuts, "numpyro", problem, 4, 1000, 1000)
    yield "pyro, 1000x5", functools.partial(against_nuts, "pyro", "1000x5", 1, 500, 500)
    for host, counts in {"numpyro": (1, 60, 40), "pyro": (1, 12, 4)}.items():
        yield f"{host}, InstEval", functools.partial(against_nuts, host, "InstEval", *counts)
    for count in (10**4, 10**5, 10**6, 10**7):
        yield f"growth, {count:,} x 10", functools.partial(growth, count)
