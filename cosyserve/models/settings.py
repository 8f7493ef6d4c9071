"""A model folder's settings, read as plain data. Upstream's loader runs the YAML; this one never does."""

import json
import math
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import yaml

from cosyserve.assets import ASSETS
from cosyserve.blame import rule_out_library, rule_out_shortage
from cosyserve.errors import CheckpointError
from cosyserve.models import config as sizes
from cosyserve.models.config import FlowConfig, LmConfig, ModelConfig, SamplingDefaults, SpeechRules, VocoderConfig

SETTINGS_FILE = "cosyvoice3.yaml"
TEXT_FOLDER = "CosyVoice-BlankEN"
FORMAT = 1  # of the optional `cosyserve:` section, which holds what upstream has no setting for

_CFM = "flow.decoder.cfm_params.content"
_DIT = "flow.decoder.estimator"
# Settings that the networks are written for. Another value is another architecture.
_FIXED = (
    ("sample_rate", sizes.SAMPLE_RATE),
    ("flow.token_mel_ratio", sizes.FRAMES_PER_TOKEN),
    ("flow.pre_lookahead_len", sizes.LOOKAHEAD_TOKENS),
    ("flow.output_size", sizes.MEL_BINS),
    (f"{_CFM}.t_scheduler", "cosine"),
    (f"{_DIT}.dim_head", 64),
    (f"{_DIT}.static_chunk_size", sizes.CHUNK_FRAMES),
    ("hift.upsample_rates", (8, 5, 3)),
    ("hift.istft_params.n_fft", 16),
    ("hift.istft_params.hop_len", 4),
    ("hift.nb_harmonics", 8),
    ("hift.nsf_alpha", 0.1),
    ("hift.nsf_sigma", 0.003),
    ("hift.lrelu_slope", 0.1),
    ("hift.audio_limit", 0.99),
    ("hift.conv_pre_look_right", 4),
)


def _plain(loader: yaml.SafeLoader, _tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node, deep=True)
    return node.value


class _Settings:
    """Typed look-ups by dotted path, whose errors name the file."""

    def __init__(self, path: Path, tree: Any) -> None:
        self.path, self._tree = path, tree

    def get(self, dotted: str, like: Any, required: bool = True) -> Any:
        """The value, which must be of the kind of `like`. An optional one defaults to `like`."""
        value = self._tree
        for key in dotted.split("."):
            if not isinstance(value, dict) or key not in value:
                if required:
                    raise CheckpointError(f"{self.path} has no setting {dotted}. Is it a CosyVoice3 model's?")
                return like
            value = value[key]
        return self._convert(dotted, value, like)

    def size(self, dotted: str, default: int | None = None) -> int:
        value: int = self.get(dotted, default or 1, required=default is None)
        if value < 1:
            raise CheckpointError(f"{self.path}: {dotted} is {value}, and must be at least 1.")
        return value

    def _convert(self, dotted: str, value: Any, like: Any) -> Any:
        if isinstance(value, str) and not isinstance(like, str):
            if re.fullmatch(r"<\w+>( *\* *<\w+>)*", value):  # `!ref <a> * <b>`
                factors = [self._tree.get(name) for name in re.findall(r"\w+", value)]
                value = math.prod(factors) if all(isinstance(factor, int | float) for factor in factors) else value
            elif re.fullmatch(r"\d+e[-+]?\d+", value):  # which YAML 1.1 takes for text
                value = float(value)
        if isinstance(like, tuple) and isinstance(value, list):
            return tuple(self._convert(dotted, item, like[0]) for item in value)
        if type(value) is type(like) or (isinstance(like, float) and type(value) is int):
            return type(like)(value)
        raise CheckpointError(f"{self.path}: {dotted} is {value!r}, where something like {like!r} belongs.")


def _parse(path: Path) -> Any:
    class PlainLoader(yaml.SafeLoader):
        """Drops `!new:`, `!name:`, `!apply:` and `!ref` tags, and keeps what they hold."""

    PlainLoader.add_multi_constructor("!", _plain)
    data = path.read_bytes()
    return json.loads(data) if path.suffix == ".json" else yaml.load(data, PlainLoader)


