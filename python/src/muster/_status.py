"""What the server says about a job or an array."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from ._connection import Json


@dataclass(frozen=True)
class JobSummary:
    """One job, or one task of an array, as `muster jobs` lists it."""

    id: str
    state: str
    """In lower case, such as `queued`, `running`, `succeeded`, `failed` or `cancelled`."""
    index: int | None
    entry: str | None
    exit_code: int | None
    reason: str
    """Why it ended without success."""
    node: str
    runs: int
    held: bool
    run_seconds: float | None
    peak_memory_bytes: int | None

    @classmethod
    def from_json(cls, row: Json) -> Self:
        return cls(
            id=row["jobId"],
            state=row.get("state", "QUEUED").lower(),
            index=int(row["index"]) if "index" in row else None,
            entry=row.get("entry"),
            exit_code=row.get("exitCode"),
            reason=row.get("reason", ""),
            node=row.get("node", ""),
            runs=row.get("runs", 0),
            held=row.get("held", False),
            run_seconds=row.get("runSeconds"),
            peak_memory_bytes=int(row["peakMemoryBytes"]) if "peakMemoryBytes" in row else None,
        )


@dataclass(frozen=True)
class Status:
    """How far a job or an array has come, as `muster status` shows it."""

    id: str
    outcome: Literal["running", "success", "failed"]
    """It is `running` until every task has ended, also while they are queued."""
    counts: Mapping[str, int]
    """The number of jobs in each state that has any."""
    job: JobSummary | None
    """The job itself. For an array, its first task that ended without success, if there is one."""

    @property
    def has_ended(self) -> bool:
        return self.outcome != "running"

    @classmethod
    def from_json(cls, target: Json) -> Self:
        counts = {state: int(count) for state, count in target.get("jobs", {}).get("byState", {}).items()}
        job = JobSummary.from_json(target["job"]) if "job" in target else None
        return cls(target["id"], target["outcome"], counts, job)
