"""The flow's DiT as a graph: one step of the solver on one chunk, given what the earlier chunks left."""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional

from cosyserve.models import conv, flow, ops
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import CHUNK_FRAMES, MEL_BINS, FlowConfig
from cosyserve.models.flow import CONV_REACH, HEAD_SIZE, Dit, FlowContext, rotary_angles, rotate
from cosyserve.models.ops import Ops
from cosyserve.runner.backends import plain_ops
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.graph import ROWS, Axis, Graph, Port, Profile, Signature, Sizes
from cosyserve.runner.flow_attention import PagedFlowContext

# A row is one guidance branch of one stream. The longest prompt and segment together are 100 chunks.
PROFILE = Profile(
    {ROWS: 1, "frames": 1, "past": CHUNK_FRAMES},
    {ROWS: 8, "frames": CHUNK_FRAMES, "past": 8 * CHUNK_FRAMES},
    {ROWS: 16, "frames": CHUNK_FRAMES, "past": 120 * CHUNK_FRAMES},
)
HIDDEN = -1e30  # finite, because a fused softmax may meet a tile with nothing visible


class _GivenContext:
    """Reads the earlier chunks from the graph's inputs, and collects this one's for its outputs."""

    def __init__(self, tails: Tensor, past: tuple[Tensor, ...], bias: Tensor, heads: int) -> None:
        self.tails: list[Tensor] = []
        self.keys_values: list[Tensor] = []
        self._tails, self._past, self._bias, self._heads = tails, past, bias, heads

    def extend(self, conv: int, x: Tensor) -> Tensor:
        joined = torch.cat([self._tails[:, conv], x], 1)
        self.tails.append(joined[:, -CONV_REACH:])
        return joined

    def attend(self, block: int, qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads = qkv.reshape(qkv.shape[0], -1, 3 * self._heads, HEAD_SIZE).transpose(1, 2)
        q, k, v = heads.split(self._heads, 1)
        q, k = (torch.cat([rotate(x[:, :1].float(), cos, sin).to(x.dtype), x[:, 1:]], 1) for x in (q, k))
        self.keys_values += [k, v]
        keys, values = torch.cat([self._past[2 * block], k], 2), torch.cat([self._past[2 * block + 1], v], 2)
        weights = ((q * HEAD_SIZE**-0.5) @ keys.transpose(2, 3) + self._bias).softmax(3)
        return (weights @ values).transpose(1, 2).flatten(2)


class FlowStep(nn.Module):
    def __init__(self, dit: Dit, config: FlowConfig) -> None:
        super().__init__()
        self.dit, self._width = dit, config.width

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, modulation, cos, sin, seen, frames, tails, *past = inputs
        spans = (past[0].shape[2], seen), (x.shape[1], frames)
        hidden = torch.cat([torch.arange(length, device=x.device) >= own[:, None] for length, own in spans], 1)
        bias = (hidden.float() * HIDDEN).to(x.dtype)[:, None, None]
        context = _GivenContext(tails, tuple(past), bias, self._width // HEAD_SIZE)
        velocity = self.dit(x, modulation, (cos, sin), context, plain_ops.PlainOps(self._width))
        return velocity, torch.stack(context.tails, 1), torch.stack(context.keys_values, 1)


def flow_graph(checkpoint: Checkpoint, dtype: torch.dtype) -> Graph:
    """The modulation is an input, so one graph serves every step and every number of steps."""
    network, config = checkpoint.load_flow(torch.device("cpu"), dtype), checkpoint.config.flow
    modulation = network.modulator(torch.tensor([0.5]))[0]
    rows, frames, heads = Axis(ROWS), Axis("frames"), config.width // HEAD_SIZE
    tails = rows, 2, CONV_REACH, config.width
    inputs = (
        Port("x", dtype, (rows, frames, 4 * MEL_BINS)),
        Port("modulation", torch.float32, tuple(modulation.shape)),
        *(Port(name, torch.float32, (rows, frames, HEAD_SIZE // 2)) for name in ("cos", "sin")),
        Port("seen", torch.int64, (rows,)),  # how much of the past is each row's own
        Port("frames", torch.int64, (rows,)),  # and how much of the chunk
        Port("tails", dtype, tails),
        *(
            Port(f"{kind}_{block}", dtype, (rows, heads, Axis("past"), HEAD_SIZE))
            for block in range(config.blocks)
            for kind in ("keys", "values")
        ),
    )
    outputs = (
        Port("velocity", dtype, (rows, frames, MEL_BINS)),
        Port("next_tails", dtype, tails),
        Port("keys_values", dtype, (rows, 2 * config.blocks, heads, frames, HEAD_SIZE)),
    )

    def example(sizes: Sizes) -> list[Tensor]:
        """First, steady and short last chunks in turn."""
        random = torch.Generator().manual_seed(0)
        x, *state = (torch.randn(port.shape(sizes), generator=random).to(dtype) for port in (inputs[0], *inputs[6:]))
        kind = torch.arange(sizes[ROWS]) % 3
        seen, own = kind * sizes["past"] // 2, torch.where(kind == 2, (sizes["frames"] + 1) // 2, sizes["frames"])
        return [x, modulation, *rotary_angles(seen[:, None] + torch.arange(sizes["frames"])), seen, own, *state]

    sources = sys.modules[__name__], plain_ops, conv, flow, ops
    return Graph(
        Signature("flow", dtype, inputs, outputs, PROFILE), FlowStep(network.dit, config), example, (), sources
    )


class GatheredContext(PagedFlowContext):
    """Copies a step's state out of the pages and back in, for a graph that can't follow a page table."""

    def read(self, rows: slice) -> tuple[Tensor, ...]:
        """The graph's inputs from `seen` on."""
        batch, cache = self._batch, self._pages.keys_values
        # A table is padded with its current page. A mask can't hide a NaN that an earlier owner left there.
        scales = self._pages.scales
        (cache if scales is None else scales)[:, self.step].index_fill_(0, self._current[rows], 0)
        table, (blocks, _, heads) = batch.table[rows, : max(1, batch.table.shape[1] - 1)], cache.shape[2:5]
        tiles = 2 * blocks * heads  # a tile is one head of one page
        within = torch.arange(self.step * tiles, (self.step + 1) * tiles, device=cache.device).view(-1, 1, heads, 1)
        reads = table[:, None] * (cache.shape[1] * tiles) + within
        past = self._pages.read(reads.flatten())
        tails = self._pages.tails[:, self.step].index_select(0, self._previous[rows])
        tails = torch.where(self._has_previous[rows, None], tails, 0)
        seen = batch.chunks[rows] * CHUNK_FRAMES
        return seen, batch.frames[rows], tails, *past.view(2 * blocks, len(table), heads, -1, HEAD_SIZE)

    def write(self, rows: slice, tails: Tensor, keys_values: Tensor) -> None:
        page = functional.pad(keys_values, (0, 0, 0, CHUNK_FRAMES - keys_values.shape[3])).unflatten(1, (-1, 2))
        self._pages.write((self._current[rows], self.step), page)
        self._pages.tails[self._current[rows], self.step] = tails.to(self._pages.tails.dtype)


class BoundDit:
    """`Dit.forward` on another back end."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    def __call__(
        self, inputs: Tensor, modulation: Tensor, rotary: tuple[Tensor, Tensor], context: FlowContext, _: Ops
    ) -> Tensor:
        assert isinstance(context, GatheredContext)
        velocities, most = [], PROFILE.most[ROWS]
        for start in range(0, len(inputs), most):  # split before gathering, since the past can be gigabytes
            rows = slice(start, start + most)
            cos, sin = (angles[rows] for angles in rotary)
            velocity, *state = self._binding(inputs[rows], modulation, cos, sin, *context.read(rows))
            context.write(rows, *state)
            velocities.append(velocity)
        return torch.cat(velocities)
