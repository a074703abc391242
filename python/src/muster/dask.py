"""Starts Dask's workers as jobs, through `dask-jobqueue`. It needs this package's extra `dask`."""

import asyncio
import contextlib
import uuid
from pathlib import Path
from typing import Any, cast

import dask.config
from dask_jobqueue.core import Job, JobQueueCluster

from ._client import Client
from ._errors import NotFound
from ._options import CommandOptions, JobOptions, check_names

__all__ = ["MusterCluster"]

# dask-jobqueue looks its settings up under the cluster's name. Those of its local cluster are the ones that all share.
dask.config.update_defaults(
    {"jobqueue": {"muster": {**dask.config.get("jobqueue.local"), "shebang": "#!/usr/bin/env bash"}}}
)


class MusterJob(Job):
    """One job, which runs the script that dask-jobqueue writes."""

    config_name = "muster"
    job_id_regexp = r"(?P<job_id>\w+)"

    def __init__(
        self,
        scheduler: str | None = None,
        name: str | None = None,
        *,
        connect: Any,
        job_options: JobOptions,
        **settings: Any,
    ) -> None:
        super().__init__(scheduler=scheduler, name=name, **settings)
        if self.job_extra_directives:
            raise ValueError("Muster reads no directives from a script; use job_options")
        self.job_header = ""
        self._client: Client = connect()
        self._options = cast(CommandOptions, {"cpu": self.worker_cores, "memory": self.worker_memory, **job_options})
        if self.log_directory:
            pattern = Path(self.log_directory) / f"{self.job_name}-%j.log"
            self._options.update({"stdout": pattern, "stderr": pattern})

    async def _submit_job(self, script_filename: str) -> str:
        options: CommandOptions = {**self._options, "script": Path(script_filename).read_bytes()}
        # The script reads no argument. This one is for whoever lists the jobs.
        return (await asyncio.to_thread(self._client.submit, [self.job_name], **options)).id

    async def _close_job(self, job_id: str | None, _cancel_command: None) -> None:
        if job_id:
            # This may run while Python exits, when no thread can be started for it.
            with contextlib.suppress(NotFound):
                self._client.cancel([job_id], "Dask no longer needs this worker")


class MusterCluster(JobQueueCluster):
    """A Dask cluster whose scheduler runs here, and whose workers are jobs.

    `cores` and `memory` are those of each job, and `job_options` has its other options, such as `{"queue": "lab"}`.
    The remaining arguments are those of `dask_jobqueue.JobQueueCluster`.
    """

    job_cls = MusterJob

    def __init__(
        self,
        n_workers: int = 0,
        *,
        client: Client | None = None,
        job_options: JobOptions | None = None,
        **settings: Any,
    ) -> None:
        options: JobOptions = {"job_set": f"dask-{uuid.uuid4().hex[:12]}", **(job_options or {})}
        check_names(options, JobOptions)
        muster = client or Client()
        # A wrong address or token should fail here, and not in the background when the cluster grows.
        muster.whoami()
        # Dask copies the settings of its workers deeply, which a function survives and a client does not.
        super().__init__(n_workers, connect=lambda: muster, job_options=options, **settings)
