"""`embed`, `repair`, `predict` and `train` on three hosts, with faults, beside a local run.

The hosts are network namespaces of this script's own, with no route out. It needs Linux, root,
iproute2, and the torch and dask extras. It exits with 1 if an outcome is not the expected one.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from cases import print_header, print_row
from safetensors.numpy import load_file
from scale import make_store

import worstgroup as wg

HOSTS = {"head": "10.77.0.1", "one": "10.77.0.2", "two": "10.77.0.3"}
SCHEDULER = f"tcp://{HOSTS['head']}:8786"
TOLERANCE, LIMIT_SECONDS = 1e-5, 180
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "eth0",
    # Shorter waits than the defaults of 30, 30 and 60 seconds. Dask allows no less than 11.
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",
}
IMPATIENT = {"DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT": "3s"}
JOBS = {
    "embed": "embed model images.parquet --image path --batch-size 2 --skip-unreadable",
    "repair": "repair store --label label --method marla",
    "predict": "predict local-repair store",
    "train": "train model images.parquet --image path --label label --attributes place "
    "--method group-dro --epochs 2",
}
# The task of the second worker at which a fault lands.
FAULT_AT = {"embed": 1, "repair": 8, "predict": 2}
# The worker freezes as it starts that task, so the fault cannot miss it.
FREEZE = """
import os, signal
from distributed import WorkerPlugin

class Freeze(WorkerPlugin):
    started = 0

    def transition(self, key, start, finish, **_):
        self.started += finish == "executing"
        if finish == "executing" and self.started == {task}:
            os.kill(os.getpid(), signal.SIGSTOP)

async def dask_setup(worker):
    await worker.plugin_add(plugin=Freeze(), name="freeze")
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def namespace(host):
    return f"worstgroup-{os.getpid()}-{host}"


@contextmanager
def network():
    """The bridge is in the first host. Deleting a namespace deletes its links."""
    head = f"-n {namespace('head')}"
    with ExitStack() as made:
        for host in HOSTS:
            ip(f"netns add {namespace(host)}")
            made.callback(subprocess.run, ["ip", "netns", "delete", namespace(host)])
        ip(f"{head} link add switch up type bridge")
        for host, address in HOSTS.items():
            own = namespace(host)
            ip(f"{head} link add to-{host} type veth peer name eth0 netns {own}")
            ip(f"{head} link set to-{host} master switch up")
            ip(f"-n {own} address add {address}/24 dev eth0")
            ip(f"-n {own} link set eth0 address 02:00:00:00:00:0{address[-1]} up")
            ip(f"-n {own} link set lo up")
            # With fixed neighbours, a cut link gives no "host unreachable", only silence.
            for other in set(HOSTS.values()) - {address}:
                ip(f"-n {own} neighbour add {other} lladdr 02:00:00:00:00:0{other[-1]} dev eth0")
        yield


def wait_until(condition):
    deadline = time.monotonic() + LIMIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Nothing happened for {LIMIT_SECONDS} seconds.")
        time.sleep(0.05)


class Program(subprocess.Popen):
    """A Python module on a host, which has its own name and mounts, and asks no name server."""

    def __init__(self, folder, host, arguments, *, hidden=None, cwd=None, env=None):
        steps = [["hostname", host]]
        steps += [["mount", "--bind", folder / n, f"/etc/{n}"] for n in ("hosts", "nsswitch.conf")]
        steps += [["mount", "-t", "tmpfs", "none", folder / hidden]] if hidden else []
        steps += [["exec", sys.executable, "-m", *arguments]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        handle, self.log = tempfile.mkstemp(".log", dir=folder)
        super().__init__(
            ["ip", "netns", "exec", namespace(host), "unshare", "-m", "-u", "sh", "-c", script],
            cwd=cwd or folder,
            env=os.environ | ENVIRONMENT | {"TMPDIR": str(folder)} | (env or {}),
            stdout=handle,
            stderr=handle,
        )
        os.close(handle)

    def __exit__(self, *_):
        self.terminate()  # torchrun then stops its own processes
        self.send_signal(signal.SIGCONT)
        try:
            self.wait(10)
        except subprocess.TimeoutExpired:
            self.kill()
            self.wait()

    @property
    def output(self):
        return Path(self.log).read_text()

    @property
    def is_frozen(self):
        return "(stopped)" in Path(f"/proc/{self.pid}/status").read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.poll() is not None)
        if self.poll() is not None:
            raise RuntimeError(self.output)


def make_inputs(folder):
    """The network has no dropout, whose masks would differ between one process and two."""
    import torch
    from PIL import Image
    from transformers import ViTConfig, ViTForImageClassification

    (folder / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{at} {host}\n" for host, at in HOSTS.items())
    )
    (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    make_store(folder / "store", 400_000, 256, 2)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 4}
    config = ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    ViTForImageClassification(config).save_pretrained(folder / "model")
    (folder / "model/preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
    )
    rng, paths = np.random.default_rng(0), [f"images/{row}.png" for row in range(320)]
    labels, places = rng.integers(2, size=(2, len(paths)))
    (folder / "images").mkdir()
    for path, label in zip(paths, labels, strict=True):
        pixels = rng.integers(200, size=(16, 16, 3)) + 50 * label
        Image.fromarray(pixels.astype(np.uint8)).save(folder / path)
    table = pl.DataFrame({"path": paths, "label": labels, "place": places})
    table.write_parquet(folder / "images.parquet")


def numbers(job, out):
    """The features, the correction, the probabilities or the weights."""
    if job == "embed":
        return wg.open_store(out).features[:]
    if job == "repair":
        return wg.load(out).correction.weight
    if job == "predict":
        return pl.read_parquet(out).select("p_0", "p_1").to_numpy()
    weights = load_file(out / "model.safetensors")
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])


class Trials:
    """Each scenario returns whether its outcome is the expected one, and that outcome in words."""

    def __init__(self, folder, running):
        self.folder, self.running, self.local = folder, running, {}
        options = ["--host", HOSTS["head"], "--no-dashboard", "--dashboard-address"]
        self.scheduler = Program(folder, "head", ["dask", "scheduler", *options, "127.0.0.1:0"])
        running.enter_context(self.scheduler).wait_for("Scheduler at")
        self.first = None

    def run(self, scenario, job, *details):
        for needed in ["repair", job] if job == "predict" else [job]:
            if needed not in self.local:
                self.run_locally(needed)
        self.job, self.out = job, self.path(job, "remote")
        with ExitStack() as self.trial:
            return scenario(self, *details)

    def path(self, job, where):
        if where == "remote":
            where = Path(tempfile.mkdtemp(dir=self.folder)) / where
        return self.folder / f"{where}-{job}{'.parquet' if job == 'predict' else ''}"

    def run_locally(self, job):
        out = self.path(job, "local")
        with Program(self.folder, "head", ["worstgroup", *JOBS[job].split(), "--out", out]) as run:
            if run.wait(LIMIT_SECONDS):
                raise RuntimeError(run.output)
        self.local[job] = numbers(job, out)
        assert self.local[job].any()

    def worker(self, host, *more, hidden=None):
        """It starts in another folder than the job, as on a real cluster."""
        arguments = ["dask", "worker", SCHEDULER, "--host", HOSTS[host], "--nthreads", 1]
        arguments += ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *more]
        worker = Program(self.folder, host, arguments, hidden=hidden, cwd="/")
        (self.running if host == "one" else self.trial).enter_context(worker)
        worker.wait_for("Registered to")
        return worker

    def workers(self, *more, hidden=None):
        """The first stays from trial to trial. The second is new, and meets the fault."""
        self.first = self.first or self.worker("one")
        return self.worker("two", *more, hidden=hidden)

    def start(self, *launcher, host="head", **options):
        arguments = [*launcher, "worstgroup", *JOBS[self.job].split(), "--out", self.out]
        arguments += [] if launcher else ["--scheduler", SCHEDULER]
        return self.trial.enter_context(Program(self.folder, host, arguments, **options))

    def frozen(self, **options):
        worker = self.workers("--preload", FREEZE.format(task=FAULT_AT[self.job]))
        run = self.start(**options)
        wait_until(lambda: worker.is_frozen or run.poll() is not None)
        if not worker.is_frozen:
            raise RuntimeError(f"The job ended before the fault.\n{run.output}")
        return worker, run

    def agrees(self, *runs):
        if failed := [run for run in runs if run.wait(LIMIT_SECONDS)]:
            return False, failed[0].output
        found, local = numbers(self.job, self.out), self.local[self.job]
        gap = np.abs(found - local).max() if found.shape == local.shape else np.inf
        return gap <= TOLERANCE, f"Differs by {gap:.0e}" if gap else "Identical"

    def refuses(self, run, outcome, *words):
        run.wait(LIMIT_SECONDS)
        errors = [line for line in run.output.splitlines() if line.startswith("Error: ")]
        is_clear = errors and all(word in errors[0] for word in words)
        is_misleading = any(text in run.output for text in ("--skip", "--allow", "it again"))
        is_expected = run.returncode and is_clear and not is_misleading
        return bool(is_expected), outcome if is_expected else run.output

    def well(self):
        self.workers()
        return self.agrees(self.start())

    def killed(self):
        worker, run = self.frozen()
        worker.kill()
        return self.agrees(run)

    def cut(self):
        worker, run = self.frozen()
        port = f"-n {namespace('head')} link set to-two"
        ip(f"{port} nomaster")
        self.trial.callback(ip, f"{port} master switch")
        worker.send_signal(signal.SIGCONT)
        return self.agrees(run)

    def blind(self, hidden):
        self.workers(hidden=hidden)
        words = HOSTS["two"], "on two", str(self.folder / hidden), "same path"
        return self.refuses(self.start(), "An error names the worker", *words)

    def all_killed(self):
        worker, run = self.frozen(env=IMPATIENT)
        worker.kill()
        self.stop_first()
        return self.refuses(run, "An error says so", "no workers", SCHEDULER)

    def no_workers(self):
        self.stop_first()
        return self.refuses(self.start(env=IMPATIENT), "An error says so", "no workers", SCHEDULER)

    def stop_first(self):
        if self.first:
            self.first.kill()
        self.first = None

    def scheduler_killed(self):
        _, run = self.frozen()
        self.scheduler.kill()
        return self.refuses(run, "An error says so", "could not finish", SCHEDULER)

    def two_processes(self):
        launcher = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 -m"
        return self.agrees(self.start(*launcher.split(), env={"GLOO_SOCKET_IFNAME": "lo"}))

    def two_hosts(self, is_shared=True):
        launcher = f"torch.distributed.run --nnodes 2 --master-addr {HOSTS['one']} --node-rank"
        first = self.start(*launcher.split(), 0, "-m", host="one")
        hidden = None if is_shared else self.out.parent
        second = self.start(*launcher.split(), 1, "-m", host="two", hidden=hidden)
        if is_shared:
            return self.agrees(first, second)
        return self.refuses(first, "An error names the host", "machine two", "same path")


