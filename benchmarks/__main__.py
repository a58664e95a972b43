"""Print the tables of docs/benchmarks.md. Run it with nothing else on the machine."""

import argparse
import importlib
import re
import warnings

SUITES = (
    "headline",
    "tuna_peers",
    "tuna_families",
    "tuna_cold",
    "tuna_likelihoods",
    "sg_steps",
    "sg_accuracy",
    "gibbs",
    "uci",
    "zoo",
    "long_runs",
    "everything",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", default=SUITES, help=f"any of {', '.join(SUITES)}")
parser.add_argument("--data", help="the folder with mnist_7_vs_9.npz and uci/")
parser.add_argument("--only", default="", help="a pattern that a row's name must contain")
options = parser.parse_args()
warnings.simplefilter("ignore")
for suite in options.suites:
    print(f"\n## {suite}\n", flush=True)
    for name, measure in importlib.import_module(f"benchmarks.{suite}").rows(options.data):
        if re.search(options.only, name):
            cells = (
                f"{k} {v:,.{0 if v >= 100 else 1 if v >= 10 else 2 if v >= 1 else 3}f}"
                for k, v in measure().items()
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
