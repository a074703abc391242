"""An Airflow DAG of Armada's operator. MUSTER_SERVER is the address, and each job adds its name to the file TRAIL."""

import os
from typing import Any

from airflow.sdk import DAG
from armada.model import GrpcChannelArgs
from armada.operators.armada import ArmadaOperator
from armada_client.armada.submit_pb2 import JobSubmitRequestItem

AMOUNTS = {"cpu": {"string": "100m"}, "memory": {"string": "16Mi"}, "ephemeral-storage": {"string": "1Mi"}}


def task(name: str, ending: str = "true", **options: Any) -> Any:
    script = f"echo {{{{ task.task_id }}}} >> {os.environ['TRAIL']}; {ending}"
    main = {"name": "main", "command": ["sh", "-c", script], "resources": {"requests": AMOUNTS, "limits": AMOUNTS}}
    return ArmadaOperator(
        task_id=name,
        name=name,
        channel_args=GrpcChannelArgs(target=os.environ["MUSTER_SERVER"], options=[("grpc.enable_http_proxy", 0)]),
        armada_queue="default",
        job_request=JobSubmitRequestItem(namespace="default", pod_spec={"containers": [main]}),
        poll_interval=1,
        **{"deferrable": False, **options},
    )


with DAG("tour") as dag:
    task("first") >> task("deferred", "sleep 2", deferrable=True) >> task("broken", "exit 3") >> task("never")

if __name__ == "__main__":
    run = dag.test()
    print({each.task_id: str(each.state) for each in run.get_task_instances()})
