"""A new process, to four chains of 1,000 draws, with default settings and the progress bar."""

import functools

from benchmarks.measure import in_new_process


def run(*arguments):
    return in_new_process("benchmarks.tuna_cold_run", *arguments)


def against_a_short_nuts(problem):
    """NUTS would take many minutes, so one chain's last 100 of 250 steps are scaled up."""
    seconds, ours = run("numpyro", "TunaMH", problem, 4, 1000, 1000)
    _, short = run("numpyro", "NUTS", problem, 1, 150, 100)
    theirs = short["sampling seconds"] * 80
    return {
        "TunaMH s": seconds,
        "NUTS s (scaled)": theirs,
        "x sooner": theirs / seconds,
        "TunaMH ESS/s": ours["ESS"] / seconds,
        "NUTS ESS/s": short["ESS"] * 40 / theirs,
    }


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
        yield f"cold, {problem}", functools.partial(against_a_short_nuts, problem)
    for problem in ("1000x5", *[f"mnist:{folder}"] * bool(folder)):
        name = problem.split(":")[0]
        yield f"numpyro, {name}", functools.partial(against_nuts, "numpyro", problem, 4, 1000, 1000)
    yield "pyro, 1000x5", functools.partial(against_nuts, "pyro", "1000x5", 1, 500, 500)
    for host, counts in {"numpyro": (1, 60, 40), "pyro": (1, 12, 4)}.items():
        yield f"{host}, InstEval", functools.partial(against_nuts, host, "InstEval", *counts)
    for count in (10**4, 10**5, 10**6, 10**7):
        yield f"growth, {count:,} x 10", functools.partial(growth, count)
