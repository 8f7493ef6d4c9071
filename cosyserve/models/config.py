"""What differs between checkpoints, as data. Every default is the real CosyVoice3's."""

from dataclasses import dataclass, field

SAMPLE_RATE = 24000
MEL_BINS = 80
SAMPLES_PER_FRAME = 480
FRAMES_PER_TOKEN = 2
SAMPLES_PER_TOKEN = SAMPLES_PER_FRAME * FRAMES_PER_TOKEN
TOKENS_PER_SECOND = SAMPLE_RATE // SAMPLES_PER_TOKEN
CHUNK_TOKENS = 25
CHUNK_FRAMES = CHUNK_TOKENS * FRAMES_PER_TOKEN
LOOKAHEAD_TOKENS = 3
CONTROL_IDS = 200

Heads = tuple[tuple[int, int], ...]  # of the LM's attention, each as (layer, head)


@dataclass(frozen=True)
class LmConfig:
    width: int = 896
    layers: int = 24
    heads: int = 14
    kv_heads: int = 2
    hidden: int = 4864
    text_vocabulary: int = 151936
    speech_vocabulary: int = 6561
    rope_base: float = 1e6
    norm_eps: float = 1e-6
    group_ids: int = 5  # of text, in each group of the streamed layout
    group_tokens: int = 15  # of speech, likewise

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def logits(self) -> int:
        return self.speech_vocabulary + CONTROL_IDS

    @property
    def sos(self) -> int:
        return self.speech_vocabulary

    @property
    def task(self) -> int:
        return self.speech_vocabulary + 2


@dataclass(frozen=True)
class FlowConfig:
    width: int = 1024
    blocks: int = 22
    hidden: int = 2048
    lookahead_width: int = 1024
    speech_vocabulary: int = 6561
    speaker_size: int = 192
    steps: int = 10
    guidance: float = 0.7
    noise_scale: float = 1.0


@dataclass(frozen=True)
class VocoderConfig:
    width: int = 512
    f0_width: int = 512
    up_kernels: tuple[int, ...] = (16, 11, 7)
    block_kernels: tuple[int, ...] = (3, 7, 11)
    block_dilations: tuple[tuple[int, ...], ...] = ((1, 3, 5),) * 3
    source_kernels: tuple[int, ...] = (7, 7, 11)
    source_dilations: tuple[tuple[int, ...], ...] = ((1, 3, 5),) * 3
    voiced_threshold: float = 10.0
    continuous_phase: bool = False
    shaped_source: bool = False


@dataclass(frozen=True)
class SamplingDefaults:
    temperature: float = 1.0
    top_p: float = 0.8
    top_k: int = 25
    repetition_window: int = 10
    repetition_threshold: float = 0.1


@dataclass(frozen=True)
class SpeechRules:
    """How text is laid out for the LM, and what may come back."""

    system_prompt: str = "You are a helpful assistant."  # empty: no prefix and no marker
    prompt_in_lm: bool = True  # whether a voice's transcript and tokens precede the text
    token_text: bool = True  # whether the LM knows the streamed layout
    segment_cap: int = 80  # text ids
    min_tokens_per_id: float = 2.0
    max_tokens_per_id: float = 20.0
    silence_ids: tuple[int, ...] = (1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323)
    max_silence: int = 5  # silent tokens in a row that reach the flow
    alphabet: str = ""  # in lower case, for a model that speaks only these letters and no tags

    def length_bounds(self, text_ids: int) -> tuple[int, int]:
        return max(1, int(self.min_tokens_per_id * text_ids)), int(self.max_tokens_per_id * (text_ids + 7))


@dataclass(frozen=True)
class ModelConfig:
    lm: LmConfig = field(default_factory=LmConfig)
    flow: FlowConfig = field(default_factory=FlowConfig)
    vocoder: VocoderConfig = field(default_factory=VocoderConfig)
    sampling: SamplingDefaults = field(default_factory=SamplingDefaults)
    rules: SpeechRules = field(default_factory=SpeechRules)
    notice: str = ""  # logged at start-up, and shown on the page
    succeeds: tuple[str, ...] = ()  # fingerprints of earlier models, whose imported voices it can speak in
    languages: tuple[str, ...] = ()  # the only ones that it speaks, as codes; none if it names no such limit
    clones: bool = True  # whether it takes on a voice that it wasn't trained on
