"""Build TensorRT plans ahead of serving."""

import argparse
from pathlib import Path


def add_flags(parser: argparse.ArgumentParser) -> None:
    about = "Build the vocoder's and the flow's plans, unless they are there, and print their paths."
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    add = actions.add_parser("build", help=about, description=about, allow_abbrev=False).add_argument
    add("--model", default="starter", help="starter, cosyvoice3, cosyvoice3-rl, seeded, a hub id or a folder (starter)")
    add("--out", type=Path, metavar="DIR", help="where plans go (where serve looks: COSYSERVE_PLAN_DIR, or the cache)")
    add("--target", metavar="sm_NN", help="the GPU's architecture (this machine's); any other needs tensorrt-rtx")
    add("--device", default="auto", help="which of this machine's GPUs: auto or cuda:N")
    add("--dtype", default="auto", choices=("auto", "float32", "bfloat16"), help="the one that serve will get")
    add("--only", choices=("vocoder", "flow"), help="build one network's plan")
    add("--force", action="store_true", help="build even if there is a plan, which stays until the new one is whole")


def run(args: argparse.Namespace) -> None:
    from cosyserve.engine.assembly import plan_folder
    from cosyserve.models.checkpoint import open_checkpoint
    from cosyserve.runner.backends.choose import NETWORKS
    from cosyserve.runner.trt.ahead import build_plans, choose_builder

    builder, gpu = choose_builder(args.target, args.device, args.dtype)
    networks, folder = [args.only] if args.only else NETWORKS, args.out or plan_folder()
    for path, built in build_plans(open_checkpoint(args.model), networks, builder, gpu, folder, args.force):
        print(f"{path}\t{path.stat().st_size / 1e6:.1f} MB\t{'built' if built else 'already there'}", flush=True)
