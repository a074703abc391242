"""Runs a training job with one of Kubeflow's SDKs, and prints what the SDK then says about it, as JSON.

python kubeflow_tour.py operator|trainer URL
"""

import contextlib
import json
import sys
from typing import Any

import kubernetes
from kubeflow import trainer, training


def with_the_operators_sdk(connection: Any) -> Any:
    client = training.TrainingClient(client_configuration=connection, namespace="default")
    amounts = {"cpu": "100m", "memory": "64Mi"}
    main = kubernetes.client.V1Container(
        name="pytorch",
        image="alpine",
        command=["sh", "-c", "echo rank $RANK; sleep 1; echo done"],
        resources=kubernetes.client.V1ResourceRequirements(limits=amounts),
    )
    template = kubernetes.client.V1PodTemplateSpec(spec=kubernetes.client.V1PodSpec(containers=[main]))
    roles = {role: training.KubeflowOrgV1ReplicaSpec(replicas=1, template=template) for role in ("Master", "Worker")}
    policy = training.KubeflowOrgV1RunPolicy(clean_pod_policy="None")
    job = training.KubeflowOrgV1PyTorchJob(
        api_version="kubeflow.org/v1",
        kind="PyTorchJob",
        metadata=kubernetes.client.V1ObjectMeta(name="pair"),
        spec=training.KubeflowOrgV1PyTorchJobSpec(run_policy=policy, pytorch_replica_specs=roles),
    )
    client.create_job(job)
    client.wait_for_job_conditions("pair", expected_conditions={"Running", "Succeeded"}, polling_interval=1)
    followed, _ = client.get_job_logs("pair", follow=True)
    client.wait_for_job_conditions("pair", polling_interval=1)
    worker, _ = client.get_job_logs("pair", is_master=False, replica_type="worker", replica_index=0, verbose=True)
    return {"pods": client.get_job_pod_names("pair"), "followed": followed, "worker": worker}


def greet() -> None:
    import os

    print("node", os.environ["JOB_COMPLETION_INDEX"])


def with_trainers_sdk(connection: Any) -> Any:
    client = trainer.TrainerClient(
        trainer.KubernetesBackendConfig(client_configuration=connection, namespace="default")
    )
    (runtime,) = client.list_runtimes()
    name = client.train(runtime=runtime, trainer=trainer.CustomTrainer(func=greet, num_nodes=2))
    done = client.wait_for_job_status(name, polling_interval=1)
    seen = {
        "steps": {step.name: step.status for step in done.steps},
        "first": list(client.get_job_logs(name)),
        "second": list(client.get_job_logs(name, step="node-1", follow=True)),
    }
    client.delete_job(name)
    return {**seen, "left": client.list_jobs()}


if __name__ == "__main__":
    tour = {"operator": with_the_operators_sdk, "trainer": with_trainers_sdk}[sys.argv[1]]
    with contextlib.redirect_stdout(sys.stderr):
        seen = tour(kubernetes.client.Configuration(sys.argv[2]))
    print(json.dumps(seen))
