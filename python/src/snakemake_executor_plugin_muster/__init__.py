"""`snakemake --executor muster`. Snakemake finds this plugin by the package's name."""

import asyncio
import re
import shlex
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

import muster

# Jobs that are submitted during one wait are looked at by the next.
WAIT_SECONDS = 1
TAIL_LINES = 20
TAIL_BYTES = 64 << 10

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake makes the flags from these annotations, and does not understand `str | None`.
    queue: Optional[str] = field(default=None, metadata={"help": "The queue to submit to."})  # noqa: UP045
    job_set: Optional[str] = field(default=None, metadata={"help": "The job set, if not a new one."})  # noqa: UP045


class Executor(RemoteExecutor):
    def __post_init__(self) -> None:
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("The Muster executor does not support --immediate-submit.")
        try:
            self._client = muster.Client()
            self._client.whoami()
        except muster.MusterError as error:
            raise WorkflowError(f"Muster: {error}") from None
        self._job_set = self.executor_settings.job_set or f"snakemake-{uuid.uuid4().hex[:12]}"
        # Snakemake's own list of active jobs is empty while they are being checked, so it would miss some on Ctrl-C.
        self._unfinished: set[muster.Job] = set()
        self._is_server_away = False
        self.logger.info(f"Muster job set: {self._job_set}")

    def get_job_exec_prefix(self, job: JobExecutorInterface) -> str:
        # The job's arguments include --directory, and are relative to where Snakemake was started.
        if self.workflow.storage_settings.assume_common_workdir:
            return f"cd {shlex.quote(str(self.workflow.workdir_init))}"
        return ""

    def run_job(self, job: JobExecutorInterface) -> None:
        script = Path(self.get_jobscript(job))
        self.write_jobscript(job, script)
        try:
            # The script has the workflow's configuration and variables, so it travels privately. Its one argument is
            # for whoever lists the jobs.
            submitted = self._client.submit([job.name], script=script.read_bytes(), **self._options(job))
        except (muster.MusterError, ValueError) as error:
            self.report_job_error(SubmittedJobInfo(job), msg=f"Cannot submit to Muster: {error}\n")
            return
        self._unfinished.add(submitted)
        self.logger.info(f"Job {job.jobid} is Muster's job {submitted.id}.")
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=submitted.id, aux={"job": submitted}))

    def _options(self, job: JobExecutorInterface) -> Any:
        resources = job.resources
        options: muster.JobOptions = {"job_set": self._job_set, "cpu": max(1, job.threads)}
        if queue := resources.get("muster_queue") or self.executor_settings.queue:
            options["queue"] = queue
        # A size that depends on files which do not exist yet is a placeholder, and not a number.
        if isinstance(megabytes := resources.get("mem_mb"), int | float) and megabytes > 0:
            options["memory"] = f"{megabytes}M"
        if isinstance(minutes := resources.get("runtime"), int | float) and minutes > 0:
            options["deadline"] = 60 * minutes
        if gpus := resources.get("gpu"):
            options["resources"] = {f"{str(resources.get('gpu_manufacturer', 'nvidia')).lower()}.com/gpu": gpus}
        if resources.get("gpu_model"):
            raise ValueError("name the GPU's model by a label of its nodes, in muster_node_selector='NAME=VALUE'")
        if selector := resources.get("muster_node_selector"):
            labels = [label.strip().partition("=") for label in str(selector).split(",")]
            if not all(equals for _, equals, _ in labels):
                raise ValueError(f"muster_node_selector must look like NAME=VALUE,NAME=VALUE, and not {selector!r}")
            options["node_selector"] = {name: value for name, _, value in labels}
        if priority_class := resources.get("muster_priority_class"):
            options["priority_class"] = priority_class
        return options

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        if not active_jobs:
            return
        try:
            statuses = self._client.wait([info.aux["job"] for info in active_jobs], WAIT_SECONDS, until="any")
        except (muster.Unreachable, muster.Unavailable) as error:
            # The jobs go on without their server, so the workflow does too.
            if not self._is_server_away:
                self.logger.warning(f"Muster: {error}. Waiting for it.")
            self._is_server_away = True
            for info in active_jobs:
                yield info
            return
        self._is_server_away = False
        for info, status in zip(active_jobs, statuses, strict=True):
            if not status.has_ended:
                yield info
                continue
            self._unfinished.discard(info.aux["job"])
            if status.outcome == "success":
                self.report_job_success(info)
            else:
                self.report_job_error(info, msg=_explain(info.aux["job"], status))

    async def sleep(self) -> None:
        """The server does the waiting. This pause only bounds the calls, each of which lists all active jobs."""
        await asyncio.sleep(0.1 + len(self.active_jobs) / 1000)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        try:
            self._client.cancel(list(self._unfinished), "Snakemake was stopped")
        except muster.MusterError as error:
            self.logger.error(f"Cannot cancel the jobs of the job set {self._job_set}: {error}")


def _explain(job: muster.Job, status: muster.Status) -> str:
    """Says why a job failed, with the last of what its step wrote to standard error."""
    ending = f"{status.job.state}: {status.job.reason}" if status.job else "failed"
    try:
        stderr = job.output().stderr[-TAIL_BYTES:].decode(errors="replace")
    except muster.MusterError as error:
        stderr = f"Its output cannot be read: {error}"
    # The job's own Snakemake describes the step first and reports the error last, both of which this one repeats.
    own_part = stderr.rsplit("\nError in rule ", 1)[0]
    lines = re.split(r"\nlocalrule .*(?:\n    .*)*\n", own_part)[-1].splitlines()[-TAIL_LINES:]
    return "\n        ".join([f"Muster's job {job.id} {ending}", *lines]) + f"\nSee `muster logs {job.id}`. "
