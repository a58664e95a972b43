"""A torch `DataLoader` as a stream of batches that can be replayed."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data

from minibatch_mcmc.kernels.sgmcmc.lengths import FEW_ROWS
from minibatch_mcmc.model.arguments import Call
from minibatch_mcmc.model.validation import InvalidModel
from minibatch_mcmc.numerics.chunks import with_progress


class LoaderStream:
    """Each batch is made under its own seed, so `position` alone says where the stream stands."""

    def __init__(self, loader: Any, device: Any) -> None:
        self._loader, self._device = loader, device
        if isinstance(loader.dataset, data.IterableDataset):
            raise InvalidModel(
                "Nothing shows that an `IterableDataset` gives its rows in random order with equal "
                "odds, without which the gradients are biased. Use an indexed data set with "
                "`shuffle=True`, or a `numpy.memmap`."
            )
        if not hasattr(loader.dataset, "__len__"):
            raise InvalidModel(
                "The loader's data set needs a length, to weigh it against the prior."
            )
        order = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._holds_batches = type(order) is not data.BatchSampler
        if self._holds_batches and loader.batch_sampler is not None:
            raise _unequal_odds(order)
        sampler = order if self._holds_batches else order.sampler
        items = _items(sampler, len(loader.dataset))
        own = (getattr(x, "generator", None) for x in (loader, sampler))
        self._generators = {torch.default_generator, *filter(None, own)}
        if self._holds_batches:
            lengths = self._lengths_of_items(items)
            self.rows = sum(lengths)
        else:
            lengths = [order.batch_size, len(sampler) % order.batch_size]
            lengths = lengths[len(sampler) < order.batch_size :]
            self.rows = len(items)
        self._lengths, self.batch_size = set(lengths), max(lengths, default=0)
        if not (self.batch_size and len(loader)):
            raise InvalidModel("The loader is empty.")
        self.seek(0, 0)
        self.example = [x[torch.arange(FEW_ROWS) % len(x)] for x in self.next()]

    def seek(self, seed: int, done: int) -> None:
        """To `done` batches into the epoch of this seed."""
        self.position, self._batches = (seed, 0), iter(())
        while self.position < (seed, done):
            self._fetch()

    def next(self) -> list[torch.Tensor]:
        while (batch := self._fetch()) is None:
            pass
        return [x.to(self._device, non_blocking=True) for x in batch]

    def in_place_of_loader(self, call: Call) -> Call:
        """The call with a short batch as its first arguments."""
        return (*self.example, *call[0][1:]), {k: x for k, x in call[1].items() if k != "device"}

    def _fetch(self) -> list[torch.Tensor] | None:
        """None at the end of an epoch, and for a batch that is passed over."""
        seed, done = self.position
        with self._seeded(hash(self.position) % 2**32):
            self._batches = self._batches if done else iter(self._loader)
            batch, chance = next(self._batches, None), random.random()
        if batch is None:
            if not done:
                raise InvalidModel("The loader is empty.")
            self.seek(seed + 1, 0)
            return None
        self.position, batch = (seed, done + 1), _tensors(batch)
        if len(batch[0]) not in self._lengths:
            raise InvalidModel(
                f"A batch has {len(batch[0]):,} rows where {self.batch_size:,} were drawn. A data "
                "set or a `collate_fn` that drops or adds rows gives them unequal odds. Filter "
                "the data beforehand."
            )
        # A row counts 1 / (its batch's length). If it is always in a short batch, taking that batch
        # with odds in proportion to its length gives it the same mean weight as all others.
        is_passed_over = self._holds_batches and chance * self.batch_size >= len(batch[0])
        return None if is_passed_over else batch

    def _lengths_of_items(self, items: Any) -> list[int]:
        loader = self._loader
        with self._seeded(0):
            each = with_progress(items, len(items), "Counting the rows")
            return [len(_tensors(loader.collate_fn(loader.dataset[at]))[0]) for at in each]

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Augmentation may use any of the three global generators. All are put back."""
        with contextlib.ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            for generator in self._generators:
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed)
            yield


def _items(sampler: Any, count: int) -> Any:
    """Those of the data set's `count` that it draws, with equal odds. A subclass might not."""
    if type(sampler) is data.RandomSampler:
        if len(sampler.data_source) != count:
            raise InvalidModel(
                f"The loader's sampler draws from {len(sampler.data_source):,} rows, but its data "
                f"set has {count:,}. Use `shuffle=True`."
            )
        return range(count)
    if type(sampler) is not data.SubsetRandomSampler:
        raise _unequal_odds(sampler)
    indices = np.asarray(sampler.indices)
    if len(np.unique(indices % max(count, 1))) < len(indices):
        raise InvalidModel(
            "The loader's SubsetRandomSampler repeats some rows, so it does not draw them with "
            "equal odds. Give each index once."
        )
    return indices.tolist()


def _unequal_odds(sampler: Any) -> InvalidModel:
    return InvalidModel(
        f"The loader's {type(sampler).__name__} is not known to draw rows at random with equal "
        "odds, without which the gradients are biased. Use `shuffle=True`."
    )


def _tensors(batch: Any) -> list[torch.Tensor]:
    batch = [batch] if torch.is_tensor(batch) else batch
    if not (batch and isinstance(batch, list | tuple) and all(map(torch.is_tensor, batch))):
        raise InvalidModel("Each batch must be a tensor or a tuple of them: the model's arguments.")
    if not batch[0].ndim or len({x.shape[:1] for x in batch}) > 1:
        raise InvalidModel(
            "A batch's tensors must all have its rows on their first axis, but their shapes are "
            f"{[tuple(x.shape) for x in batch]}. Give the loader a `batch_size`."
        )
    return list(batch)


def opened(call: Call) -> tuple[Call, LoaderStream | None]:
    """If the first argument is a loader: its stream, and the call with a short batch in its place."""
    args, kwargs = call
    if not (args and isinstance(args[0], data.DataLoader)):
        return call, None
    stream = LoaderStream(args[0], kwargs.get("device"))
    return stream.in_place_of_loader(call), stream
