"""Runs tests/runner/kernels under Triton's interpreter."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("which", ["not heavy", pytest.param("heavy", marks=pytest.mark.heavy)])
def test_the_kernels_pass_their_tests_when_interpreted(which):
    """In a process of its own, since Triton reads the switch when a kernel is defined."""
    pytest.importorskip("triton")
    marks = f"kernels and {which}"
    command = [sys.executable, "-m", "pytest", "-q", "-m", marks, "-p", "no:cacheprovider", "tests/runner/kernels"]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout
