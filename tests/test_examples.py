"""The image script, on stand-in data in CIFAR's format."""

import numpy as np
import pytest

from examples import images
from testbed.images import cifar10, cifar100


def write_stand_in(folder, labels, names, rows):
    """Each image has a bright band in the colour plane of its class."""
    rng = np.random.default_rng(0)
    for name in names:
        y, pixels = rng.integers(3, size=rows), rng.integers(60, size=(rows, 3, 32, 32))
        pixels[range(rows), y, :16] += 190
        records = [np.full((rows, labels - 1), 19), y, pixels.reshape(rows, -1)]
        np.column_stack(records).astype(np.uint8).tofile(folder / name)


def test_both_formats_are_read(tmp_path):
    write_stand_in(
        tmp_path, 1, [*(f"data_batch_{at}.bin" for at in range(1, 6)), "test_batch.bin"], 4
    )
    write_stand_in(tmp_path, 2, ["train.bin", "test.bin"], 20)
    for read in (cifar10, cifar100):
        (X, y), _ = read(tmp_path)
        assert X.shape == (20, 32, 32, 3)
        np.testing.assert_array_equal(X[:, 5, 30].argmax(1), y)


@pytest.mark.long
def test_a_resnet_learns_from_them(host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(images, "BATCH", 8)
    write_stand_in(tmp_path, 2, ["train.bin", "test.bin"], 601)
    options = f"--data-set cifar100 --network resnet --host {host.name} --epochs 0.8"
    table = images.main([".", *options.split(), "--methods", "CyclicalSGHMC"])
    assert table["CyclicalSGHMC"][0] < 5


def test_resnet18_has_its_usual_size(host):
    model, X = images.network(host, "resnet18", 10), host.images(np.ones((2, 32, 32, 3)))
    if host.name == "pyro":
        draw = host.ppl.infer.Predictive(model, num_samples=1)(host.place(X))
    else:
        import jax

        draw = jax.eval_shape(host.ppl.infer.Predictive(model, num_samples=1), host.key(0), X)
    assert sum(np.prod(x.shape) for name, x in draw.items() if "." in name) == 11_173_962
