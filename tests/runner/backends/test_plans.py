"""Real plans for the starter, built by tensorrt-rtx in real processes, and the cache that holds them."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from cosyserve.cli.main import main
from cosyserve.models.checkpoint import open_checkpoint
from cosyserve.options import EngineOptions
from cosyserve.runner.backends.choose import graph_of
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.store import Entry
from cosyserve.runner.trt import library, plans
from cosyserve.runner.trt.progress import progress
from cosyserve.runner.trt.session import TensorRtSession
from tests.runner.backends.stand_in import StandIn, pretend_cuda
from tests.support import CPU, ROOMY, ROOT, build_loop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tensorrt-rtx's wheels are for Linux")

BUILD = ["tensorrt", "build", "--model", "starter", "--target", "sm_89"]
COMMAND = [sys.executable, "-m", "cosyserve", *BUILD]
# root ignores a folder's mode unless it gives that right up
OBEYING = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
LOAD = """
import pathlib, signal, sys
from cosyserve.runner.backends.store import Entry
if sys.argv[2:]:
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
print(Entry(pathlib.Path(sys.argv[1]), "vocoder", ".plan", ()).load(lambda: bytes(300_000), len))
"""


def launch(*command, room=None):
    """A process, which can write `room` bytes to a file."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} if room else None
    return subprocess.Popen(command, env=environment, preexec_fn=limit if room else None, **options)  # noqa: PLW1509


def finish(process):
    out, log = process.communicate()
    return SimpleNamespace(status=process.returncode, out=out, log=log)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    return folder, [finish(process) for process in [launch(*COMMAND, "--out", folder) for _ in range(4)]]


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "plans")


def test_four_processes_that_start_together_build_each_plan_once(built):
    folder, results = built
    assert [result.status for result in results] == [0] * 4, results
    log, files = "".join(result.log for result in results), contents(folder)
    assert [log.count(f"Building the {network}'s plan") for network in ("vocoder", "flow")] == [1, 1]
    assert "Waiting for another process" in log
    assert sorted(name.split("-")[0] for name in files) == ["flow", "vocoder"]
    for name, plan in files.items():
        assert name.endswith(".plan") and len(plan) > 2e6
        assert all(name in result.out for result in results)


def test_an_engine_finds_and_loads_what_the_command_built(folder, times, monkeypatch):
    starter = open_checkpoint("starter")
    stand_in = StandIn(*(graph_of(network, starter, torch.bfloat16) for network in ("vocoder", "flow")))
    pretend_cuda(monkeypatch, stand_in.calls)
    stand_in.replace_runtime(monkeypatch, "tensorrt_rtx")
    monkeypatch.setenv("COSYSERVE_PLAN_DIR", str(folder))
    before = contents(folder)
    build_loop(starter, replace(CPU, name="cuda", dtype=torch.bfloat16), EngineOptions(flow_backend="tensorrt"), ROOMY)
    loaded = {call.arguments[0] for call in stand_in.calls if call.method == "deserialize_cuda_engine"}
    assert loaded == set(before.values())
    assert {name for name in contents(folder) if not name.endswith(".kernels")} == before.keys()


def test_only_the_vocoders_plan_is_built_for_capture(graphs, monkeypatch):
    rtx, flags = library.Library("tensorrt_rtx"), []

    def build(builder, network, config):
        flags.append(config.get_flag(rtx.api.BuilderFlag.REQUIRE_USER_ALLOCATION))
        return b"a plan"

    monkeypatch.setattr(rtx.api.Builder, "build_serialized_network", build)
    for network in ("vocoder", "flow"):
        plans.Builder(rtx, 89, False).build(graphs[network])
    assert flags == [True, False]


def test_a_process_killed_in_mid_build_leaves_nothing_that_loads(tmp_path, capsys, monkeypatch):
    flags = ["--only", "flow", "--out", str(tmp_path)]
    with launch(*COMMAND, *flags) as process:
        assert any("Building the flow's plan" in line for line in process.stderr)
        process.kill()
    assert contents(tmp_path) == {}
    monkeypatch.setattr(plans.Builder, "build", lambda *_: b"a plan")
    assert main([*BUILD, *flags]) == 0, "its lock died with it"
    assert capsys.readouterr().out.endswith("\tbuilt\n")


def test_a_process_killed_in_mid_write_leaves_nothing_that_loads(tmp_path):
    assert finish(launch(sys.executable, "-c", LOAD, tmp_path, "die", room=100_000)).status == -signal.SIGXFSZ
    assert [(name[-4:], len(data)) for name, data in contents(tmp_path).items()] == [(".tmp", 100_000)]
    assert finish(launch(sys.executable, "-c", LOAD, tmp_path)).out == "300000\n"
    assert [(name[-5:], len(data)) for name, data in contents(tmp_path).items()] == [(".plan", 300_000)]


def test_a_cut_off_plan_is_rebuilt(folder):
    (plan,) = folder.glob("flow-*.plan")
    os.truncate(plan, 1_000_000)
    result = finish(launch(*COMMAND, "--only", "flow", "--out", folder))
    assert result.log.count("damaged or cut off") == 1 and result.out.endswith("\tbuilt\n")
    (plan,) = folder.glob("flow-*.plan")
    assert plan.stat().st_size > 2e6


