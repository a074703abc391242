"""Runs a training job with one of Kubeflow's SDKs, and prints what the SDK then says about it, as JSON.

python kubeflow_tour.py operator URL
"""

import contextlib
import json
import sys
from typing import Any

import kubernetes
from kubeflow import training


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


if __name__ == "__main__":
    tour = {"operator": with_the_operators_sdk}[sys.argv[1]]
    with contextlib.redirect_stdout(sys.stderr):
        seen = tour(kubernetes.client.Configuration(sys.argv[2]))
    print(json.dumps(seen))
