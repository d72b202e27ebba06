"""A model of PyTorch's CUDA caching allocator with its default settings, for one stream.

It asks the driver for segments, serves each request from the smallest free block that is large enough, and splits and
merges blocks within a segment. The sizes are those of c10/core/AllocatorConfig.h in PyTorch's own headers.
"""

from bisect import bisect_left, insort
from dataclasses import dataclass

from envcheck.model.sizes import MIB

_ROUNDING = 512
_LARGEST_SMALL_REQUEST = MIB
_SMALL_SEGMENT = 2 * MIB
_MEDIUM_SEGMENT = 20 * MIB
_SMALLEST_LARGE_REQUEST = 10 * MIB  # from here on, a request gets a segment of its own size
_LARGE_ROUNDING = 2 * MIB


@dataclass(eq=False, slots=True)
class Block:
    """A part of a segment."""

    address: int
    size: int
    is_small: bool  # small and large requests never share a segment
    is_used: bool = False
    before: "Block | None" = None
    after: "Block | None" = None


class CachingAllocator:
    """It gives unused segments back before it passes `limit`. If it must, it passes it, where PyTorch would fail."""

    def __init__(self, limit: int | None = None) -> None:
        self.allocated = 0
        self.reserved = 0
        self.peak_allocated = 0
        self.peak_reserved = 0
        self._limit = limit
        self._next_address = 0
        self._free_blocks: dict[bool, list[Block]] = {True: [], False: []}  # by `is_small`, each in `_order`

    def allocate(self, size: int) -> Block:
        """Take the smallest free block that is large enough, or else a new segment. The block may exceed `size`."""
        size = _round_up(size, _ROUNDING)
        is_small = size <= _LARGEST_SMALL_REQUEST
        pool = self._free_blocks[is_small]
        position = bisect_left(pool, (size, 0), key=_order)
        block = pool.pop(position) if position < len(pool) else self._reserve_segment(size, is_small)
        self._split(block, size)
        block.is_used = True
        self.allocated += block.size
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        return block

    def free(self, block: Block) -> None:
        """Put a block back in its pool, merged with its free neighbours. The memory stays reserved."""
        self.allocated -= block.size
        block.is_used = False
        pool = self._free_blocks[block.is_small]
        if block.after and not block.after.is_used:
            _remove(pool, block.after)
            _merge(block, block.after)
        if block.before and not block.before.is_used:
            _remove(pool, block.before)
            block = _merge(block.before, block)
        insort(pool, block, key=_order)

    def empty_cache(self) -> None:
        """Give back every segment that is wholly free."""
        for pool in self._free_blocks.values():
            parts = [block for block in pool if block.before or block.after]
            self.reserved -= sum(block.size for block in pool) - sum(block.size for block in parts)
            pool[:] = parts

    def _reserve_segment(self, request: int, is_small: bool) -> Block:
        size = _choose_segment_size(request)
        if self._limit is not None and self.reserved + size > self._limit:
            self.empty_cache()
        block = Block(self._next_address, size, is_small)
        self._next_address += size
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return block

    def _split(self, block: Block, size: int) -> None:
        """Cut a block down to `size`, unless the rest would be too small for its pool."""
        left_over = block.size - size
        if left_over <= (0 if block.is_small else _LARGEST_SMALL_REQUEST):
            return
        rest = Block(block.address + size, left_over, block.is_small, before=block, after=block.after)
        if block.after:
            block.after.before = rest
        block.after = rest
        block.size = size
        insort(self._free_blocks[block.is_small], rest, key=_order)


def _choose_segment_size(request: int) -> int:
    if request <= _LARGEST_SMALL_REQUEST:
        return _SMALL_SEGMENT
    if request < _SMALLEST_LARGE_REQUEST:
        return _MEDIUM_SEGMENT
    return _round_up(request, _LARGE_ROUNDING)


def _merge(first: Block, second: Block) -> Block:
    first.size += second.size
    first.after = second.after
    if second.after:
        second.after.before = first
    return first


def _remove(pool: list[Block], block: Block) -> None:
    del pool[bisect_left(pool, _order(block), key=_order)]


def _order(block: Block) -> tuple[int, int]:
    return block.size, block.address


def _round_up(size: int, unit: int) -> int:
    return (size + unit - 1) // unit * unit
