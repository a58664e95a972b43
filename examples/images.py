"""Compare optimisers, samplers and baselines on images, each with the same number of gradients.

The first eight methods are those of Zhang, Li, Zhang, Chen and Wilson (arXiv 1902.03932).
"""

import argparse
import math

import matplotlib.pyplot as plt
import numpy as np

from examples.plots import save
from testbed.hosts import BASELINES, NAMES, get_host
from testbed.images import DATA_SETS

BATCH, CYCLES, DRAWS_PER_CYCLE = 128, 4, 3
# Each method's kernel, and whether it adds noise.
SAMPLERS = {
    "SGD": ("SGLD", False),
    "SGD with momentum": ("SGHMC", False),
    "snapshot SGD": ("CyclicalSGLD", False),
    "snapshot SGD with momentum": ("CyclicalSGHMC", False),
    **{name: (name, True) for name in ("SGLD", "SGHMC", "CyclicalSGLD", "CyclicalSGHMC")},
}
UNTUNED = "CyclicalSGHMC, untuned"
METHODS = (*SAMPLERS, UNTUNED, *BASELINES)


def network(host, name, classes):
    zoo = host.ext.zoo
    body = {
        "mlp": {"hidden": (256, 128)},
        "resnet": {"network": zoo.ResNet()},
        "resnet18": {"network": zoo.ResNet((64, 128, 256, 512), blocks=2)},
    }[name]
    return zoo.BNN(likelihood="categorical", classes=classes, prior="normal", prior_scale=2, **body)


def sampler(host, model, method, steps, rows, options):
    """The kernel, and its numbers of warm-up and kept draws."""
    if method == UNTUNED:  # all is chosen for it but the length, and a fifth of that is warm-up
        kernel = host.ext.CyclicalSGHMC(model, batch_size=BATCH, steps_per_draw=max(steps // 22, 1))
        return kernel, 4, 16
    name, is_noisy = SAMPLERS[method]
    # A learning rate is for the mean loss, and momentum makes it ten times as strong.
    peak = options.learning_rate / rows / (5 if name.endswith("SGHMC") else 1)
    common = {"batch_size": BATCH, "temperature": options.temperature * is_noisy}
    kind, kept = getattr(host.ext, name), DRAWS_PER_CYCLE if is_noisy else 1
    if name.startswith("Cyclical"):
        cycle = {"steps_per_cycle": steps // CYCLES, "draws_per_cycle": kept, "exploration": 0.5}
        return kind(model, step_size=peak, **cycle, **common), 0, CYCLES * kept
    cosine, count = math.cos if host.name == "pyro" else host.xp.cos, 2 * CYCLES * DRAWS_PER_CYCLE
    kernel = kind(
        model,
        step_size=lambda step: peak * cosine(math.pi / 2 * step / steps) ** 2,
        steps_per_draw=steps // count,
        **common,
    )
    kept = count // 2 if is_noisy else 1
    return kernel, count - kept, kept


def fitted(host, model, method, data, seed, options):
    steps = max(round(options.epochs * len(data[1]) / BATCH), 2 * CYCLES * DRAWS_PER_CYCLE)
    if method in BASELINES:
        fit = getattr(host.ext.baselines, method)
        return fit(model, *data, steps=steps, batch_size=BATCH, seed=seed)
    kernel, warmup, draws = sampler(host, model, method, steps, len(data[1]), options)
    return host.fit(kernel, *data, seed=seed, warmup=warmup, draws=draws)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m examples.images", description=__doc__)
    parser.add_argument("folder", help="with the data set's files, as they are published")
    parser.add_argument("--data-set", choices=DATA_SETS, default="fashion-mnist")
    parser.add_argument("--host", choices=NAMES, default="numpyro")
    parser.add_argument("--device", default="cpu", help="for Pyro; JAX takes a GPU if it has one")
    parser.add_argument("--network", choices=("mlp", "resnet", "resnet18"), default="mlp")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--epochs", type=float, default=60)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=0.1)
    parser.add_argument("--temperature", type=float, default=0.1)
    options = parser.parse_args(arguments)

    host, (read, classes) = get_host(options.host), DATA_SETS[options.data_set]
    host.device = options.device
    train, test = (
        host.place((host.images(X.astype(np.float32)), y.astype(int)))
        for X, y in read(options.folder)
    )
    model, table = network(host, options.network, classes), {}
    figure, axes = plt.subplots(figsize=(7, 6))
    print("| Method | Error, % | Log likelihood | Calibration error, % |\n|---|---|---|---|")
    for method in options.methods:
        results = []
        for seed in range(options.seeds):
            prediction = host.ext.predict(
                fitted(host, model, method, train, seed, options), test[0]
            )
            found = prediction.scores(test[1])
            results.append(
                [
                    100 - 100 * found["accuracy"],
                    found["log_likelihood"],
                    100 * found["calibration_error"],
                ]
            )
        table[method] = np.mean(results, 0)
        cells = zip(table[method], np.std(results, 0), (2, 3, 2), strict=True)
        print("|", method, *(f"| {a:.{n}f} ± {b:.{n}f}" for a, b, n in cells), "|", flush=True)
        axes.plot(*prediction.calibration(test[1]), ".-", label=method)
    axes.plot([0, 1], [0, 1], "k--")
    axes.set(xlabel="probability of the predicted class", ylabel="share that is right")
    axes.legend(fontsize=8)
    save(figure, f"{options.data_set}_{options.host}")
    return table


if __name__ == "__main__":
    main()
