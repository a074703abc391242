"""Work that spans plain machines, and machines that are drained, leave or are removed."""

import json
import sys
import time

import pytest

from harness import command_job, submit
from machines import ADDRESSES, attach, two_machines
from manifests import apply, ending, manifest, members, outputs, pod_spec, training
from rig import eventually

TRAINER = "trainer.kubeflow.org/v1alpha1"
OWN_ADDRESS = {"name": "OWN_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}

# The leader listens on its own address alone, so the other reaches it only if it was told that one.
MEET = """
import os, socket, sys, time
rank, leader, port = (os.environ[name] for name in sys.argv[1:])
if rank == "0":
    print(socket.create_server((os.environ["OWN_ADDRESS"], int(port))).accept()[0].recv(100).decode())
else:
    while (connection := socket.socket()).connect_ex((leader, int(port))):
        time.sleep(0.1)
    connection.sendall(f"rank {rank} is here".encode())
"""


@pytest.fixture
def server(tmp_path):
    with two_machines(tmp_path) as running:
        yield running


def whole_machine(pod):
    main = pod["containers"][0]
    main["env"] = [OWN_ADDRESS]
    main["resources"] = {"requests": {"cpu": "1", "memory": "64Mi", "ephemeral-storage": "1Mi"}}
    return pod


def executors(jobs):
    return sorted(job["executor"] for job in jobs)


def test_a_gangs_members_learn_their_ranks_and_meet(server):
    pair = {"armadaproject.io/gangId": "pair", "armadaproject.io/gangCardinality": "2"}
    program = MEET + "print(os.environ['MUSTER_GANG_SIZE'], os.environ['MUSTER_GANG_ADDRESSES'])"
    member = command_job(sys.executable, "-c", program, "MUSTER_GANG_RANK", "MUSTER_GANG_LEADER", "MUSTER_GANG_PORT")
    ids = submit(server, *[{"podSpec": whole_machine(member["podSpec"]), "annotations": pair}] * 2)
    places = [ADDRESSES[server.wait_for(job, "succeeded")["clusterId"]] for job in ids]
    assert sorted(places) == sorted(ADDRESSES.values())
    told = f"2 {','.join(places)}\n"
    assert [server.run("logs", job).stdout for job in ids] == [f"rank 1 is here\n{told}", told]


def test_a_pytorch_jobs_worker_reaches_its_master_on_another_machine(server):
    command = [sys.executable, "-c", MEET, "RANK", "MASTER_ADDR", "MASTER_PORT"]
    sent = training("PyTorchJob", "pair", Master=(1, command), Worker=(1, command))
    for role in sent["spec"]["pytorchReplicaSpecs"].values():
        whole_machine(role["template"]["spec"])
    apply(server, sent)
    assert ending(server, "pytorchjob/pair") == "Succeeded"
    assert outputs(server, "pytorchjobs/default/pair") == "rank 1 is here\n"
    assert executors(members(server, "pytorchjobs/default/pair")) == ["left", "right"]


def test_a_train_jobs_nodes_meet_across_machines(server):
    pod = whole_machine(pod_spec(name="node"))
    step = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    template = {"metadata": {"labels": step}, "spec": {"template": {"spec": pod}}}
    jobs = {"replicatedJobs": [{"name": "node", "template": template}]}
    runtime = {"mlPolicy": {"numNodes": 2, "torch": {}}, "template": {"spec": jobs}}
    trainer = {"command": [sys.executable, "-c", MEET, "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"]}
    apply(server, manifest(TRAINER, "ClusterTrainingRuntime", "torch", runtime))
    apply(server, manifest(TRAINER, "TrainJob", "pair", {"runtimeRef": {"name": "torch"}, "trainer": trainer}))
    assert ending(server, "trainjob/pair") == "Complete"
    assert outputs(server, "jobs/default/pair-node-0") == "rank 1 is here\n"
    assert executors(members(server, "jobs/default/pair-node-0")) == ["left", "right"]


def test_a_training_job_does_not_span_networks(server):
    attach(server, "far", "--label", "muster/network=elsewhere")
    sent = training("PyTorchJob", "three", Master=(1, ["true"]), Worker=(2, ["true"]))
    for role in sent["spec"]["pytorchReplicaSpecs"].values():
        whole_machine(role["template"]["spec"])
    apply(server, sent)
    first = eventually(lambda: members(server, "pytorchjobs/default/three"), "its members")[0]["jobId"]
    assert "agree on muster/network" in server.run("explain", first).stdout


def test_a_drained_machines_job_runs_again_elsewhere_and_the_machine_is_removed(server, tmp_path):
    saving = f"trap 'sleep 1; touch {tmp_path}/saved; exit' TERM"
    script = f"{saving}; echo try >> {tmp_path}/tries; [ $(wc -l < {tmp_path}/tries) -gt 1 ] || sleep 600"
    (job,) = submit(server, command_job("sh", "-c", script, terminationGracePeriodSeconds=60))
    running = server.wait_for(job, "running")
    eventually((tmp_path / "tries").exists, "the first try")
    node = running["nodeName"], "--executor", running["clusterId"]
    assert "drain it first" in server.run("nodes", "remove", *node, status=1).stderr

    server.run("nodes", "drain", *node, "--then", "requeue")
    assert (tmp_path / "saved").exists()
    other = server.wait_for(job, "succeeded")["clusterId"]
    assert other != running["clusterId"] and "failed" not in dict(server.events(job))
    server.run("nodes", "remove", *node)
    assert executors(server.json("nodes")) == [other]
    assert "could not find node" in server.run("nodes", "uncordon", *node, status=1).stderr


def test_a_machine_that_leaves_takes_only_jobs_that_end_before_then(server):
    attach(server, "allocation", "--leaves-at", f"@{int(time.time()) + 3600}")
    node = server.json("nodes")[0]["node"]["name"]
    for name in ADDRESSES:
        server.run("nodes", "leave", node, "+10m", "--executor", name)
    server.stop()
    server.start()
    assert server.run("nodes").stdout.count("leaving") == 3

    short, long = submit(server, *[command_job("true", activeDeadlineSeconds=seconds) for seconds in (1800, 7200)])
    assert server.wait_for(short, "succeeded")["clusterId"] == "allocation"
    assert "3 of 3 nodes are ruled out by leaving before its deadline" in server.run("explain", long).stdout
    server.run("nodes", "stay", node, "--executor", "left")
    assert server.wait_for(long, "succeeded")["clusterId"] == "left"
    assert "node-leaves" in json.dumps(server.json("history", "node", node, *server.storage))
    assert "is in the past" in server.run("nodes", "leave", node, "2020-01-31", status=2).stderr
