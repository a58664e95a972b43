"""A torch `DataLoader` as a stream of batches that can be replayed."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data

from minibatch_mcmc.calls import Call
from minibatch_mcmc.validation import InvalidModel

_TRACED_ROWS = 37  # unlike any layer's width, which could be taken for the rows


class LoaderStream:
    """Each batch is made under its own seed, so `position` alone says where the stream stands."""

    def __init__(self, loader: Any, device: Any) -> None:
        self._loader, self._device = loader, device
        sampler, is_iterable = loader.sampler, isinstance(loader.dataset, data.IterableDataset)
        if not is_iterable and not isinstance(
            sampler, data.RandomSampler | data.SubsetRandomSampler
        ):
            raise InvalidModel(
                f"The loader's {type(sampler).__name__} does not draw rows at random with equal "
                "odds, which would bias the gradients. Use `shuffle=True`."
            )
        if not hasattr(loader.dataset, "__len__"):
            raise InvalidModel(
                "The loader's data set needs a length, to weigh it against the prior."
            )
        self.rows = len(getattr(sampler, "indices", loader.dataset))
        self.seek(0, 0)
        first = self.next()
        self.batch_size = len(first[0])
        self.example = [x[torch.arange(_TRACED_ROWS) % len(x)] for x in first]

    def seek(self, seed: int, done: int) -> None:
        """To `done` batches into the epoch of this seed."""
        self.position, self._batches = (seed, 0), iter(())
        for _ in range(done):
            self.next()

    def next(self) -> list[torch.Tensor]:
        seed, done = self.position
        with self._seeded(hash(self.position) % 2**32):
            self._batches = self._batches if done else iter(self._loader)
            batch = next(self._batches, None)
        if batch is None:
            if not done:
                raise InvalidModel("The loader is empty.")
            self.seek(seed + 1, 0)
            return self.next()
        self.position = seed, done + 1
        batch = [batch] if torch.is_tensor(batch) else batch
        if not isinstance(batch, list | tuple) or not all(map(torch.is_tensor, batch)):
            raise InvalidModel(
                "Each batch must be a tensor or a tuple of them: the model's arguments."
            )
        return [x.to(self._device, non_blocking=True) for x in batch]

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Augmentation may use any of the three global generators."""
        states = random.getstate(), np.random.get_state()
        with torch.random.fork_rng([]):
            for generator in filter(None, (torch.default_generator, self._loader.generator)):
                generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            try:
                yield
            finally:
                random.setstate(states[0])
                np.random.set_state(states[1])


def opened(call: Call) -> tuple[Call, LoaderStream | None]:
    """If the first argument is a loader: its stream, and the call with a short batch in its place."""
    args, kwargs = call[0], dict(call[1])
    if not (args and isinstance(args[0], data.DataLoader)):
        return call, None
    stream = LoaderStream(args[0], kwargs.pop("device", None))
    return ((*stream.example, *args[1:]), kwargs), stream
