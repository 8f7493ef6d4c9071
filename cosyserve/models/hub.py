"""From a `--model` value to a folder on disk, downloading only the files that are needed."""

import logging
import re
from pathlib import Path

from cosyserve.errors import CheckpointError, ConfigurationError
from cosyserve.models.settings import SETTINGS_FILE, TEXT_FOLDER

logger = logging.getLogger(__name__)

COSYVOICE3 = "FunAudioLLM/Fun-CosyVoice3-0.5B-2512"
SPEECH_TOKENIZER_FILE = "speech_tokenizer_v3.onnx"
SPEAKER_ENCODER_FILE = "campplus.onnx"


def needed_files(lm_file: str) -> list[str]:
    text = [f"{TEXT_FOLDER}/{name}" for name in ("config.json", "vocab.json", "merges.txt")]
    return [SETTINGS_FILE, *text, lm_file, "flow.pt", "hift.pt", SPEECH_TOKENIZER_FILE, SPEAKER_ENCODER_FILE]


def missing_files(folder: Path, files: list[str]) -> list[str]:
    return [name for name in files if not (folder / name).is_file()]


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", name) is not None


def download(repo: str, files: list[str]) -> Path:
    """The repository's folder in the hub's cache. A filled cache is used without touching the network."""
    try:
        import huggingface_hub
    except ImportError as error:
        raise ConfigurationError(f"Downloading {repo} needs huggingface_hub: pip install huggingface_hub") from error
    cached = huggingface_hub.try_to_load_from_cache(repo, SETTINGS_FILE)
    if isinstance(cached, str) and not missing_files(Path(cached).parent, files):
        return Path(cached).parent
    logger.info("Downloading %s from the Hugging Face hub.", repo)
    try:
        huggingface_hub.hf_hub_download(repo, SETTINGS_FILE)  # small: fail on it before fetching gigabytes
        return Path(huggingface_hub.snapshot_download(repo, allow_patterns=files))
    except (AttributeError, ImportError, TypeError) as error:  # which no name and no connection leads to
        raise ConfigurationError(
            f"huggingface_hub {huggingface_hub.__version__} has failed ({error!r}). Try another release of it."
        ) from error
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's, and the disk's
        cause = " ".join(str(error.__cause__ or error).split())
        raise CheckpointError(
            f"There is no folder {repo}, and its {SETTINGS_FILE} and weights can't be downloaded from the Hugging Face "
            f"hub ({cause}). Check the name and the connection, or pass a folder that holds the model."
        ) from error
