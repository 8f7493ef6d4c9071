"""On every instruction set, each kernel is close to its torch twin, and gives the same bits as on this CPU."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from cosyserve.models.config import FlowConfig, LmConfig
from cosyserve.models.conv import Conv
from cosyserve.models.flow import rotary_angles
from cosyserve.models.ops import Branch
from cosyserve.runner.flow_attention import FlowBatch
from cosyserve.runner.flow_pages import FlowPages
from cosyserve.runner.kernel_set import kernels_for
from cosyserve.runner.kernels.native.check import computes_correctly
from cosyserve.runner.kernels.native.layers import Bits, NativeConv, NativeLinear
from cosyserve.runner.lm_attention import LmBatch
from tests.runner.native.emulation import SETS, library_for
from tests.sampler_checks import SamplerChecks, assert_gives_the_torch_versions_tokens
from tests.support import CPU, error

TOLERANCES = {Bits.W8_X8: 1.6e-2, Bits.W8_X16: 7e-3, Bits.W16_X16: 6e-4}
TWIN = replace(CPU, static=True)  # torch alone, with no NumPy


@pytest.fixture(scope="module", params=SETS)
def library(request, native, tmp_path_factory):
    with library_for(request.param, tmp_path_factory.mktemp("kernels")) as library:
        yield library


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        yield


@pytest.fixture
def agree(library, native):
    """`function(kernels, packed)` returns tensors; `packed` makes a layer into one for those kernels."""

    def check(function, tolerance=1e-5, bits=Bits.W8_X8, winograd=False):
        def on(library):
            def packed(layer):
                if isinstance(layer, Conv):
                    return NativeConv(layer, library, winograd)
                return NativeLinear(layer.weight.data, layer.bias, bits, library)

            return function(kernels_for(replace(CPU, native=library)), packed)

        twins = function(kernels_for(TWIN), lambda layer: layer)
        for ours, here, twin in zip(on(library), on(native.native), twins, strict=True):
            assert error(ours, twin) < tolerance
            assert torch.equal(ours, here)

    return check


@pytest.mark.parametrize("bits", Bits, ids=lambda bits: bits.name)
@pytest.mark.parametrize(
    ("rows", "width", "columns"), [(1, 896, 64), (2, 64, 48), (3, 320, 80), (4, 100, 25), (107, 192, 96)]
)
def test_a_product_of_any_size(agree, bits, rows, width, columns):
    linear, x = nn.Linear(width, columns, bias=rows != 2), torch.randn(rows, width)
    agree(lambda _, packed: [packed(linear)(x)], 1.3 * TOLERANCES[bits], bits)


@pytest.mark.parametrize(("width", "hidden"), [(192, 80), (72, 40)])
def test_the_lm_s_bridges(agree, width, hidden):
    down, gate_up = nn.Linear(hidden, width, bias=False), nn.Linear(width, 2 * hidden, bias=False)
    x, inputs, gain = torch.randn(7, width) + 1, torch.randn(7, hidden), torch.randn(width)

    def bridges(kernels, packed):
        ops, branch = kernels.ops, Branch(inputs, packed(down))
        return *ops.rms_bridge(x, branch, gain, 0.1, packed(gate_up), True), ops.rms_bridge(
            x, None, gain, 0, packed(gate_up)
        )[1]

    agree(bridges, 1e-3, Bits.W16_X16)
    agree(lambda kernels, _: kernels.ops.add_rms_norm(x, x.flip(0), gain, 0.1))


@pytest.mark.parametrize("width", [128, 72])
@pytest.mark.parametrize("gelu", [False, True])
def test_the_flow_s_bridge(agree, width, gelu):
    down, up = nn.Linear(64, width), nn.Linear(width, 80)
    x, inputs, modulation = torch.randn(2, 9, width) + 30, torch.randn(2, 9, 64), 3 * torch.randn(3, width)

    def bridges(kernels, packed):
        total, out = kernels.ops.layer_bridge(x, Branch(inputs, packed(down)), modulation, packed(up), gelu)
        return total - x, out, kernels.ops.layer_bridge(x, Branch(x.flip(1)), modulation, packed(up), gelu)[1]

    agree(bridges, 1e-3, Bits.W16_X16)


@pytest.mark.parametrize("bits", Bits, ids=lambda bits: bits.name)
def test_no_input_overflows_the_sums(library, bits):
    """Each row is its column's weights, so every product has one sign. The patterns are what the rotation leaves."""
    hadamard = torch.ones(1, 1)
    for _ in range(6):
        hadamard = torch.kron(hadamard, torch.tensor([[1.0, 1], [1, -1]]))
    flat, pair, spike, half = torch.ones(64), torch.eye(64)[:2].sum(0), torch.eye(64)[5], torch.arange(64) % 4 < 2
    rows = torch.stack([flat, pair, spike, half.float(), torch.eye(64)[:8].sum(0), *torch.randn(27, 64).sign()])
    rows = torch.cat([rows, -rows, 10 * torch.eye(64), 10 * hadamard]) @ hadamard  # the last two even out the balance
    signs = NativeLinear(rows, None, bits, library).balance.sign()
    layer = NativeLinear(rows * signs, None, bits, library)
    x = rows[:64] / layer.balance
    expected = x @ (rows * signs).T
    assert ((layer(x) - expected).abs() < 0.05 * x.norm(dim=1, keepdim=True) * rows.norm(dim=1)).all()


