"""Two CPU processes on loopback. Run as a script, this file is one of them."""

import json
import os
import platform
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from planted import QUICK, planted_table

import worstgroup as wg

torch = pytest.importorskip("torch")
pytest.importorskip("accelerate")
pytest.importorskip("transformers")


def run(folder, methods=("ssa-cnc", "group-dro")):
    """No dropout, so that one process and two take the same steps."""
    table, nn = planted_table()[::4], torch.nn
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    inputs = table.select("core", "shortcut").to_torch().float()
    options = QUICK | {"epochs": 2, "batch_size": 127, "optimizer": "sgd", "learning_rate": 0.05}
    found = {}
    for method in methods:
        options["options"] = {"folds": 2, "first_epochs": 1} if method == "ssa-cnc" else None
        result = wg.train(module, inputs, rows=table, method=method, out=folder / method, **options)
        found[method] = nn.utils.parameters_to_vector(result.model.parameters()).tolist()
    last = result.stages["model"]["epochs"][-1]
    return found | {"group_weights": list(last["group_weights"].values())}


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_keep_the_same_group_weights(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": os.pathsep.join(
            map(str, (Path(__file__).parents[2], Path(wg.__file__).parents[1]))
        ),
    }
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, tmp_path], env=shared | {"RANK": rank, "LOCAL_RANK": rank}
        )
        for rank in "01"
    ]
    try:
        alone = run(tmp_path / "alone", ["group-dro"])
        assert [worker.wait(timeout=180) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert first == second
    assert np.ptp(first["group_weights"]) > 0.001
    for name in ("group_weights", "group-dro"):
        np.testing.assert_allclose(first[name], alone[name], atol=1e-4)


def test_a_process_that_cannot_see_the_checkpoints_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("worstgroup.neural.training.checkpoints.Checkpoints.start", lambda _: None)
    with pytest.raises(wg.InputError, match=f"{platform.node()} cannot see .*same path"):
        run(tmp_path, ["erm"])


def join_on_loopback():
    """Left to itself, torch's store would listen on every interface."""
    rank, address = int(os.environ["RANK"]), ("127.0.0.1", int(os.environ["MASTER_PORT"]))
    listener = socket.create_server(address).detach() if rank == 0 else None
    store = torch.distributed.TCPStore(*address, 2, rank == 0, master_listen_fd=listener)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)


if __name__ == "__main__":
    join_on_loopback()
    scratch = Path(sys.argv[1])
    (scratch / f"{os.environ['RANK']}.json").write_text(json.dumps(run(scratch)))
    torch.distributed.destroy_process_group()
