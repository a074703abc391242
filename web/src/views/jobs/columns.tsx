// The columns of a table of jobs.

import type { Job } from "../../api/types";
import { number, requests, time } from "../../format";
import { State } from "../../parts/Figures";
import type { Column } from "../../parts/Table";
import { type Changes, linkTo } from "../../route";

/** A narrow table shows only so many characters of an id, which are the ones that tell neighbours apart. */
const ID_END = 10;

export function JobLink({ id }: { id: string }) {
  return (
    <a className="id" href={linkTo(`/jobs/${id}`)}>
      <span className="id-start">{id.slice(0, -ID_END)}</span>
      {id.slice(-ID_END)}
    </a>
  );
}

export function JobStatus({ job }: { job: Job }) {
  return <State name={job.held ? "held" : job.state} />;
}

/** `narrow` gives the address of the list that a name in a cell leads to. Only tasks of arrays have an index. */
export function jobColumns(jobs: Job[], narrow: (filter: Changes) => string): Column<Job>[] {
  const named = (id: "queue" | "jobSet" | "owner" | "node", header: string): Column<Job> => ({
    id,
    header,
    kind: "name",
    value: (job) => job[id],
    cell: (job) =>
      job[id] && (
        <a className="quiet" href={narrow({ [id]: job[id] })} title={job[id]}>
          {job[id]}
        </a>
      ),
  });
  const timed = (id: "submitted" | "changed", header: string): Column<Job> => ({
    id,
    header,
    kind: "time",
    value: (job) => Date.parse(job[id]),
    cell: (job) => <time dateTime={job[id]}>{time(job[id])}</time>,
  });
  const index: Column<Job> = {
    id: "index",
    header: "Index",
    kind: "number",
    cell: (job) =>
      job.arrayId && (
        <a href={narrow({ array: job.arrayId })} aria-label={`Index ${job.index ?? 0}: show its array`}>
          {job.index ?? 0}
        </a>
      ),
  };
  return [
    {
      id: "job",
      header: "Job",
      cell: (job) => (
        <span data-command={job.entry ?? job.command}>
          <JobLink id={job.jobId} />
        </span>
      ),
    },
    ...(jobs.some((job) => job.arrayId) ? [index] : []),
    { id: "state", header: "State", value: (job) => job.state, cell: (job) => <JobStatus job={job} /> },
    {
      id: "exit",
      header: "Exit",
      kind: "number",
      value: (job) => job.exitCode,
      cell: (job) => <span title={job.reason}>{job.exitCode}</span>,
    },
    {
      id: "command",
      header: "Command",
      kind: "name",
      cell: ({ command, entry }) => (
        <code title={[entry, command].filter(Boolean).join("\n")}>
          {entry && <span className="entry">{entry}</span>}
          {command}
        </code>
      ),
    },
    named("queue", "Queue"),
    named("jobSet", "Job set"),
    named("owner", "Owner"),
    named("node", "Node"),
    { id: "requests", header: "Requests", cell: (job) => requests(job.requests) },
    {
      id: "priority",
      header: "Priority",
      kind: "number",
      value: (job) => job.priority,
      cell: (job) => number(job.priority),
    },
    timed("submitted", "Submitted"),
    timed("changed", "Changed"),
  ];
}
