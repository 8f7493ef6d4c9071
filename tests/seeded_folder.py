"""A whole model folder and clips by formula, laid out so that upstream's own code can be given the same.

`tests/data/modes` holds what upstream made of them, so any change to these numbers needs a new reference.
"""

import io
import json
import shutil
import wave

import numpy as np
import onnx
import torch
from onnx import numpy_helper, parser
from tokenizers.pre_tokenizers import ByteLevel

from cosyserve.models.seeded import SeededTensors
from cosyserve.models.settings import SETTINGS_FILE, TEXT_FOLDER
from tests.support import DATA, SMALL

BASE_VOCABULARY = 151643  # the real one's size, since upstream insists on the marker's real id
WORDS = "You| are| a| helpful| assistant|The| the| is| train| late| today|This| how| sound| like"
CHARACTERS = "今天的火车又晚点了这是我声音请慢一说好。，"
SILENCES = (28, 29, 55, 248, 494, 2241, 2242, 2322)
SMALL_SIZES = {
    "{channels: 1024}": "{channels: 64}",
    "dim: 1024": "dim: 128",
    "depth: 22": "depth: 2",
    "base_channels: 512": "base_channels: 64",
    "cond_channels: 512": "cond_channels: 32",
}
# Eight digits in base 3 for every four frames, the last of which may be partial.
SPEECH_TOKENIZER = """
tokenizer (float[1, 128, T] mel, int32[1] length) => (int64[1, 1, N] tokens) {
    start = Constant <value = int32[1] {0}> ()
    axis = Constant <value = int32[1] {2}> ()
    heard = Slice(mel, start, length, axis)
    mixed = Conv <strides = [4], pads = [0, 3]> (heard, weight)
    bounded = Tanh(mixed)
    digits = Round(bounded)
    number = Conv(digits, powers, middle)
    tokens = Cast <to = 7> (number)
}
"""
SPEAKER_ENCODER = """
encoder (float[1, T, 80] bank) => (float[1, 192] speaker) {
    mixed = MatMul(bank, weight)
    rectified = Relu(mixed)
    pooled = ReduceMean <axes = [1], keepdims = 0> (rectified)
    speaker = MatMul(pooled, output)
}
"""


def _write_graph(path, text, **weights):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(value), name) for name, value in weights.items())
    onnx.save(model, path)


def _write_enrolment(folder):
    random = np.random.RandomState(1)
    weight = random.normal(0, 0.15, (8, 128, 4))
    weight -= weight.mean(1, keepdims=True)
    powers = 3.0 ** np.arange(8).reshape(1, 8, 1)
    _write_graph(folder / "speech_tokenizer_v3.onnx", SPEECH_TOKENIZER, weight=weight, powers=powers, middle=[3280])
    weight, output = random.normal(0, 0.1, (80, 32)), random.normal(0, 1, (32, 192))
    _write_graph(folder / "campplus.onnx", SPEAKER_ENCODER, weight=weight, output=output)


def _write_text(folder):
    """Each of WORDS and CHARACTERS is one id, so the system prompt has as many as with the real vocabulary."""
    bytewise, merges = ByteLevel(add_prefix_space=False, use_regex=False), {}
    for word in (*WORDS.split("|"), *CHARACTERS):
        ((spelled, _),) = bytewise.pre_tokenize_str(word)
        merges |= {spelled[: at + 1]: f"{spelled[:at]} {spelled[at]}\n" for at in range(1, len(spelled))}
    tokens = [*sorted(ByteLevel.alphabet()), *merges]
    tokens += [f"_{number}" for number in range(len(tokens), BASE_VOCABULARY)]
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(merges.values()), encoding="utf-8")
    shutil.copy(SMALL / "qwen_config.json", folder / "config.json")


def _lm_tensors():
    """The small model's, but it stops less often, and a silent token that it likes sets off a run of them."""
    tensors = dict(SeededTensors(SMALL / "tensors.tsv", "llm.pt"))
    decoder, embedding = tensors["llm_decoder.weight"], tensors["speech_embedding.weight"]
    decoder[6561 + 100 :] = 0
    decoder[SILENCES[0]] *= 1.6
    decoder[list(SILENCES[1:])] = 0.5 * embedding[list(SILENCES[:-1])]
    return tensors


def write_folder(folder):
    settings = (DATA / "hyper.yaml").read_text()
    for real, small in SMALL_SIZES.items():
        settings = settings.replace(real, small)
    (folder / SETTINGS_FILE).write_text(settings)
    torch.save(_lm_tensors(), folder / "llm.pt")
    for file in ("flow.pt", "hift.pt"):
        torch.save(dict(SeededTensors(SMALL / "tensors.tsv", file)), folder / file)
    _write_text(folder / TEXT_FOLDER)
    _write_enrolment(folder)
    return folder


def clip(seed, frames, rate, before=5, after=10, level=0.1):
    """A WAV file of noise that changes colour, between silences, all counted in frames of 20 ms.

    The defaults are the silences and the level that enrolment gives every clip, so that it leaves this one as it is.
    """
    random, hop = np.random.RandomState(seed), rate // 50
    sound = np.concatenate(
        [np.convolve(random.uniform(-1, 1, hop + 11), random.normal(size=12), "valid") for _ in range(frames)]
    )
    sound = np.tanh(sound / (2 * sound.std()))
    sound -= sound.mean()
    sound *= level / np.sqrt(sound.reshape(-1, hop).var(1).mean())
    file = io.BytesIO()
    with wave.open(file, "wb") as output:
        output.setparams((1, 2, rate, 0, "NONE", ""))
        output.writeframes(np.rint(32768 * np.pad(sound, (before * hop, after * hop))).astype("<i2").tobytes())
    return file.getvalue()
