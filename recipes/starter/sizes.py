"""The starter's sizes and settings."""

from cosyserve.assets import ASSETS
from cosyserve.models.config import FlowConfig, LmConfig, ModelConfig, SamplingDefaults, SpeechRules, VocoderConfig
from recipes.starter.language import IDS_PER_UNIT
from recipes.starter.spelling import ALPHABET

VOICES = ("ljspeech", "john")
MEL_MEAN, MEL_SPREAD = -5.5, 2.5
NOTICE = (
    "This is the starter: a tiny English model with two voices, bundled so that cosyserve speaks with no download. "
    "For real quality, other languages and cloning, use --model cosyvoice3."
)


def starter_config(speech_vocabulary: int) -> ModelConfig:
    text_vocabulary = 256 + len((ASSETS / "special_tokens.txt").read_text(encoding="utf-8").split())
    return ModelConfig(
        LmConfig(192, 4, 6, 6, 512, text_vocabulary, speech_vocabulary, rope_base=1e4),
        FlowConfig(192, 3, 384, 256, speech_vocabulary, steps=2, guidance=0.0, noise_scale=0.0),
        VocoderConfig(
            width=128,
            f0_width=96,
            block_kernels=(7,),
            block_dilations=((1, 3, 5),),
            source_kernels=(7, 7, 7),
            source_dilations=((1,),) * 3,
            voiced_threshold=50.0,
            continuous_phase=True,
        ),
        SamplingDefaults(top_p=0.5, repetition_threshold=0.3),  # a word has one right sound, and its tokens repeat
        SpeechRules(
            system_prompt="",
            prompt_in_lm=False,
            segment_cap=150,
            min_tokens_per_id=0.2,
            max_tokens_per_id=5.0,
            silence_ids=tuple(range(IDS_PER_UNIT)),
            alphabet=ALPHABET,
        ),
        NOTICE,
    )
