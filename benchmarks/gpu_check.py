"""On a GPU box, with nothing installed: runs the GPU tests and the benchmark, and says what it could not run."""

import importlib.util
import subprocess
import sys
import time

SECONDS = 570
TENSORRT_SECONDS = 3600  # on top of those, since a first run builds six plans
STREAMS = (1, 8, 32, 64)
OWN_CHECKS = ("tests/gpu/test_hand_over.py", "tests/gpu/test_tensorrt.py")


def missing(*modules: str) -> str:
    absent = [module for module in modules if importlib.util.find_spec(module) is None]
    return f"{', '.join(absent)} not installed" if absent else ""


def no_gpu() -> str:
    import torch

    if not torch.cuda.is_available():
        return "torch sees no CUDA device"
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Python {sys.version.split()[0]}", flush=True)
    return ""


def benchmark() -> None:
    from cosyserve.bench.local import LocalBench
    from cosyserve.cli.commands.bench import describe
    from cosyserve.engine.settings import Settings

    bench = LocalBench(Settings("seeded", device="cuda", vocoder_backend="torch"))
    for streams in STREAMS:
        print(describe(bench.run(streams, rounds=5, tokens=150)), end="\n\n", flush=True)
    bench.runtime.close()


def no_tensorrt() -> str:
    if missing("tensorrt") and missing("tensorrt_rtx"):
        return "neither tensorrt nor tensorrt-rtx is installed"
    return missing("onnx", "tqdm")


def run(checks: dict[str, tuple[str, list[str]]], seconds: float) -> dict[str, str]:
    """Each check is what stands in its way, if anything, and its arguments to Python."""
    deadline, results = time.monotonic() + seconds, {}
    for name, (obstacle, arguments) in checks.items():
        if obstacle:
            results[name] = f"NOT RUN: {obstacle}"
            continue
        try:
            done = subprocess.run([sys.executable, *arguments], timeout=deadline - time.monotonic(), check=False)
            results[name] = "FAILED" if done.returncode else "passed"
        except subprocess.TimeoutExpired:
            results[name] = f"NOT RUN to its end: {seconds:.0f} s were up"
    return results


def main() -> int:
    box = missing("torch", "numpy", "safetensors", "tokenizers", "yaml") or no_gpu()
    tests = box or missing("pytest")
    pytest = ["-m", "pytest", "-q", "-rs", "--tb=short", "-p", "no:cacheprovider"]
    gpu = [*pytest, "-m", "gpu"]
    checks = {
        "kernels and the sampler": (tests or missing("triton"), [*pytest, "-m", "kernels", "tests/kernels"]),
        "the hand-over on CUDA streams, with a stand-in engine": (tests, [*gpu, "tests/gpu/test_hand_over.py"]),
        "parity, graphs and host waits": (tests, [*gpu, "tests/gpu", *(f"--ignore={file}" for file in OWN_CHECKS)]),
        f"benchmark at {STREAMS} streams": (box, ["-c", "from benchmarks.gpu_check import benchmark; benchmark()"]),
    }
    engines = {
        "TensorRT against upstream and torch": (tests, [*gpu, "tests/gpu/test_tensorrt.py"]),
        "TensorRT's full-size self-check and times": (box, ["-m", "benchmarks.backends", "tensorrt"]),
    }
    if not tests and (obstacle := missing("onnxruntime")):
        print(f"NOT RUN: the starter on the GPU, whose voices need enrolling: {obstacle}")
    absent = no_tensorrt()
    results = run(checks, SECONDS) | ({} if absent else run(engines, TENSORRT_SECONDS))
    print("\n".join(f"{name}: {result}" for name, result in results.items()))
    if absent or box:
        print(f"TensorRT was not run: {absent or box}")
    return 0 if set(results.values()) == {"passed"} else 1


if __name__ == "__main__":
    raise SystemExit(main())
