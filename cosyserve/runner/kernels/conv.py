"""Convolutions as matrix products, with what follows them in the same launch. A tile's columns may span rows."""

import triton
import triton.language as tl

from cosyserve.runner.kernels.ops import snake


@triton.jit
def _convolved(
    joined_at: tl.tensor,
    weight_at: tl.tensor,
    bias_at: tl.tensor,
    first: tl.tensor,
    channel: tl.tensor,
    width: tl.constexpr,
    depth: tl.constexpr,
    taps: int,
    dilation: int,
    step: tl.constexpr,
) -> tl.tensor:
    """[columns, channels], where each column reads `joined` [·, width] from its `first` on.

    The weight is [channels, taps, depth], and `step` divides `depth`.
    """
    joined_at += first[:, None] * width + tl.arange(0, step)[None, :]
    weight_at += channel[None, :] * (taps * depth) + tl.arange(0, step)[:, None]
    total = tl.zeros((first.shape[0], channel.shape[0]), tl.float32)
    for turn in range(taps * depth // step):
        tap, within = turn // (depth // step), turn % (depth // step) * step
        total = tl.dot(tl.load(joined_at + tap * (dilation * width) + within), tl.load(weight_at + turn * step), total)
    return total + tl.load(bias_at + channel).to(tl.float32)[None, :]


@triton.jit(do_not_specialize=["rows", "length"])
def conv_mish_kernel(
    joined_at: tl.tensor,
    weight_at: tl.tensor,
    bias_at: tl.tensor,
    out_at: tl.tensor,
    rows: int,
    length: int,
    width: tl.constexpr,
    depth: tl.constexpr,
    taps: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """In groups of `depth` channels, which `breadth` divides."""
    column, channel = (
        tl.program_id(1) * height + tl.arange(0, height),
        tl.program_id(0) * breadth + tl.arange(0, breadth),
    )
    own = column % (rows * length)
    joined_at += tl.program_id(0) * breadth // depth * depth
    x = _convolved(
        joined_at, weight_at, bias_at, own + own // length * (taps - 1), channel, width, depth, taps, 1, step
    )
    grown = tl.exp(tl.where(x > 20, 20.0, x))
    grown *= grown + 2  # tanh(softplus(x)) is this over itself plus 2
    tl.store(out_at + column[:, None] * width + channel[None, :], x * grown / (grown + 2), (column == own)[:, None])


@triton.jit(do_not_specialize=["rows", "length", "reach", "taps", "dilation"])
def conv_extend_kernel(
    joined_at: tl.tensor,
    weight_at: tl.tensor,
    bias_at: tl.tensor,
    x_at: tl.tensor,
    history_at: tl.tensor,
    advance_at: tl.tensor,
    alpha_at: tl.tensor,
    sum_at: tl.tensor,
    next_joined_at: tl.tensor,
    next_history_at: tl.tensor,
    history_stride: int,
    rows: int,
    length: int,
    reach: int,
    width: tl.constexpr,
    taps: int,
    dilation: int,
    height: tl.constexpr,
    breadth: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """The first `rows` programs each put one row's history in place, and the others compute what follows it."""
    program, channel = tl.program_id(0), tl.program_id(1) * breadth + tl.arange(0, breadth)
    if program < rows:
        moved = tl.load(advance_at + program).to(tl.int32)
        for start in range(0, reach, 16):
            held = start + tl.arange(0, 16)[:, None]
            at = held * width + channel[None, :]
            old = tl.load(history_at + program * history_stride + at, held < reach)
            tl.store(next_joined_at + program * (reach + length) * width + at, old, held < reach)
            tl.store(next_history_at + (program * reach - moved) * width + at, old, (held >= moved) & (held < reach))
    else:
        column = (program - rows) * height + tl.arange(0, height)
        own = column % (rows * length)
        row, inside = own // length, column == own
        first = own + row * ((taps - 1) * dilation)
        x = _convolved(joined_at, weight_at, bias_at, first, channel, width, width, taps, dilation, step)
        if x_at is not None:
            x += tl.load(x_at + own[:, None] * width + channel[None, :])
            tl.store(sum_at + own[:, None] * width + channel[None, :], x, inside[:, None])
        x = snake(x, tl.load(alpha_at + channel)[None, :])
        tl.store(next_joined_at + (own + (row + 1) * reach)[:, None] * width + channel[None, :], x, inside[:, None])
        kept = own % length + reach - tl.load(advance_at + row).to(tl.int32)
        inside &= (kept >= 0) & (kept < reach)
        tl.store(next_history_at + (row * reach + kept)[:, None] * width + channel[None, :], x, inside[:, None])
