"""The LM's runner: one forward call and one draw for a batch that mixes new inputs and single tokens."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cosyserve.models.config import LmConfig
from cosyserve.models.lm import Lm
from cosyserve.models.ops import Ops
from cosyserve.runner.graphs import buckets, round_up
from cosyserve.runner.kernel_set import kernels_for, table_width
from cosyserve.runner.kernels.native.layers import PANEL
from cosyserve.runner.lane import Lane, Pending
from cosyserve.runner.lm_attention import BLOCK_SIZE, LmBatch
from cosyserve.runner.lm_tap import PendingHeads, Tap, Watch
from cosyserve.runner.platforms import Platform
from cosyserve.runner.replay import ReplayedStep
from cosyserve.sampling.params import HISTORY, REDRAWN, Column

LAST_TOKEN = -1  # as an id: the token that the row's previous step sampled, which the host may not have yet
USUAL_BLOCKS = 16
MOST_BLOCKS = 128  # a longer sequence works too, at the price of a graph of its own
MOST_REPLAYED_ROWS = 4  # a recording keeps every layer's tensors, and with more rows Python's share is small


@dataclass(frozen=True)
class LmRow:
    ids: Sequence[int]
    start: int  # the position of ids[0]
    blocks: Sequence[int]
    draw: tuple[list[int], list[float]] | None  # from SamplingParams.draw; None samples nothing
    history: Sequence[int] = ()  # every token so far, where the draw's slot doesn't hold them yet
    copies: Sequence[tuple[int, int]] = ()  # blocks to copy before the step, as (from, to)
    scored: bool = False  # its token's log-probability is wanted
    watch: Watch | None = None


class PendingTokens(Pending):
    """The sampler's answer for each row; if any is scored, each one's log-probability; and the watched rows' heads."""

    def __init__(self, tokens: Tensor, logprobs: Tensor | None, heads: PendingHeads | None = None) -> None:
        self.heads = heads
        self.logprobs = None if logprobs is None else Pending(logprobs)  # first, so that they are never later
        super().__init__(tokens)


def block_bytes(config: LmConfig, dtype: torch.dtype) -> int:
    return config.layers * BLOCK_SIZE * 2 * config.kv_heads * config.head_size * dtype.itemsize


