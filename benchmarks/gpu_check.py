"""On a GPU box, with nothing installed: runs the GPU tests and the benchmark, and says what it could not run."""

import importlib.util
import subprocess
import sys
import time

SECONDS = 570
STREAMS = (1, 8, 32, 64)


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

    bench = LocalBench(Settings("seeded", device="cuda"))
    for streams in STREAMS:
        print(describe(bench.run(streams, rounds=5, tokens=150)), end="\n\n", flush=True)
    bench.runtime.close()


def main() -> int:
    deadline = time.monotonic() + SECONDS
    box = missing("torch", "numpy", "safetensors", "tokenizers", "yaml") or no_gpu()
    tests = box or missing("pytest")
    pytest = ["-m", "pytest", "-q", "-rs", "--tb=short", "-p", "no:cacheprovider"]
    checks = {
        "kernels and the sampler": (tests or missing("triton"), [*pytest, "-m", "kernels", "tests/kernels"]),
        "parity, graphs and host waits": (tests, [*pytest, "-m", "gpu", "tests/gpu"]),
        f"benchmark at {STREAMS} streams": (box, ["-c", "from benchmarks.gpu_check import benchmark; benchmark()"]),
    }
    results = {}
    if not tests and (obstacle := missing("onnxruntime", "torchaudio")):
        print(f"NOT RUN: the starter on the GPU, whose voices need enrolling: {obstacle}")
    for name, (obstacle, arguments) in checks.items():
        if obstacle:
            results[name] = f"NOT RUN: {obstacle}"
            continue
        try:
            done = subprocess.run([sys.executable, *arguments], timeout=deadline - time.monotonic(), check=False)
            results[name] = "FAILED" if done.returncode else "passed"
        except subprocess.TimeoutExpired:
            results[name] = "NOT RUN to its end: the ten minutes were up"
    print("\n".join(f"{name}: {result}" for name, result in results.items()))
    return 0 if set(results.values()) == {"passed"} else 1


if __name__ == "__main__":
    raise SystemExit(main())
