"""Measure first audio, real-time factor and throughput."""

import argparse
import json
from typing import Any

from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.options import EngineOptions


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 4000:
        raise argparse.ArgumentTypeError(f"must be an integer from 1 to 4000, not {text!r}")
    return int(text)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--concurrency", type=_count, default=1, metavar="N", help="streams at once (%(default)s)")
    add("--rounds", type=_count, metavar="N", help="requests that each stream sends in turn (1 on a CPU, else 5)")
    add("--tokens", type=_count, default=150, metavar="N", help="speech tokens a request (%(default)s); not with --url")
    add("--voice", help="the default voice, or alloy with --url")
    add("--url", help="load an OpenAI-style speech server instead; --model is then sent to it")
    add("--api-key", help="sent to --url as a bearer token")
    add("--json", action="store_true", help="print one JSON object")
    add_engine_flags(parser, model="seeded")


def describe(report: dict[str, Any]) -> str:
    lines = [
        "{target}: {requests} requests, {concurrency} at a time",
        "real-time factor     {rtf:.3g}",
        "first audio          {first_audio_s:.3f} s median, {first_audio_p95_s:.3f} s p95",
        "audio seconds/second {audio_s_per_s:.3g}",
        "underruns            {underruns}",
    ]
    if "floor_rtf" in report:
        stages = ", ".join(f"{name} {seconds:.3g} s" for name, seconds in report["stage_s_per_audio_s"].items())
        gpu = ", GPU {peak_gpu_memory_gb:.1f} GB" if report["peak_gpu_memory_gb"] else ""
        lines += [
            "per audio second     " + stages,
            "peak memory          {peak_memory_gb:.2f} GB" + gpu,
            "full-size floor      {floor_rtf:.3g} ({read_gb_per_s:.0f} GB/s, {gflop_per_s:.0f} GFLOP/s)",
            "floors               {floors:.2f}",
        ]
    return "\n".join(lines).format(**report)


def run(args: argparse.Namespace) -> None:
    if args.url:
        from cosyserve.bench.remote import RemoteBench

        report = RemoteBench(args.url, args.model, args.voice, args.api_key).run(args.concurrency, args.rounds or 5)
    else:
        from cosyserve.bench.local import LocalBench

        bench = LocalBench(EngineOptions(**engine_arguments(args)), args.voice)
        with bench.engine as engine:
            rounds = args.rounds or (1 if engine.lifecycle.platform.name == "cpu" else 5)
            report = bench.run(args.concurrency, rounds, args.tokens)
    print(json.dumps(report) if args.json else describe(report))
