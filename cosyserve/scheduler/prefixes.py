"""Copies of the LM's cache for the inputs that many segments begin with, so that each is computed once."""

from cosyserve.scheduler.pool import Pool

Prefix = tuple[int, ...]  # the input's ids
Copies = list[tuple[int, int]]  # blocks, as (from, to)

SHARE_OF_BLOCKS = 0.25


class KeptPrefixes:
    """A prefix is usually under two blocks, so it is copied rather than shared.

    Steps run in order, so a prefix may be evicted while a step that reads it is in flight.
    """

    def __init__(self, pool: Pool, block_size: int) -> None:
        self._pool, self._block_size, self._most = pool, block_size, int(SHARE_OF_BLOCKS * pool.size)
        self._kept: dict[Prefix, list[int]] = {}  # least recently used first
        self._saving: dict[Prefix, list[int]] = {}
        self.blocks = 0  # of the kept ones

    def restore(self, prefix: Prefix, blocks: list[int]) -> Copies:
        """What puts the prefix at the start of these blocks; nothing if it isn't kept."""
        if prefix not in self._kept:
            return []
        self._kept[prefix] = kept = self._kept.pop(prefix)
        return list(zip(kept, blocks, strict=False))

    def save(self, prefix: Prefix, blocks: list[int]) -> Copies:
        """What saves the prefix from these blocks into free ones. Unless that is nothing, `settle` must follow."""
        count = -(-len(prefix) // self._block_size)
        if prefix in self._kept or prefix in self._saving or count > min(self._most, self._pool.free):
            return []
        self._saving[prefix] = self._pool.take(count)
        return list(zip(blocks, self._saving[prefix], strict=False))

    def settle(self, prefix: Prefix, sound: bool) -> None:
        """The step that saved it is back. It is sound if that step, which read all of it, gave a valid token."""
        blocks = self._saving.pop(prefix)
        if not sound:
            self._pool.give(blocks)
            return
        self._kept[prefix] = blocks
        self.blocks += len(blocks)
        while self.blocks > self._most:
            self._evict()

    def make_room(self, blocks: int) -> None:
        """Evicts until so many blocks are free, or none is kept."""
        while self._kept and self._pool.free < blocks:
            self._evict()

    def _evict(self) -> None:
        blocks = self._kept.pop(next(iter(self._kept)))
        self.blocks -= len(blocks)
        self._pool.give(blocks)
