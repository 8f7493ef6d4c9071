"""The native kernels' error on public models with trained weights, beside bfloat16's.

Trained weights have outliers, and `seeded` has none. As in the engine, each trial sees only made-up input. The errors
are of real text or speech, against the model's own code in float32.
"""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoFeatureExtractor, AutoModel, AutoModelForCausalLM, AutoTokenizer

from cosyserve.assets import ASSETS
from cosyserve.audio.clips import read_bundled_clip
from cosyserve.audio.features import at_rate
from cosyserve.models.config import CONTROL_IDS, LmConfig
from cosyserve.models.lm import Lm
from cosyserve.models.weights import StoredNetwork
from cosyserve.runner.kernel_set import kernels_for
from cosyserve.runner.kernels.native.layers import Bits, NativeLinear
from cosyserve.runner.kernels.native.trial import Trial, distance
from cosyserve.runner.kernels.native.verdicts import Record
from cosyserve.runner.native_loader import MEL_LIMIT, NativeLoader, lm_logits
from cosyserve.runner.platforms import Platform, choose_platform

SENTENCES = Path(__file__).parent.parent / "tests" / "data" / "sentences.txt"
LM, TEXT_ENCODER, SPEECH_ENCODER = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "openai/whisper-base",
)
TOKENS = 128

Errors = dict[str, float]


def _ids(name: str) -> Tensor:
    return AutoTokenizer.from_pretrained(name)(
        SENTENCES.read_text(), truncation=True, max_length=TOKENS, return_tensors="pt"
    ).input_ids


def _raised(network: nn.Module) -> float:
    """The share of its weights that have more bits than the least."""
    layers = [(one.bits, one.weight[0].numel()) for one in network.modules() if isinstance(one, NativeLinear)]
    return sum(size for bits, size in layers if bits > min(layers)[0]) / sum(size for _, size in layers)


def _as_our_lm(model: Any) -> StoredNetwork[Lm]:
    """Llama is Qwen2 without the biases. Its whole vocabulary stands for the speech ids."""
    theirs, state = model.config, model.state_dict()
    sizes = theirs.hidden_size, theirs.num_hidden_layers, theirs.num_attention_heads, theirs.num_key_value_heads
    vocabularies = theirs.vocab_size, theirs.vocab_size - CONTROL_IDS
    config = LmConfig(
        *sizes, theirs.intermediate_size, *vocabularies, theirs.rope_parameters["rope_theta"], theirs.rms_norm_eps
    )
    tensors = {f"llm.model.{name}": tensor for name, tensor in state.items()}
    tensors |= {
        name.replace(".weight", ".bias"): torch.zeros(len(tensor))
        for name, tensor in tensors.items()
        if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight"))
    }
    tensors |= {
        "speech_embedding.weight": state["model.embed_tokens.weight"],
        "llm_decoder.weight": state["lm_head.weight"],
    }
    with torch.device("meta"):
        return StoredNetwork(Lm(config), tensors, LM)


def lm_errors(platform: Platform) -> Errors:
    """In the logits. It runs as the engine's LM does: the same network, kernels and trial."""
    model: Any = AutoModelForCausalLM.from_pretrained(LM, dtype=torch.float32)
    ids = _ids(LM)
    expected, errors = model(ids).logits[0], {}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("int8", "auto"):
            loader = NativeLoader(replace(platform, trial=name == "auto"), Path(folder))
            lm = loader.pack_lm(_as_our_lm(model), Record(Path(folder), "LM", Path(__file__), LM))
            errors[name] = distance(lm_logits(lm, ids[0].tolist(), kernels_for(platform)), expected)
    rounded = AutoModelForCausalLM.from_pretrained(LM, dtype=torch.bfloat16)(ids).logits[0]
    return {"bfloat16": distance(rounded.float(), expected), **errors, "raised": _raised(lm)}


def _encoder_errors(model: nn.Module, real: Tensor, made_up: Tensor, platform: Platform) -> Errors:
    """In the last hidden state, with the linear layers treated as the flow's are."""
    assert platform.native
    weights = {name: one.weight for name, one in model.named_modules() if isinstance(one, nn.Linear)}
    rounded = copy.deepcopy(model).bfloat16()(real.bfloat16() if real.is_floating_point() else real)[0]
    run: Callable[[Tensor], Tensor] = lambda given: model(given)[0]  # noqa: E731
    expected, least = run(real), dict.fromkeys(weights, Bits.W8_X8)
    trial = Trial(model, least, weights.__getitem__, platform.native)
    trial.pack(least)
    errors = {"bfloat16": distance(rounded.float(), expected), "int8": distance(run(real), expected)}
    trial.fit(partial(run, made_up), trial.plain(partial(run, made_up)), MEL_LIMIT)
    return errors | {"auto": distance(run(real), expected), "raised": _raised(model)}


def text_encoder_errors(platform: Platform) -> Errors:
    """Over windows that cover the sentences, since a few tokens can move one window's error by a fifth."""
    model = AutoModel.from_pretrained(TEXT_ENCODER, add_pooling_layer=False)
    ids = AutoTokenizer.from_pretrained(TEXT_ENCODER)(SENTENCES.read_text(), return_tensors="pt").input_ids
    windows = ids[0, 1:-1].unfold(0, TOKENS - 2, TOKENS // 3)
    real = torch.cat([ids[:, :1].expand(len(windows), 1), windows, ids[:, -1:].expand(len(windows), 1)], 1)
    made_up = torch.randint(model.config.vocab_size, (1, TOKENS), generator=torch.Generator().manual_seed(0))
    return _encoder_errors(model, real, made_up, platform)


def speech_encoder_errors(platform: Platform) -> Errors:
    samples, rate = read_bundled_clip(ASSETS / "voices" / "ljspeech.wav")
    speech = at_rate(torch.from_numpy(samples), rate, 16000).repeat(10).numpy()  # to fill its 30 seconds
    real = AutoFeatureExtractor.from_pretrained(SPEECH_ENCODER)(
        speech, sampling_rate=16000, return_tensors="pt"
    ).input_features
    made_up = real.std() * torch.randn(real.shape, generator=torch.Generator().manual_seed(0))
    return _encoder_errors(AutoModel.from_pretrained(SPEECH_ENCODER).encoder, real, made_up, platform)


def main() -> None:
    platform = choose_platform("cpu")
    for name, measure in (
        (LM, lm_errors),
        (TEXT_ENCODER, text_encoder_errors),
        (SPEECH_ENCODER, speech_encoder_errors),
    ):
        with torch.no_grad():
            found = measure(platform)
        line = (
            "bfloat16 {bfloat16:.4f}, int8 {int8:.4f}, auto {auto:.4f}, with more bits for {raised:.0%} of the weights"
        )
        print(f"{name}: {line.format(**found)}", flush=True)


if __name__ == "__main__":
    main()