class LmRunner:
    def __init__(self, lm: Lm, platform: Platform, slots: int, blocks: int, step_tokens: int) -> None:
        self.lm, self._platform, self._kernels = lm, platform, kernels_for(platform)
        self._slots, self._blocks = slots, blocks  # one more of each is scratch, for padding
        config = lm.config
        shape = config.layers, (blocks + 1) * BLOCK_SIZE, 2, config.kv_heads, config.head_size
        self.cache = torch.empty(shape, dtype=platform.dtype, device=platform.device)
        self._history = torch.zeros(slots + 1, HISTORY, dtype=torch.int64, device=platform.device)
        self._buckets = buckets(step_tokens)
        self._replayed: dict[int, ReplayedStep] = {}
        self._tapped = False  # whether the step under way leaves each layer's qkv behind
        self._lane = Lane(platform, urgent=True)  # its kernels are short, and every chunk waits for 25 steps
        self.stepper = self._kernels.stepper("LM", self._step, platform)

    def submit(self, rows: Sequence[LmRow]) -> PendingTokens:
        """Starts a step. Its result may go on past the rows."""
        with self._lane.active():
            (tokens, logits, *qkv), logprobs = self.run(rows), None
            if any(row.scored for row in rows):
                chosen = tokens[: len(rows), None].long().clamp(min=0) % REDRAWN
                logprobs = logits[: len(rows)].float().log_softmax(1).gather(1, chosen)[:, 0]
            return PendingTokens(tokens, logprobs, self._fetch_heads(rows, qkv))

    def run(self, rows: Sequence[LmRow]) -> tuple[Tensor, ...]:
        """Tokens, logits and, if a row is watched, each layer's qkv. All are valid until the next step."""
        for row in rows:
            for source, target in row.copies:
                self._block(target).copy_(self._block(source))
            if row.draw and row.history:
                self._restore_history(row.draw[0][Column.SLOT], row.history)
        size, self._tapped = sum(len(row.ids) for row in rows), any(row.watch for row in rows)
        if replayed := size == len(rows) and self._replayed_step(rows):
            with self.stepper.around():
                logits, tokens, *qkv = replayed(rows)
        else:
            # torch's attention pads every row to the longest, which a bucket would make far too long.
            bucketed = self._platform.triton or size == len(rows)
            logits, tokens, *qkv = self.stepper(*self._inputs(rows, size, bucketed), bucketed=bucketed)
        return (tokens, logits, *qkv) if self._tapped else (tokens, logits)

    def warm_up(self) -> None:
        """Captures a graph for every bucket, on made-up inputs. No request may hold a block yet."""
        random, triton = np.random.RandomState(0), self._platform.triton
        with self._lane.active():
            for size in reversed(self._buckets):
                if triton or size <= round_up(self._slots, self._buckets):
                    count = min(size, self._slots, self._blocks)
                    ids = random.randint(
                        self.lm.config.logits, size=(count, min(size // count, BLOCK_SIZE) if triton else 1)
                    )
                    rows = [LmRow(own, 0, [block], None) for block, own in enumerate(ids.tolist())]
                    self.stepper(*self._inputs(rows, size))
            self._platform.wait()

    def _fetch_heads(self, rows: Sequence[LmRow], qkv: Sequence[Tensor]) -> PendingHeads | None:
        if not qkv:
            return None
        heads = PendingHeads(self.lm.config, self.cache, qkv, self._kernels.turns_qkv)
        for index, (row, end) in enumerate(zip(rows, itertools.accumulate(len(row.ids) for row in rows), strict=True)):
            if row.watch:
                heads.fetch(index, row.watch, end - 1, row.blocks)
        return heads

    def _replayed_step(self, rows: Sequence[LmRow]) -> ReplayedStep | None:
        if not self._platform.native or len(rows) > MOST_REPLAYED_ROWS or self.lm.config.hidden % PANEL:
            return None  # at such a width SwiGLU is torch's, which a recording would leave out
        if not all(row.draw and row.ids[0] != LAST_TOKEN and len(row.blocks) <= MOST_BLOCKS for row in rows):
            return None
        if len(rows) not in self._replayed:
            step = partial(self._forward, True, self._kernels.ops)
            self._replayed[len(rows)] = ReplayedStep(self._platform.native, step, len(rows), MOST_BLOCKS)
        return self._replayed[len(rows)]

    def _block(self, number: int) -> Tensor:
        return self.cache.narrow(1, number * BLOCK_SIZE, BLOCK_SIZE)

    def _restore_history(self, slot: int, tokens: Sequence[int]) -> None:
        ring = torch.zeros(HISTORY, dtype=torch.int64, pin_memory=self._platform.is_gpu)
        recent = np.arange(max(0, len(tokens) - HISTORY), len(tokens))
        ring.numpy()[recent % HISTORY] = tokens[recent[0] :]
        self._history[slot].copy_(ring, non_blocking=self._platform.is_gpu)

    def _inputs(self, rows: Sequence[LmRow], size: int, bucketed: bool = True) -> list[Tensor]:
        platform, height = self._platform, len(rows)
        longest = 1 if platform.triton else max((len(row.ids) for row in rows), default=1)
        if platform.static and bucketed:
            size = round_up(size, self._buckets)
            height = min(size, self._slots)
        width = table_width(max((len(row.blocks) for row in rows), default=1), USUAL_BLOCKS, MOST_BLOCKS, platform)
        table = np.full((height + 1, width), self._blocks, np.int32)
        unused = [self._slots, 0, 1, 1, 0, 1, 0, 0], [0.0, 1.0]  # an argmax into the scratch slot
        draws = [row.draw or unused for row in rows] + [unused] * (height - len(rows))
        tokens: list[tuple[int, int, int, int]] = []
        spans = []
        for index, row in enumerate(rows):
            table[index, : len(row.blocks)] = row.blocks
            spans.append((len(tokens), len(tokens) + len(row.ids) - 1))
            tokens += [(token, row.start + offset, index, offset) for offset, token in enumerate(row.ids)]
        tokens += [(0, 0, height, 0)] * (size - len(tokens))
        first, last = np.array(spans + [(size - 1, size - 1)] * (height - len(rows))).T[:, :, None]
        queries = last if platform.triton else np.minimum(first + np.arange(longest), last)
        integers, floats = zip(*draws, strict=True)
        arrays = np.array(tokens).T, queries, table, np.array(integers), np.array(floats, np.float32)
        return [torch.from_numpy(np.ascontiguousarray(array)) for array in arrays]

    def _step(
        self, ops: Ops, tokens: Tensor, queries: Tensor, table: Tensor, integers: Tensor, floats: Tensor
    ) -> tuple[Tensor, ...]:
        ids, positions, rows, offsets = tokens
        previous = self._history[integers[:, Column.SLOT], (integers[:, Column.POSITION] - 1) % HISTORY]
        ids = torch.where(ids == LAST_TOKEN, previous[rows.clamp(max=len(previous) - 1)], ids)
        batch = LmBatch(positions, rows, offsets, queries, table)
        tapped = self._tapped or self._platform.static  # a graph must serve any later step
        return self._forward(tapped, ops, ids, batch, integers, floats, queries[:, -1])

    def _forward(
        self,
        tapped: bool,
        ops: Ops,
        ids: Tensor,
        batch: LmBatch,
        integers: Tensor,
        floats: Tensor,
        wanted: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        attend = self._kernels.lm_attention(self.lm.config, self.cache, batch)
        tap = Tap(attend)
        with np.errstate(all="ignore"):  # for NumPy's kernels: it is the sampler that reports a NaN
            logits = self.lm(ids, batch.positions, tap if tapped else attend, ops, wanted)
        return logits, self._kernels.sample(logits, self._history, integers, floats), *tap.qkv