def _read(path: Path) -> _Settings:
    try:
        return _Settings(path, _parse(path))
    except (OSError, ValueError, yaml.YAMLError) as error:
        rule_out_shortage(error, path)
        rule_out_library(lambda: _parse(ASSETS / "starter" / SETTINGS_FILE), "PyYAML")
        raise CheckpointError(f"{path} can't be read: {error}") from error


def read_lm_config(path: Path, speech_vocabulary: int) -> LmConfig:
    qwen = _read(path)
    return LmConfig(
        width=qwen.size("hidden_size"),
        layers=qwen.size("num_hidden_layers"),
        heads=qwen.size("num_attention_heads"),
        kv_heads=qwen.size("num_key_value_heads"),
        hidden=qwen.size("intermediate_size"),
        text_vocabulary=qwen.size("vocab_size"),
        speech_vocabulary=speech_vocabulary,
        # transformers 5 saves it one level down
        rope_base=qwen.get("rope_parameters.rope_theta", 0.0, required=False) or qwen.get("rope_theta", 1.0),
        norm_eps=qwen.get("rms_norm_eps", 1.0),
    )


def read_config(folder: Path) -> ModelConfig:
    settings = _read(folder / SETTINGS_FILE)
    get, size = settings.get, settings.size

    def ours(name: str, default: Any) -> Any:
        return get(f"cosyserve.{name}", default, required=False)

    if ours("format", FORMAT) != FORMAT:
        raise CheckpointError(f"{settings.path} is in format {ours('format', FORMAT)}. Upgrade cosyserve to read it.")
    for dotted, fixed in _FIXED:
        if (value := get(dotted, fixed, required=False)) != fixed:
            raise CheckpointError(f"{settings.path}: {dotted} is {value!r}, and only {fixed!r} is supported.")
    flow = FlowConfig(
        width=size(f"{_DIT}.dim"),
        blocks=size(f"{_DIT}.depth"),
        hidden=size(f"{_DIT}.dim") * size(f"{_DIT}.ff_mult"),
        lookahead_width=size("flow.pre_lookahead_layer.channels"),
        speech_vocabulary=size("flow.vocab_size"),
        speaker_size=size("flow.spk_embed_dim"),
        steps=size("cosyserve.flow_steps", FlowConfig.steps),
        guidance=get(f"{_CFM}.inference_cfg_rate", 1.0),
        noise_scale=ours("flow_noise_scale", FlowConfig.noise_scale),
    )
    vocoder = VocoderConfig(
        width=size("hift.base_channels"),
        f0_width=size("hift.f0_predictor.cond_channels"),
        up_kernels=get("hift.upsample_kernel_sizes", (1,)),
        block_kernels=get("hift.resblock_kernel_sizes", (1,)),
        block_dilations=get("hift.resblock_dilation_sizes", ((1,),)),
        source_kernels=get("hift.source_resblock_kernel_sizes", (1,)),
        source_dilations=get("hift.source_resblock_dilation_sizes", ((1,),)),
        voiced_threshold=get("hift.nsf_voiced_threshold", 1.0),
        continuous_phase=ours("continuous_phase", VocoderConfig.continuous_phase),
        shaped_source=ours("shaped_source", VocoderConfig.shaped_source),
    )
    sampling = SamplingDefaults(
        top_p=get("llm.sampling.top_p", 1.0),
        top_k=size("llm.sampling.top_k"),
        repetition_window=get("llm.sampling.win_size", 1),
        repetition_threshold=get("llm.sampling.tau_r", 1.0),
    )
    rules = SpeechRules(**{field.name: ours(field.name, field.default) for field in fields(SpeechRules)})
    rules = replace(rules, token_text=ours("token_text", bool(rules.system_prompt)))
    lm = read_lm_config(folder / TEXT_FOLDER / "config.json", size("llm.speech_token_size"))
    mix = get("llm.mix_ratio", (lm.group_ids, lm.group_tokens), required=False)
    if len(mix) != 2 or min(mix) < 1:
        raise CheckpointError(f"{settings.path}: llm.mix_ratio is {list(mix)}, and must be two counts of at least 1.")
    lm = replace(lm, group_ids=mix[0], group_tokens=mix[1])
    succeeds, languages = (tuple(filter(None, ours(name, ("",)))) for name in ("succeeds", "languages"))
    notice, clones = ours("notice", ""), ours("clones", ModelConfig.clones)
    return ModelConfig(lm, flow, vocoder, sampling, rules, notice, succeeds, languages, clones)