@pytest.mark.parametrize("bits", Bits, ids=lambda bits: bits.name)
def test_a_row_is_the_same_in_any_batch_and_a_nan_spoils_only_its_own(library, bits):
    layer, x = NativeLinear(torch.randn(40, 130), None, bits, library), torch.randn(123, 130)
    x[3, 129], x[4, 0], x[5, 70], x[6], x[7] = torch.nan, torch.inf, 1e30, 0, 1e-30 * x[7]
    out = layer(x)
    assert not out[3:6].isfinite().any()
    assert not out[6].any() and out[7].abs().max() < 1e-20
    assert torch.equal(out[6:], layer(x[6:])) and torch.equal(out[-2:], layer(x[-2:]))
    assert torch.equal(out[:1], layer(x[:1]))


def test_a_row_whose_squares_overflow_is_not_normed_into_a_plausible_one(library):
    ops, x = kernels_for(replace(CPU, native=library)).ops, 1e20 * torch.randn(1, 64)
    layer = NativeLinear(torch.randn(16, 64), torch.ones(16), Bits.W8_X8, library)
    assert ops.rms_bridge(x, None, torch.ones(64), 1e-6, layer)[1].isnan().all()
    assert ops.layer_bridge(x, Branch(x), torch.ones(3, 64), layer)[1].isnan().all()


def test_a_loud_channel_with_small_weights_costs_little(library):
    """As in trained transformers, and against 8-bit inputs with one scale for each row."""
    weight, x = torch.randn(64, 1024), torch.randn(8, 1024)
    weight[:, 7], x[:, 7] = weight[:, 7] / 100, 200
    by_row = (x * 127 / 200).round() * 200 / 127
    ours = NativeLinear(weight, None, Bits.W8_X8, library)(x)
    assert error(ours, x @ weight.T) < error(by_row @ weight.T, x @ weight.T) / 10


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_weight_that_is_not_finite_is_not_rounded_into_a_number(library, bad):
    weight = torch.randn(16, 64)
    weight[3, 9] = bad
    layer = NativeLinear(weight, None, Bits.W8_X8, library)
    assert not layer(torch.randn(2, 64))[:, 3].isfinite().any()
    assert not layer.balance.isfinite().all(), "which is what an update checks"


