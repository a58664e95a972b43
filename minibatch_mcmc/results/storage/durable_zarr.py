"""Zarr's store of local files, with writes that survive a power cut."""

import asyncio

from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore

from minibatch_mcmc.results.storage.files import write_durably


class DurableStore(LocalStore):
    """Flushing afterwards would be too late: a chunk that is replaced holds earlier draws too."""

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(write_durably, self.root / key, value.to_bytes())

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not await self.exists(key):
            await self.set(key, value)
