"""A bridge between two branches of a transformer in two launches, each a matrix product.

A norm needs its whole row, and a product's tile has only part of one. But a norm only moves and scales its row, so it
can be done after the next product. The first kernel leaves gain·x, and each tile's sums of x and x². The second
multiplies, adds up those sums, and then corrects its result.
"""

import triton
import triton.language as tl


@triton.jit
def _product(
    a_at: tl.tensor,
    weight_at: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    partner: tl.constexpr,
    depth: tl.constexpr,
    step: tl.constexpr,
    split: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """a[row] times weight[column]ᵀ; and, with a `partner`, times the weight that many rows further on.

    A small tile has too little work for its warps, so `split` shares each stretch of the depth among them.
    """
    if split == 1:
        across, down = tl.arange(0, step)[None, :], tl.arange(0, step)[:, None]
        a_at, weight_at = a_at + row[:, None] * depth + across, weight_at + column[None, :] * depth + down
        total = tl.zeros((row.shape[0], column.shape[0]), tl.float32)
    else:
        part = tl.arange(0, split)[:, None, None] * step
        across, down = part + tl.arange(0, step)[None, None, :], part + tl.arange(0, step)[None, :, None]
        a_at += row[None, :, None] * depth + across
        weight_at += column[None, None, :] * depth + down
        total = tl.zeros((split, row.shape[0], column.shape[0]), tl.float32)
    other = total
    for start in range(0, depth, step * split):
        left = depth - start if depth % (step * split) else step * split
        a = tl.load(a_at + start, across < left, other=0.0)
        total = tl.dot(a, tl.load(weight_at + start, down < left, other=0.0), total, input_precision="ieee")
        if partner:
            weight = tl.load(weight_at + partner * depth + start, down < left, other=0.0)
            other = tl.dot(a, weight, other, input_precision="ieee")
    if split > 1:
        total, other = tl.sum(total, 0), tl.sum(other, 0)
    return total, other


@triton.jit(do_not_specialize=["rows"])
def close_branch_kernel(
    inputs_at: tl.tensor,
    weight_at: tl.tensor,
    bias_at: tl.tensor,
    gate_at: tl.tensor,
    gain_at: tl.tensor,
    x_at: tl.tensor,
    sum_at: tl.tensor,
    scaled_at: tl.tensor,
    moments_at: tl.tensor,
    rows: int,
    width: tl.constexpr,
    depth: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
    step: tl.constexpr,
    split: tl.constexpr,
) -> None:
    """sum = x + gate·(inputs·weightᵀ + bias); scaled = gain·sum; moments [rows, 2, tiles]."""
    row, column = tl.program_id(1) * height + tl.arange(0, height), tl.program_id(0) * breadth + tl.arange(0, breadth)
    own = column % width  # past an edge, a tile computes its first rows or columns again, and stores nothing
    at, inside = row[:, None] * width + column[None, :], (row < rows)[:, None] & (column < width)[None, :]
    delta, _ = _product(inputs_at, weight_at, row % rows, own, 0, depth, step, split)
    if bias_at is not None:
        delta += tl.load(bias_at + own).to(tl.float32)[None, :]
    if gate_at is not None:
        delta *= tl.load(gate_at + own)[None, :]
    x = tl.where(inside, tl.load(x_at + at, inside, other=0.0) + delta, 0.0)
    tl.store(sum_at + at, x, inside)
    tl.store(scaled_at + at, x * tl.load(gain_at + own).to(tl.float32)[None, :], inside)
    tiles: tl.constexpr = (width + breadth - 1) // breadth
    moments_at += row * 2 * tiles + tl.program_id(0)
    tl.store(moments_at, tl.sum(x, 1), row < rows)
    tl.store(moments_at + tiles, tl.sum(x * x, 1), row < rows)


@triton.jit(do_not_specialize=["rows"])
def open_branch_kernel(
    scaled_at: tl.tensor,
    weight_at: tl.tensor,
    bias_at: tl.tensor,
    gains_at: tl.tensor,
    moments_at: tl.tensor,
    out_at: tl.tensor,
    rows: int,
    eps: tl.constexpr,
    activation: tl.constexpr,
    tiles: tl.constexpr,
    tiles_block: tl.constexpr,
    width: tl.constexpr,
    depth: tl.constexpr,
    height: tl.constexpr,
    breadth: tl.constexpr,
    step: tl.constexpr,
    split: tl.constexpr,
) -> None:
    """activation(norm·weightᵀ + bias). A layer norm comes with `gains`, which is gain·weightᵀ; an RMS norm doesn't."""
    row, column = tl.program_id(1) * height + tl.arange(0, height), tl.program_id(0) * breadth + tl.arange(0, breadth)
    own, tile = column % width, tl.arange(0, tiles_block)[None, :]
    moments_at += (row % rows)[:, None] * 2 * tiles + tile
    variance = tl.sum(tl.load(moments_at + tiles, tile < tiles, other=0.0), 1) / depth
    if gains_at is not None:
        mean = tl.sum(tl.load(moments_at, tile < tiles, other=0.0), 1) / depth
        variance = tl.maximum(variance - mean * mean, 0.0)
    partner: tl.constexpr = width if activation == "swiglu" else 0
    out, up = _product(scaled_at, weight_at, row % rows, own, partner, depth, step, split)
    if gains_at is not None:
        out -= mean[:, None] * tl.load(gains_at + own)[None, :]
    scale = tl.rsqrt(variance + eps)[:, None]
    out *= scale
    if bias_at is not None:
        out += tl.load(bias_at + own).to(tl.float32)[None, :]
    if activation == "swiglu":
        out *= tl.sigmoid(out) * up * scale
    if activation == "gelu":  # the tanh form, since (1 + tanh z) / 2 is the sigmoid of 2z
        out *= tl.sigmoid(out * (1.5957691216057308 + 0.07135481627260025 * out * out))
    tl.store(out_at + row[:, None] * width + column[None, :], out, (row < rows)[:, None] & (column < width)[None, :])
