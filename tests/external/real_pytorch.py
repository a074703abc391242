"""Real PyTorch on the local executor. MUSTER_PYTORCH names a Python that has torch, so this is run by hand:

MUSTER_PYTORCH=/path/to/python target/venv/bin/pytest tests/external/real_pytorch.py
"""

import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Server
from machines import two_machines
from manifests import apply, ending, members, outputs, training
from rig import eventually

# Each rank writes down its process, and adds up the ranks until rank 0 sees the file "go".
SCRIPT = """
import os, pathlib, sys, time
import torch, torch.distributed as group
here = pathlib.Path(sys.argv[1])
group.init_process_group("gloo")
rank = group.get_rank()
while True:
    sums = torch.tensor([rank + 1, int(rank == 0 and (here / "go").exists())])
    group.all_reduce(sums)
    (here / f"rank-{rank}-process-{os.getpid()}").touch()
    if sums[1]:
        break
    time.sleep(0.1)
sys.stdout.write(f"rank {rank} of {group.get_world_size()} has {int(sums[0])}\\n")
sys.stdout.flush()
group.barrier()
group.destroy_process_group()
"""


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    (tmp_path / "sum.py").write_text(SCRIPT)
    with Server(tmp_path / "data", "embedded", "--resource", "cpu=2", command="up") as running:
        yield running


def processes(directory: Path, rank: int) -> list[int]:
    return [int(file.name.split("-")[-1]) for file in directory.glob(f"rank-{rank}-*")]


@pytest.mark.parametrize("kills", [0, 1])
@pytest.mark.parametrize("is_elastic", [False, True])
def test_three_replicas_complete_an_all_reduce(server: Server, tmp_path: Path, is_elastic: bool, kills: int) -> None:
    python = os.environ["MUSTER_PYTORCH"]
    script = [str(tmp_path / "sum.py"), str(tmp_path)]
    if is_elastic:
        sent = training("PyTorchJob", "sum", "1Gi", Worker=(3, [python, "-m", "torch.distributed.run", *script]))
        sent["spec"]["elasticPolicy"] = {"minReplicas": 3, "maxReplicas": 3, "nProcPerNode": 1, "maxRestarts": 0}
    else:
        sent = training("PyTorchJob", "sum", "1Gi", Master=(1, [python, *script]), Worker=(2, [python, *script]))
    apply(server, sent)
    if kills:
        (victim,) = eventually(lambda: processes(tmp_path, 2), "the first all-reduce", 120)
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: len(processes(tmp_path, 2)) > 1, "an all-reduce after the kill", 200)
    (tmp_path / "go").touch()
    assert ending(server, "pytorchjob/sum") == "Succeeded"
    shown = outputs(server, "pytorchjobs/default/sum")
    states = members(server, "pytorchjobs/default/sum")
    assert all(f"rank {rank} of 3 has 6\n" in shown for rank in range(3)), shown
    assert any(each["state"] == "FAILED" for each in states) == bool(kills)


# Each rank has half of the data. Only together do they learn that y = 2a + 3b.
TRAINING = """
import torch, torch.distributed as group
group.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
inputs = torch.eye(2)[group.get_rank()]
for _ in range(50):
    optimiser.zero_grad()
    ((model(inputs) - inputs @ torch.tensor([2.0, 3.0])) ** 2).sum().backward()
    optimiser.step()
print("learned", [round(weight, 3) for weight in model.module.weight[0].tolist()], flush=True)
group.barrier()
group.destroy_process_group()
"""


def test_a_model_is_trained_across_two_executors(tmp_path: Path) -> None:
    command = [os.environ["MUSTER_PYTORCH"], "-c", TRAINING]
    sent = training("PyTorchJob", "fit", Master=(1, command), Worker=(1, command))
    for role in sent["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
    with two_machines(tmp_path) as server:
        apply(server, sent)
        assert ending(server, "pytorchjob/fit") == "Succeeded"
        assert outputs(server, "pytorchjobs/default/fit").count("learned [2.0, 3.0]") == 2
        assert {each["executor"] for each in members(server, "pytorchjobs/default/fit")} == {"left", "right"}
