"""Write the settings, and each network that the folder has trained, into the package in the hub's layout."""

import argparse
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import onnx
import soundfile
import torch
import yaml
from torch import Tensor, nn

from cosyserve.assets import ASSETS
from cosyserve.models.config import ModelConfig
from cosyserve.models.files import SPEAKER_ENCODER_FILE, SPEECH_TOKENIZER_FILE
from cosyserve.models.flow import HEAD_SIZE, Flow
from cosyserve.models.lm import Lm
from cosyserve.models.settings import FORMAT, SETTINGS_FILE, TEXT_FOLDER
from cosyserve.models.tensor_names import Network, parts
from cosyserve.models.vocoder import Vocoder
from cosyserve.text.tokenizer import BYTE_ALPHABET
from recipes.starter.enrolment import SpeakerEncoder, SpeechTokenizer
from recipes.starter.language import Language, Word
from recipes.starter.record import record
from recipes.starter.sizes import starter_config
from recipes.starter.teacher import Teacher

N = TypeVar("N", bound=nn.Module)


def upstream_tensors(network: Network) -> dict[str, Tensor]:
    """Under upstream's names, weight norm included. float16 halves the size; the loader widens it."""
    tensors = {}
    for name, found in parts(network).items():
        rows = network.get_parameter(name).detach().split([part.shape[0] for part in found])
        for part, tensor in zip(found, rows, strict=True):
            if isinstance(network, Vocoder) and tensor.dim() == 3 and not part.name.startswith("source_downs"):
                stem = part.name.removesuffix("weight") + "parametrizations.weight.original"
                tensors[stem + "0"], tensors[stem + "1"] = tensor.norm(dim=(1, 2), keepdim=True), tensor.half()
            else:
                tensors[part.name] = tensor.half() if tensor.dim() > 1 else tensor.clone()
    return tensors


def settings(config: ModelConfig) -> dict[str, Any]:
    flow, vocoder, sampling = config.flow, config.vocoder, config.sampling
    estimator = {"dim": flow.width, "depth": flow.blocks, "heads": flow.width // HEAD_SIZE, "dim_head": HEAD_SIZE}
    return {
        "sample_rate": 24000,
        "llm": {
            "speech_token_size": config.lm.speech_vocabulary,
            "mix_ratio": [config.lm.group_ids, config.lm.group_tokens],
            "sampling": {
                "top_p": sampling.top_p,
                "top_k": sampling.top_k,
                "win_size": sampling.repetition_window,
                "tau_r": sampling.repetition_threshold,
            },
        },
        "flow": {
            "spk_embed_dim": flow.speaker_size,
            "vocab_size": flow.speech_vocabulary,
            "pre_lookahead_layer": {"channels": flow.lookahead_width},
            "decoder": {
                "cfm_params": {"content": {"inference_cfg_rate": flow.guidance}},
                "estimator": estimator | {"ff_mult": flow.hidden // flow.width},
            },
        },
        "hift": {
            "base_channels": vocoder.width,
            "nsf_voiced_threshold": vocoder.voiced_threshold,
            "upsample_kernel_sizes": vocoder.up_kernels,
            "resblock_kernel_sizes": vocoder.block_kernels,
            "resblock_dilation_sizes": vocoder.block_dilations,
            "source_resblock_kernel_sizes": vocoder.source_kernels,
            "source_resblock_dilation_sizes": vocoder.source_dilations,
            "f0_predictor": {"cond_channels": vocoder.f0_width},
        },
        "cosyserve": {
            "format": FORMAT,
            "notice": config.notice,
            "succeeds": config.succeeds,
            "languages": config.languages,
            "clones": config.clones,
            "flow_steps": flow.steps,
            "flow_noise_scale": flow.noise_scale,
            "continuous_phase": vocoder.continuous_phase,
            "shaped_source": vocoder.shaped_source,
            **asdict(config.rules),
        },
    }


def write_text_folder(folder: Path, config: ModelConfig) -> None:
    """A byte's id is its value. Printable bytes stand for themselves, and the rest take the remaining symbols."""
    alphabet = sorted(BYTE_ALPHABET)
    stand_ins = (symbol for symbol in alphabet if ord(symbol) > 255)
    vocabulary = {chr(byte) if chr(byte) in alphabet else next(stand_ins): byte for byte in range(256)}
    lm = config.lm
    qwen = {
        "model_type": "qwen2",
        "vocab_size": lm.text_vocabulary,
        "hidden_size": lm.width,
        "intermediate_size": lm.hidden,
        "num_hidden_layers": lm.layers,
        "num_attention_heads": lm.heads,
        "num_key_value_heads": lm.kv_heads,
        "rms_norm_eps": lm.norm_eps,
        "rope_theta": lm.rope_base,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps(vocabulary) + "\n")
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "config.json").write_text(json.dumps(qwen, indent=1) + "\n")


def write_onnx(network: nn.Module, inputs: tuple[Tensor, ...], time_axis: int, path: Path) -> None:
    shapes = [{time_axis: torch.export.Dim.DYNAMIC}, None][: len(inputs)]
    program = torch.onnx.export(network, inputs, dynamic_shapes=shapes, opset_version=18, verbose=False)
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for item in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del item.metadata_props[:]  # stack traces, with local paths
    onnx.save(model, path)


def write_clips(language: Language) -> None:
    for name, voice in json.loads((ASSETS / "voices" / "voices.json").read_text()).items():
        phrase = [Word(*found) for found in re.findall(r"([a-z]+)([,.]?)", voice["transcript"].lower())]
        soundfile.write(
            ASSETS / "voices" / f"{name}.wav", record(Teacher(name), language.sounds(phrase)), 24000, "PCM_16"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clips", action="store_true", help="record the built-in voices' clips again too")
    args = parser.parse_args()
    out, config = ASSETS / "starter", starter_config()

    def trained(name: str, network: N) -> Iterator[N]:
        if (file := args.folder / f"{name}.trained").exists():
            network.load_state_dict(torch.load(file, weights_only=True))
            print(f"Exporting the {name}.")
            yield network.eval()

    write_text_folder(out / TEXT_FOLDER, config)
    plain = json.loads(json.dumps(settings(config)))  # tuples as lists, and no shared anchors
    text = yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, width=110, allow_unicode=True)
    (out / SETTINGS_FILE).write_text(text, encoding="utf-8")
    for lm in trained("lm", Lm(config.lm)):
        torch.save(upstream_tensors(lm), out / "llm.pt")
    for flow in trained("flow", Flow(config.flow)):
        torch.save(upstream_tensors(flow), out / "flow.pt")
    for vocoder in trained("vocoder", Vocoder(config.vocoder)):
        torch.save(upstream_tensors(vocoder), out / "hift.pt")
    for tokenizer in trained("tokenizer", SpeechTokenizer()):
        heard = torch.zeros(1, 128, 200), torch.tensor([200], dtype=torch.int32)
        write_onnx(tokenizer, heard, 2, out / SPEECH_TOKENIZER_FILE)
    for encoder in trained("speaker", SpeakerEncoder()):
        write_onnx(encoder, (torch.zeros(1, 200, 80),), 1, out / SPEAKER_ENCODER_FILE)
    if args.clips:
        write_clips(Language(args.folder))


if __name__ == "__main__":
    main()
