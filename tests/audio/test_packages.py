"""Late imports, with a stand-in for ONNX Runtime, so that no telemetry is ever on."""

import os
import re
import subprocess
import sys

import pytest

from cosyserve import ConfigurationError
from cosyserve.audio.packages import need, need_onnxruntime
from tests.support import ROOT

STAND_IN = """
import os
seen = [os.environ.get("ORT_DISABLE_TELEMETRY")]
def disable_telemetry_events():
    seen.append("disabled")
"""


@pytest.mark.parametrize(("chosen", "seen"), [(None, ["1", "disabled"]), ("1", ["1", "disabled"]), ("0", ["0"])])
def test_telemetry_is_off_before_the_import_unless_the_user_turned_it_on(tmp_path, monkeypatch, chosen, seen):
    (tmp_path / "onnxruntime.py").write_text(STAND_IN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # so that what was there, or nothing, comes back
    del sys.modules["onnxruntime"]
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", chosen or "")
    if chosen is None:
        del os.environ["ORT_DISABLE_TELEMETRY"]
    assert need_onnxruntime("This").seen == seen


def test_nothing_imports_onnx_runtime_another_way():
    pattern = re.compile(r"""(import|from) onnxruntime|(need|import_module)\(["']onnxruntime""")
    files = [file for folder in ("cosyserve", "benchmarks", "examples") for file in (ROOT / folder).rglob("*.py")]
    assert [file.name for file in files if pattern.search(file.read_text())] == ["packages.py"]


def test_importing_cosyserve_leaves_the_variable_alone(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = "import os; from cosyserve import Engine; print(os.environ.get('ORT_DISABLE_TELEMETRY'))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "None\n"


def test_a_broken_package_is_not_called_absent(tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("import its_library")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigurationError, match=r"can't be imported .*its_library"):
        need("broken", "This")
    with pytest.raises(ConfigurationError, match="pip install absent_package"):
        need("absent_package", "This")
