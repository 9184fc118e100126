"""What is checked without a fault. Each check returns what it measured, for the table."""

import sys
import time
from pathlib import Path

from gpu_check.fault_checks import least_accuracy
from gpu_check.job import Job, Settings, gpt_job, image_job, read_events, steps_a_second, steps_job
from gpu_check.site import ROOT, Site, Skip, require, torch_folder

MEBIBYTE = 1 << 20

SUM_SCRIPT = """\
import sys, torch, torch.distributed as dist

assert dist.get_backend() == {"cuda": "nccl", "cpu": "gloo"}[sys.argv[1]]
total = torch.ones(1, device=sys.argv[1])
dist.all_reduce(total)
assert total.item() == dist.get_world_size()
dist.destroy_process_group()
"""


def libraries(site: Site) -> str:
    """a program that seeds libtorch first still gets CUDA, with the NCCL and NVRTC of its torch"""
    # The real module is loaded in every mode, as far as it gets without a driver.
    module = site.programs / "lib/libtroupe_cuda.so"
    wheels = torch_folder().parent / "nvidia"
    if not module.exists() or not list(wheels.glob("*/lib/libnvrtc-builtins.so.*")):
        raise Skip("it needs the CUDA module, and a torch that came with NVIDIA's wheels")
    decoys = site.out / "decoys"
    decoys.mkdir(exist_ok=True)
    (decoys / "libnccl.so.2").write_text("stands for a site's older NCCL")
    variables = {"TROUPE_CUDA_MODULE": str(module), "LD_LIBRARY_PATH": site.search_first(decoys)}
    lines = site.run("libraries", site.programs / "bin/check_worker", module, **variables)
    for line in lines.splitlines():
        no_gpu = site.mode != "gpu" and ("NVIDIA driver" in line or "finds no device" in line)
        require(no_gpu or not line.startswith("refused"), line)
    loaded = [Path(line.removeprefix("loaded ")) for line in lines.splitlines()]
    for name in ("libnccl.so", "libnvrtc-builtins.so"):
        found = [path.resolve() for path in loaded if path.name.startswith(name)]
        require(len(found) == 1 and wheels.resolve() in found[0].parents, f"{name} is {found}")
    return "torch's own"


def conformance(site: Site) -> str:
    """the suite of communicators and worlds, with ranks that share one card"""
    back_end = {"gpu": "nccl", "simulated": "nccl-double", "cpu": "shared-memory"}[site.mode]
    suite = site.programs / "bin/comm_conformance_test"
    site.run("conformance", suite, "--report_level=short", "--color_output=no", "--", back_end)
    return f"on {back_end}"


def train(site: Site) -> str:
    """Fashion-MNIST on one worker, then on --workers"""
    results = []
    for count in (1, site.workers):
        began = time.time()
        settings = {"job.workers": count, "job.epochs": site.epochs or 20}
        job = image_job(site, f"train-{count}", settings)
        del job.settings["job.program"]
        job.run().require_every_step_once(lost_workers=0)
        steps, accuracy = job.all("step"), job.score("accuracy")
        require(accuracy >= least_accuracy(site), f"the accuracy is only {accuracy:.4f}")
        pace = f", {steps_a_second(steps):.0f} steps/s from {steps[0]['time'] - began:.1f} s on"
        results.append(f"on {count}: accuracy {accuracy:.4f}" + pace * (site.mode == "gpu"))
    return "; ".join(results)


def graph(site: Site) -> str:
    """job.cuda-graph gives the same loss as plain passes, for gpt, cnn and two-tower"""
    steps = {"job.steps": 30, "job.workers": 2}
    names = ",".join(f"class {number}" for number in range(10))
    models: dict[str, Settings] = {
        "gpt": {"model.dropout": 0.1},
        "cnn": {"job.model": "cnn", "model.channels": 4, "job.micro-batch": 500},
        "two-tower": {"job.model": "two-tower", "model.names": names},
    }
    for model, settings in models.items():
        make = gpt_job if model == "gpt" else steps_job
        plain, recorded = (
            make(site, f"{model}-graph-{on}", {**steps, **settings, "job.cuda-graph": on}).run()
            for on in ("false", "true")
        )
        losses = plain.score("loss"), recorded.score("loss")
        require(abs(losses[1] / losses[0] - 1) < 0.01, f"the losses of {model} are {losses}")
    return "the same losses"