@pytest.mark.parametrize(
    ("shape", "options", "times"),
    [
        ((192, 192, 31), {"groups": 16}, 40),
        ((128, 128, 3), {"groups": 2}, 9),
        ((18, 80, 6), {"stride": 3}, 320),
        ((16, 18, 7), {"dilation": 5}, 134),
        ((18, 48, 1), {}, 1),
    ],
)
def test_convolutions(agree, shape, options, times):
    conv, x = Conv(*shape, **options), 10 * torch.randn(2, times, shape[0])
    agree(lambda kernels, packed: [packed(conv)(x), kernels.ops.conv_mish(packed(conv), 5 * x)])


@pytest.mark.parametrize(
    ("shape", "options", "times"),
    [
        ((80, 72, 11), {"dilation": 3}, 302),
        ((18, 16, 16), {}, 101),
        ((16, 18, 7), {"dilation": 5}, 2),
        ((16, 16, 9), {}, 4),
        ((16, 16, 17), {}, 101),
        ((18, 16, 10), {"stride": 5}, 20),
        ((32, 32, 7), {"groups": 2}, 9),
    ],
)
def test_winograd_s_method_and_the_shapes_that_it_leaves_alone(agree, shape, options, times):
    conv = Conv(*shape, **options)
    joined = 10 * torch.randn(2, conv.reach + 1 + (times - 1) * conv.stride[0], shape[0])
    x, history, alpha = torch.randn(2, times, shape[1]), torch.randn(2, 6, shape[1]), torch.rand(shape[1]) + 0.1
    rest = x, history, torch.tensor([1, times]), alpha
    agree(lambda kernels, packed: kernels.ops.conv_extend(packed(conv), joined, *rest), winograd=True)


@pytest.mark.parametrize("width", [32, 18])
def test_extend(agree, width):
    history, x = torch.randn(4, 30, width)[:, 10:20], 20 * torch.randn(4, 107, width)
    advance, alpha, conv = torch.tensor([0, 3, 40, 107]), torch.randn(width).abs() + 0.1, Conv(width, width, 3)
    joined = torch.randn(4, 109, width)
    agree(lambda kernels, _: kernels.ops.extend(history, x, advance), 1e-12)
    agree(lambda kernels, _: kernels.ops.extend(history, x, advance, alpha), 1e-6)
    agree(lambda kernels, packed: kernels.ops.conv_extend(packed(conv), joined, x, history, advance, alpha))
    agree(lambda kernels, packed: kernels.ops.conv_extend(packed(conv), joined, None, history, advance, alpha)[1:])