PASSES = ("embed", "repair", "predict")
SCENARIOS = [
    ("All is well", Trials.well, PASSES),
    ("A worker is killed", Trials.killed, PASSES),
    ("A worker's link is cut", Trials.cut, PASSES),
    ("A worker cannot see the store", Trials.blind, PASSES[1:], "store"),
    ("A worker cannot see the images", Trials.blind, ["embed"], "images"),
    ("A worker cannot see the model", Trials.blind, ["embed"], "model"),
    ("Every worker is killed", Trials.all_killed, ["repair"]),
    ("There is no worker", Trials.no_workers, ["predict"]),
    ("The scheduler is killed", Trials.scheduler_killed, ["predict"]),  # the last to use Dask
    ("Two processes on one host", Trials.two_processes, ["train"]),
    ("One process on each of two hosts", Trials.two_hosts, ["train"]),
    ("A host cannot see the output folder", Trials.two_hosts, ["train"], False),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--only", nargs="+", default=[""], help="Words of the scenarios to run.")
    wanted, are_expected = parser.parse_args(), []
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that all is removed
    with tempfile.TemporaryDirectory() as scratch, network(), ExitStack() as running:
        make_inputs(folder := Path(scratch).resolve())
        trials = Trials(folder, running)
        print_header("Scenario", "Job", "Outcome")
        for name, scenario, jobs, *details in SCENARIOS:
            for job in jobs:
                if job in wanted.jobs and any(word in name for word in wanted.only):
                    is_expected, outcome = trials.run(scenario, job, *details)
                    print_row(name, f"`{job}`", outcome if is_expected else f"FAILED: {outcome}")
                    are_expected.append(is_expected)
    sys.exit(not all(are_expected))


if __name__ == "__main__":
    main()
