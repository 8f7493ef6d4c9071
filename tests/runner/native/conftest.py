import pytest

from cosyserve.runner.kernels.native.library import runnable
from cosyserve.runner.platforms import choose_platform


@pytest.fixture(scope="session")
def native():
    """What `--dtype auto` gives on this CPU."""
    if not runnable():
        pytest.skip("there are no native kernels for this CPU")
    platform = choose_platform("cpu")
    assert platform.native, "they aren't built: run `make test`, which installs them"
    return platform
