"""Image data sets in their published binary formats, as (train, test) pairs of (pixels, labels)."""

import gzip
from pathlib import Path

import numpy as np


def fashion_mnist(folder):
    def read(name, header):
        return np.frombuffer(gzip.decompress((Path(folder) / name).read_bytes()), np.uint8)[header:]

    return [
        (
            read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1),
            read(f"{part}-labels-idx1-ubyte.gz", 8),
        )
        for part in ("train", "t10k")
    ]


def cifar10(folder):
    training = [f"data_batch_{number}.bin" for number in range(1, 6)]
    return [_cifar(folder, names, 1) for names in (training, ["test_batch.bin"])]


def cifar100(folder):
    return [_cifar(folder, [name], 2) for name in ("train.bin", "test.bin")]


def _cifar(folder, names, labels):
    """A record is its labels, the finest last, and then three planes of 32 by 32 bytes."""
    records = np.concatenate([np.fromfile(Path(folder) / name, np.uint8) for name in names])
    records = records.reshape(-1, labels + 3072)
    return records[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, labels - 1]


DATA_SETS = {
    "fashion-mnist": (fashion_mnist, 10),
    "cifar10": (cifar10, 10),
    "cifar100": (cifar100, 100),
}