def test_a_full_folder_is_a_clear_error_and_the_old_plan_stays(folder):
    before = contents(folder)
    result = finish(launch(*COMMAND, "--only", "flow", "--force", "--out", folder, room=100_000))
    assert result.status == 1 and result.log.splitlines()[-1].startswith(f"cosyserve: Can't write to {folder} (")
    assert contents(folder) == before


def test_a_read_only_folder_serves_what_it_has_and_is_a_clear_error_for_the_rest(folder):
    for path in folder.glob("flow-*"):
        path.unlink()
    folder.chmod(0o555)
    result = finish(launch(*OBEYING, *COMMAND, "--out", folder))
    assert result.status == 1 and result.out.endswith("already there\n")
    assert result.log.startswith(f"cosyserve: Can't write to {folder} (Permission denied)")


@pytest.mark.parametrize("fault", ["read-only", "full"])
def test_at_start_up_such_a_folder_is_a_logged_fallback(tmp_path, fault):
    tmp_path.chmod(0o555 if fault == "read-only" else 0o755)
    result = finish(launch(*OBEYING, sys.executable, "-c", LOAD, tmp_path, room=100_000 if fault == "full" else None))
    assert result.out == "300000\n" and result.log.count("so it is built at each start") == 1
    assert contents(tmp_path) == {}


def test_a_changed_byte_or_a_plan_that_does_not_load_is_rebuilt_once(tmp_path):
    entry, made = Entry(tmp_path, "vocoder", ".plan", ()), iter([b"first", b"second", b"third", b"fourth"])

    def load(*refused):
        def use(plan):
            if plan in refused:
                raise BackendError("no")
            return plan

        return entry.load(lambda: next(made), use)

    assert load() == load() == b"first"
    next(tmp_path.glob("*.plan")).write_bytes(b"fiRst")
    assert load() == b"second"
    assert load(b"second") == b"third"
    with pytest.raises(BackendError):
        load(b"third", b"fourth")
    assert list(contents(tmp_path).values()) == [b"fourth"]


def test_a_failed_build_gives_tensorrts_reason_and_leaves_the_old_plan(folder, monkeypatch, capsys):
    before = contents(folder)
    monkeypatch.setattr(plans, "export", lambda graph: b"not a graph")
    assert main([*BUILD, "--only", "flow", "--force", "--out", str(folder)]) == 1
    message = capsys.readouterr().err
    assert "couldn't parse the flow's graph" in message and "no reason" not in message
    assert contents(folder) == before


def test_ctrl_c_in_a_callback_stops_the_build_and_is_raised_after_it():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), progress(library.Library("tensorrt_rtx").api, "flow") as monitor:
        monitor.phase_start("tactics", None, 2)
        answers = [monitor.step_complete("tactics", 0)]
        signal.raise_signal(signal.SIGINT)
        answers.append(monitor.step_complete("tactics", 1))
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert answers == [True, False]


def test_the_real_runtimes_none_is_typed_and_has_its_reason(monkeypatch):
    pretend_cuda(monkeypatch, [])
    with pytest.raises(BackendError, match=r"couldn't load the plan.*Serialization"):
        TensorRtSession(library.Library("tensorrt_rtx"), bytes(1000), CPU.device)


def test_the_key_covers_all_that_a_plan_depends_on(small, tmp_path):
    def stem(graph, flavour="tensorrt", version="11.0", architecture=89, exact=False):
        builder = plans.Builder(SimpleNamespace(flavour=flavour, version=version), architecture, exact)
        return builder.entry(graph, tmp_path).stem.split("-")[-1]

    graph, tuned = (graph_of("flow", small, torch.float32) for _ in range(2))
    assert stem(graph) == stem(tuned)
    tuned.step.dit.blocks[1].up.weight[7, 3] += 1e-6
    profile = graph.signature.profile
    wider = replace(graph.signature, profile=profile._replace(most={**profile.most, "rows": 17}))
    graphs = graph, tuned, graph_of("flow", small, torch.bfloat16), replace(graph, signature=wider)
    stems = [stem(other) for other in (*graphs, replace(graph, sources=graph.sources[1:]))]
    changes = {"flavour": "tensorrt_rtx", "version": "11.1", "architecture": 90, "exact": True}
    stems += [stem(graph, **{name: value}) for name, value in changes.items()]
    assert len(set(stems)) == 9


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU needs no target")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name one: --target sm_89"),
        (["--target", "ada"], "such as sm_89, not 'ada'"),
        (["--target", "sm_52"], "sm_86, sm_89"),
        (["--target", "sm_75", "--dtype", "bfloat16"], "sm_75 has no bfloat16"),
        (["--target", "sm_89", "--model", "/no/such"], "is not a folder"),
        (["--target", "sm_89", "--out", __file__], "Can't write to"),
    ],
)
def test_bad_flags_are_named(flags, message, capsys):
    assert main(["tensorrt", "build", *flags]) == 1
    assert message in capsys.readouterr().err