@pytest.mark.parametrize("config", [LmConfig(layers=2), LmConfig(72, 2, 3, 3)], ids=["real", "odd"])
def test_lm_attention_over_scattered_blocks_with_nan_past_the_ends(agree, config):
    table = torch.tensor([[6, 2, 4, 0, 7], [3, 1, 8, 8, 8], [8] * 5], dtype=torch.int32)
    indices = [140, 30, 31, 32, 33], [0, 1, 1, 1, 1], [0, 0, 1, 2, 3], [[0] * 4, [1, 2, 3, 4]]
    batch = LmBatch(*map(torch.tensor, indices), table)
    start = torch.randn(2, 9 * 32, 2, config.kv_heads, config.head_size)
    start[:, 7 * 32 + 12 : 8 * 32] = start[:, 32:64] = start[:, 8 * 32 :] = torch.nan
    qkv = 3 * torch.randn(5, (config.heads + 2 * config.kv_heads) * config.head_size)
    angles = torch.randn(5, config.head_size // 2)

    def attend(kernels, _):
        cache = start.clone()
        out = kernels.lm_attention(config, cache, batch)(1, qkv.clone(), angles.cos(), angles.sin())
        return out, cache.nan_to_num(3)

    agree(attend)


@pytest.mark.parametrize("int8", [False, True], ids=["int16", "int8"])
def test_flow_attention_over_shared_and_own_pages_that_held_nan(agree, int8):
    """Two streams share their first page. One goes on for six chunks, and both end on short ones."""
    config, tables = FlowConfig(width=128, blocks=2, steps=2, guidance=0), [[4, 0, 6, 2, 5, 1], [4, 3]]
    steps = [[(0, 0, 50)], [(0, 1, 50), (1, 1, 22)], *([(0, chunk, 50)] for chunk in (2, 3, 4)), [(0, 5, 2)]]
    given = [torch.randn(len(rows), rows[0][2], 4 * 128) for rows in steps]

    def attend(kernels, _):
        dtype = torch.float32 if kernels.ops.__class__ is kernels_for(TWIN).ops.__class__ else torch.int16
        pages, outputs = FlowPages(config, 7, dtype, CPU.device, int8), []
        for tensor in pages.tensors:
            tensor.fill_(torch.nan if tensor.is_floating_point() else 99)
        for rows, inputs in zip(steps, copy.deepcopy(given), strict=True):
            streams, chunks, frames = torch.tensor(rows).T
            table = torch.tensor([tables[stream][: int(chunks[0]) + 1] for stream in streams])
            context = kernels.flow_context(pages, FlowBatch(table, chunks, frames))
            context.move_to(1)
            rotary = rotary_angles(50 * chunks[:, None] + torch.arange(inputs.shape[1]))
            out = context.attend(1, inputs[..., :384].contiguous(), *rotary)
            outputs += [own[:count] for own, count in zip(out, frames, strict=True)]
            outputs.append(context.extend(1, inputs[..., 384:]))
        return outputs

    agree(attend, 1.5e-2 if int8 else 4e-3)


@pytest.mark.parametrize("case", ["largest sums", "sink", "small weights", "silence", "loud frame"])
def test_flow_attention_s_whole_numbers_neither_overflow_nor_lose_small_weights(agree, case):
    qkv = torch.randn(1, 400, 3, 2, 64)
    if case == "largest sums":  # every number is its frame's peak, and all weights are equal but the first key's
        qkv[:], qkv[:, 0, 1] = 1, 0.5
        qkv[:, 0, 2] = -1
    elif case == "sink":  # as in trained networks: one key with a small value takes nine tenths of the weight
        qkv[:, :, 0, :, 0], qkv[:, :, 1, :, 0], qkv[:, 0, 1, :, 0] = 8, 0, 9
        qkv[:, 0, 2] /= 100
    elif case == "small weights":  # each is under half a unit of the first key's, and together they are 0.5%
        qkv[:, :, :2], qkv[:, :, 2] = 0, 1
        qkv[:, :, 0, :, 0], qkv[:, 0, 1, :, 0] = 8, 11.2
    elif case == "silence":
        qkv[:, 50:, 2] = qkv[:, :, 2, 1] = 0
    else:  # with almost no weight
        qkv[:, :, 0, :, 0], qkv[:, 7, 1, :, 0] = 8, -20
        qkv[:, 7, 2] *= 3000
    visible, rotary = torch.ones(1, 1, 1, 400).bool(), rotary_angles(torch.zeros(1, 400))
    agree(lambda kernels, _: kernels.whole_context(visible).attend(0, qkv.flatten(2).clone(), *rotary), 4e-3)


def test_what_pads_a_short_row_changes_no_bit_of_its_attention(library):
    qkv, rotary = torch.randn(1, 120, 192), rotary_angles(torch.arange(120)[None])
    context, visible = kernels_for(replace(CPU, native=library)).whole_context, torch.arange(120).view(1, 1, 1, -1) < 63
    alone = context(visible[..., :63]).attend(0, qkv[:, :63], *(angles[:, :63] for angles in rotary))
    qkv[:, 63:90], qkv[:, 90:] = 1e6, torch.nan
    assert torch.equal(context(visible).attend(0, qkv, *rotary)[:, :63], alone)


def test_full_attention_over_rows_of_unequal_length(agree):
    qkv, visible = torch.randn(2, 222, 384), torch.arange(222) < torch.tensor([222, 18])[:, None, None, None]
    rotary = rotary_angles(torch.arange(222).expand(2, -1))
    agree(lambda kernels, _: kernels.whole_context(visible).attend(0, qkv.clone(), *rotary), 4e-3)


@pytest.mark.parametrize("int8", [False, True], ids=["int16", "int8"])
@pytest.mark.parametrize("kind", range(3), ids=["query", "key", "value"])
def test_a_nan_passes_through_the_flow_s_pages(library, int8, kind):
    pages = FlowPages(FlowConfig(width=64, blocks=1, steps=1, guidance=0), 2, torch.int16, CPU.device, int8)
    batch, qkv = (
        FlowBatch(torch.tensor([[0], [1]]), torch.tensor([0, 0]), torch.tensor([50, 50])),
        torch.randn(2, 50, 192),
    )
    qkv[0, 7, 64 * kind + 3] = torch.nan
    context = kernels_for(replace(CPU, native=library)).flow_context(pages, batch)
    out = context.attend(0, qkv, *rotary_angles(torch.arange(50).expand(2, -1)))
    assert out[0, 7].isnan().any() and out[1].isfinite().all()


def test_the_lm_s_input(agree, library):
    table, rates = torch.randn(50, 72).bfloat16(), 1e6 ** -torch.linspace(0, 1, 12)
    ids, positions = torch.tensor([49, 0, 7]), torch.tensor([0, 33, 9000])
    agree(lambda kernels, _: kernels.ops.embed(table, ids, positions, rates), 1e-6)
    outside = kernels_for(replace(CPU, native=library)).ops.embed(table, torch.tensor([50, -1, 3]), positions, rates)[0]
    assert outside[:2].isnan().all() and outside[2].isfinite().all()


def test_the_sampler_gives_the_torch_versions_tokens(library):
    assert_gives_the_torch_versions_tokens(kernels_for(replace(CPU, native=library)).sample, "cpu", torch.float32, 400)


class TestSampler(SamplerChecks):
    @pytest.fixture
    def sampler(self, native):
        return kernels_for(native).sample, "cpu"

    @pytest.fixture
    def draws(self):
        return 20000


@pytest.mark.parametrize("kernel", ["linear", "convolve", "flow_attend"])
def test_the_start_up_check_notices_a_wrong_answer_from_any_inner_loop(library, kernel):
    def run(name, *arguments):
        library.run(name, *arguments)
        if name == kernel:
            [a for a in arguments if torch.is_tensor(a)][-1].mul_(0.9)

    assert computes_correctly(library)
    assert not computes_correctly(SimpleNamespace(run=run, output=library.output))


def test_a_wrong_tensor_is_refused_before_the_kernel_reads_it(native):
    layer = NativeLinear(torch.randn(16, 64), None, Bits.W8_X8, native.native)
    for wrong in (torch.randn(2, 32), torch.randn(2, 64).bfloat16()):
        with pytest.raises(ValueError, match="float32 rows of 64"):
            layer(wrong)
    angles = torch.ones(1, 4, 32).bfloat16()
    with pytest.raises(ValueError, match="float32 rows of 32"):
        kernels_for(native).whole_context(torch.ones(1, 1, 1, 4).bool()).attend(
            0, torch.ones(1, 4, 192), angles, angles
        )


def test_packing_ignores_the_program_s_default_dtype(native):
    weight, x = torch.randn(4096, 64), torch.randn(2, 64)
    torch.set_default_dtype(torch.bfloat16)
    try:
        ours = NativeLinear(weight, None, Bits.W8_X8, native.native)(x)
    finally:
        torch.set_default_dtype(torch.float32)
    assert error(ours, x @ weight.T) < TOLERANCES[Bits.W8_X8]
