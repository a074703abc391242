// The columns of a table of workloads or secrets.

import type { ObjectKey, ObjectSummary } from "../../api/types";
import { time } from "../../format";
import type { Column } from "../../parts/Table";
import { linkTo } from "../../route";

/** The state of a job whose colour each status has. Any other status has the colour of waiting. */
const COLOURS: Record<string, string> = {
  Running: "running",
  Available: "running",
  Complete: "succeeded",
  Completed: "succeeded",
  Succeeded: "succeeded",
  Failed: "failed",
  Suspended: "held",
};

export const linkToWorkload = ({ resource, namespace, name }: ObjectKey) =>
  linkTo(`/workloads/${[resource, namespace, name].map(encodeURIComponent).join("/")}`);

export function WorkloadStatus({ status = "" }: { status?: string }) {
  return (
    <span className="state" data-state={COLOURS[status] ?? "queued"}>
      {status}
    </span>
  );
}

const text = (
  id: string,
  header: string,
  of: (object: ObjectSummary) => string | undefined,
): Column<ObjectSummary> => ({
  id,
  header,
  kind: "name",
  cell: (object) => <span title={of(object)}>{of(object)}</span>,
});

const NAMESPACE = text("namespace", "Namespace", ({ key }) => key.namespace);
const OWNER = text("owner", "Owner", ({ owner }) => owner);
const CREATED: Column<ObjectSummary> = { id: "created", header: "Created", cell: ({ created }) => time(created) };

export const WORKLOAD_COLUMNS: Column<ObjectSummary>[] = [
  {
    id: "name",
    header: "Name",
    kind: "name",
    cell: ({ key }) => (
      <a href={linkToWorkload(key)} title={key.name}>
        {key.name}
      </a>
    ),
  },
  text("kind", "Kind", ({ kind }) => kind),
  { id: "status", header: "Status", cell: ({ status }) => <WorkloadStatus status={status} /> },
  {
    id: "details",
    header: "Details",
    cell: ({ details = [] }) => details.map(({ heading, value }) => `${heading} ${value}`).join(" · "),
  },
  NAMESPACE,
  text("queue", "Queue", ({ queue }) => queue),
  OWNER,
  CREATED,
];

export const SECRET_COLUMNS: Column<ObjectSummary>[] = [
  text("name", "Name", ({ key }) => key.name),
  NAMESPACE,
  OWNER,
  text("queue", "Shared with queue", ({ queue }) => queue),
  CREATED,
];
