"""The starter's sizes and settings."""

from cosyserve.assets import ASSETS
from cosyserve.models.config import FlowConfig, LmConfig, ModelConfig, SamplingDefaults, SpeechRules, VocoderConfig
from recipes.starter.language import IDS_PER_UNIT, VOCABULARY
from recipes.starter.spelling import ALPHABET

VOICES = ("ljspeech", "john")
NOTICE = (
    "This is the starter: a tiny English model with two voices, bundled so that cosyserve speaks with no download. "
    "For real quality, other languages and cloning, use --model cosyvoice3."
)
# The fingerprints of earlier starters. Add the package's before you replace its LM, its flow or its tokenizer, so that
# voices which users imported for it keep speaking. That holds while the units and the speaker encoder stay the same.
RELEASED = (
    "593626774fe255453d57da712db8a6287c3a93186d5cc280ff6b427e142e5108",
    "b3d2209efc64be6d9012b90227cad803db68dc56398d53059ba5e876f6983dfc",
    "3a6df6683d023fc95a2a064476fd5a7904d65e9bd378256003e09bbfbacf3eeb",
)


def starter_config() -> ModelConfig:
    text_vocabulary = 256 + len((ASSETS / "special_tokens.txt").read_text(encoding="utf-8").split())
    return ModelConfig(
        LmConfig(192, 4, 6, 6, 512, text_vocabulary, VOCABULARY, rope_base=1e4, group_ids=20),
        FlowConfig(192, 3, 384, 256, VOCABULARY, steps=2, guidance=0.0, noise_scale=0.0),
        VocoderConfig(
            width=128,
            f0_width=96,
            block_kernels=(7,),
            block_dilations=((1, 3, 5),),
            source_kernels=(7, 7, 7),
            source_dilations=((1,),) * 3,
            shaped_source=True,
        ),
        SamplingDefaults(top_p=0.5, repetition_threshold=0.3),  # a word has one right sound, and its tokens repeat
        SpeechRules(
            system_prompt="",
            prompt_in_lm=False,
            token_text=False,  # it knows that layout, and a prompt too, but programs count on its having no mode
            segment_cap=150,
            min_tokens_per_id=0.2,
            max_tokens_per_id=5.0,
            silence_ids=tuple(range(IDS_PER_UNIT)),
            alphabet=ALPHABET,
        ),
        NOTICE,
        RELEASED,
        languages=("en",),
        clones=False,
    )
