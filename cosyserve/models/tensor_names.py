"""Where each of our parameters lies in upstream's files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cosyserve.models.flow import Flow
from cosyserve.models.lm import Lm
from cosyserve.models.vocoder import Vocoder

Network = Lm | Flow | Vocoder


@dataclass(frozen=True)
class Part:
    """A tensor in a file. A fused parameter is several, joined along the first axis."""

    name: str
    shape: tuple[int, ...]


_LAYER = r"llm.model.model.layers.\1."
_DIT = "decoder.estimator."
_BLOCK = _DIT + r"transformer_blocks.\1."

# Our name's start, and what replaces it. Alternatives in braces are the parts of a fused parameter.
_LM = (
    ("embedding", "{speech_embedding|llm.model.model.embed_tokens}.weight"),
    (r"layers.(\d+).attention_norm", _LAYER + "input_layernorm.weight"),
    (r"layers.(\d+).mlp_norm", _LAYER + "post_attention_layernorm.weight"),
    (r"layers.(\d+).qkv", _LAYER + "self_attn.{q|k|v}_proj"),
    (r"layers.(\d+).out", _LAYER + "self_attn.o_proj"),
    (r"layers.(\d+).gate_up", _LAYER + "mlp.{gate|up}_proj"),
    (r"layers.(\d+).down", _LAYER + "mlp.down_proj"),
    ("norm", "llm.model.model.norm.weight"),
    ("head", "llm_decoder"),
)
_FLOW = (
    ("conditioner.embedding", "input_embedding.weight"),
    ("conditioner.ahead", "pre_lookahead_layer.conv1"),
    ("conditioner.behind", "pre_lookahead_layer.conv2"),
    ("conditioner.speaker", "spk_embed_affine_layer"),
    ("modulator.first", _DIT + "time_embed.time_mlp.0"),
    ("modulator.second", _DIT + "time_embed.time_mlp.2"),
    (r"modulator.blocks.(\d+)", _BLOCK + "attn_norm.linear"),
    ("modulator.final", _DIT + "norm_out.linear"),
    ("dit.project_in", _DIT + "input_embed.proj"),
    ("dit.convs.0", _DIT + "input_embed.conv_pos_embed.conv1.0"),
    ("dit.convs.1", _DIT + "input_embed.conv_pos_embed.conv2.0"),
    (r"dit.blocks.(\d+).qkv", _BLOCK + "attn.to_{q|k|v}"),
    (r"dit.blocks.(\d+).out", _BLOCK + "attn.to_out.0"),
    (r"dit.blocks.(\d+).up", _BLOCK + "ff.ff.0.0"),
    (r"dit.blocks.(\d+).down", _BLOCK + "ff.ff.2"),
    ("dit.project_out", _DIT + "proj_out"),
)


def _vocoder_rules(vocoder: Vocoder) -> Iterator[tuple[str, str]]:
    yield from (("pitch.ahead", "f0_predictor.condnet.0"), ("pitch.classifier", "f0_predictor.classifier"))
    yield from ((f"pitch.convs.{index}", f"f0_predictor.condnet.{2 * index + 2}") for index in range(4))
    yield from (("mix", "m_source.l_linear"), ("conv_pre", "conv_pre"), ("conv_post", "conv_post"))
    yield "shaper", "m_source.shaper"  # ours alone
    yield from ((r"stages.(\d).up", r"ups.\1"), (r"stages.(\d).down", r"source_downs.\1"))
    per_stage = len(vocoder.config.block_kernels)
    for stage in range(len(vocoder.stages)):
        blocks = {f"blocks.{index}": f"resblocks.{stage * per_stage + index}" for index in range(per_stage)}
        for ours, theirs in {**blocks, "source_block": f"source_resblocks.{stage}"}.items():
            yield rf"stages.{stage}.{ours}.(\d+).conv(\d)", theirs + r".convs\2.\1"
            yield rf"stages.{stage}.{ours}.(\d+).alpha(\d)", theirs + r".activations\2.\1.alpha"


def parts(network: Network) -> dict[str, list[Part]]:
    """For each parameter, the tensors that fill it. Weight norm is taken as already folded."""
    uneven: dict[str, list[int]] = {}
    if isinstance(network, Lm):
        rules, config = list(_LM), network.config
        kv = config.kv_heads * config.head_size
        uneven = {"embedding": [config.logits, config.text_vocabulary], "qkv": [config.width, kv, kv]}
    else:
        rules = list(_FLOW if isinstance(network, Flow) else _vocoder_rules(network))
    found = {}
    for name, parameter in network.named_parameters():
        theirs = next(m.expand(new) + name[m.end() :] for old, new in rules if (m := re.match(old, name)))
        fused = re.fullmatch(r"(.*)\{(.*)\}(.*)", theirs)
        names = [fused[1] + choice + fused[3] for choice in fused[2].split("|")] if fused else [theirs]
        even = [parameter.shape[0] // len(names)] * len(names)
        rows = next((sizes for key, sizes in uneven.items() if key in name), even)
        found[name] = [Part(part, (size, *parameter.shape[1:])) for part, size in zip(names, rows, strict=True)]
    return found
