"""From a hub id to a folder on disk, downloading only the files that are needed."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from cosyserve.errors import CheckpointError, ConfigurationError
from cosyserve.models.files import in_folder, missing_files, needed_files
from cosyserve.models.settings import SETTINGS_FILE

logger = logging.getLogger(__name__)

COSYVOICE3 = "FunAudioLLM/Fun-CosyVoice3-0.5B-2512"
SHORT_HASH = 7  # characters; a shorter revision is a tag or a branch, such as `2`, and no commit's start


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(?:@\w[\w./-]{0,199})?", name) is not None and ".." not in name


def download(hub_id: str, lm: str | None) -> Path:
    """The folder of `ID` or `ID@REVISION` in the hub's cache. A whole model there is used without the network."""
    try:
        import huggingface_hub
    except ImportError as error:
        raise ConfigurationError(f"Downloading {hub_id} needs huggingface_hub: pip install huggingface_hub") from error
    repo, _, revision = hub_id.partition("@")
    try:
        with _asking(hub_id):
            cached = huggingface_hub.try_to_load_from_cache(repo, SETTINGS_FILE, revision=revision or None)
            if isinstance(cached, str) and not missing_files(in_folder(Path(cached).parent), lm):
                return Path(cached).parent
            has = set(huggingface_hub.list_repo_files(repo, revision=revision or None)).__contains__
    except CheckpointError:
        if not (folder := _in_cache(repo, revision, lm)):
            raise
        logger.warning("The hub can't be asked about %s, so its commit %s in the cache is used.", hub_id, folder.name)
        return folder
    if missing := missing_files(has, lm):
        raise CheckpointError(f"{hub_id} on the Hugging Face hub lacks {', '.join(missing)}.")
    logger.info("Downloading %s from the Hugging Face hub.", hub_id)
    with _asking(hub_id):
        files = needed_files(has, lm)
        return Path(huggingface_hub.snapshot_download(repo, revision=revision or None, allow_patterns=files))


def _in_cache(repo: str, revision: str, lm: str | None) -> Path | None:
    """The newest that will do. A download by commit leaves no record of which commit is `main`."""
    from huggingface_hub import CacheNotFound, scan_cache_dir

    try:
        commits = [commit for found in scan_cache_dir().repos if found.repo_id == repo for commit in found.revisions]
    except (CacheNotFound, OSError):
        return None
    for commit in sorted(commits, key=lambda commit: ("main" in commit.refs, commit.last_modified), reverse=True):
        by_hash = len(revision) >= SHORT_HASH and commit.commit_hash.startswith(revision)
        is_named = not revision or revision in commit.refs or by_hash
        if is_named and not missing_files(in_folder(commit.snapshot_path), lm):
            return commit.snapshot_path
    return None


@contextlib.contextmanager
def _asking(hub_id: str) -> Iterator[None]:
    from huggingface_hub import __version__

    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:  # which no name and no connection leads to
        raise ConfigurationError(
            f"huggingface_hub {__version__} has failed ({error!r}). Try another release of it."
        ) from error
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's, and the disk's
        cause = " ".join(str(error.__cause__ or error).split())
        raise CheckpointError(
            f"There is no folder {hub_id}, and it can't be downloaded from the Hugging Face hub ({cause}). "
            "Check the name and the connection, or pass a folder that holds the model."
        ) from error