def measured(job: Job) -> Job:
    (job.faults / "measure").touch()
    return job.run()


def memory(site: Site) -> str:
    """neither taking over the state nor a recording needs a second copy on the GPU"""
    if site.device == "cpu":
        raise Skip("it measures a GPU")
    scale = 4 if site.mode == "gpu" else 1
    hidden = 16384 * scale
    state = 12 * hidden * 795 / MEBIBYTE
    large = {"model.hidden": hidden, "job.steps": 1, "job.workers": 2}
    source, newcomer = peaks_of(steps_job(site, "memory-state", large))
    require(newcomer - source < state / 2, f"{newcomer:.0f} MiB against {source:.0f} on the source")

    wide = {"model.hidden": 2048 * scale, "job.batch": 4096, "job.steps": 6, "job.workers": 1}
    (plain,) = peaks_of(steps_job(site, "memory-plain", wide))
    (recorded,) = peaks_of(steps_job(site, "memory-graph", {**wide, "job.cuda-graph": "true"}))
    require(recorded < 1.3 * plain, f"{recorded:.0f} MiB with a recording, against {plain:.0f}")
    return (
        f"{newcomer - source:.0f} MiB to take over {state:.0f}; recording {recorded / plain:.2f}x"
    )


def peaks_of(job: Job) -> list[float]:
    return [int(peak) / MEBIBYTE for peak in measured(job).printed("peak")]


def interface(site: Site) -> str:
    """an interface that nccl.conf names is left alone"""
    if site.device == "cpu":
        raise Skip("only NCCL reads that file")
    job = steps_job(site, "interface", {"job.steps": 1, "job.workers": 2})
    (site.out / "nccl.conf").write_text("NCCL_SOCKET_IFNAME=lo\n")
    job.environment["NCCL_CONF_FILE"] = str(site.out / "nccl.conf")
    job.environment.pop("NCCL_SOCKET_IFNAME", None)
    # NCCL copies the file into the environment, and the simulation does not.
    chosen = set(measured(job).printed("interface"))
    require(chosen <= {"lo", "none"}, f"NCCL_SOCKET_IFNAME is {chosen}")
    return "left alone"


def groups(site: Site) -> str:
    """a group sums over NCCL, and replaces a worker that dies or spoils its GPU; a graph of two"""
    site.run("groups", site.programs / "bin/group_check", site.device)
    return "right sums and losses"


def launch(site: Site) -> str:
    """a launched script sums a tensor on each GPU"""
    if site.mode == "simulated":
        raise Skip("a script brings its own NCCL")
    script = site.out / "sum.py"
    script.write_text(SUM_SCRIPT)
    count, gpus = ("gpu", 1) if site.mode == "gpu" else (2, 0)
    flags = (f"--nproc-per-node={count}", f"--gpus-per-worker={gpus}", "--init-method=env")
    troupe = site.programs / "bin/troupe"
    site.run("launch", troupe, "launch", *flags, script, site.device, PYTHON_EXEC=sys.executable)
    return "the right sum"


def speed(site: Site) -> str:
    """gpt of 124M parameters in bfloat16 beside PyTorch, eager and compiled"""
    if site.mode == "simulated":
        raise Skip("a simulation's speed means nothing")
    settings = {"job.precision": "bfloat16", "job.workers": 1, "job.steps": 60, "job.log-every": 10}
    sizes = {"layers": 12, "width": 768, "heads": 12, "context": 1024, "vocabulary": 50304}
    large = {f"model.{key}": size for key, size in sizes.items()} if site.mode == "gpu" else {}
    job = gpt_job(site, "speed", {**settings, **large, "optimizer.lr": 3e-4})
    del job.settings["job.program"]
    paces = {"troupe": steps_a_second(job.run().all("step")[2:])}
    for form in ("eager", "compile") if site.mode == "gpu" else ("eager",):
        out = site.out / f"speed-{form}"
        peer = (sys.executable, "-B", "-m", "bench.peers.lone_train")
        site.run(out.name, *peer, job.file, out, form, PYTHONPATH=str(ROOT))
        paces[f"PyTorch ({form})"] = steps_a_second(read_events(out, "step")[2:])
    figures = ", ".join(f"{name} {pace:.2f}" for name, pace in paces.items())
    return f"steps/s{'' if large else ' of a tiny gpt'}: {figures}"
