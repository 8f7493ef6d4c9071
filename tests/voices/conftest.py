import pytest

from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.voices.library import VoiceLibrary


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty store and an empty cache."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home" / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home" / "cache"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def starter():
    return open_checkpoint("starter")


@pytest.fixture
def voices(home, starter):
    voices = VoiceLibrary(starter)
    yield voices
    voices.close()
