// The jobs of a gang or a workload.

import type { Group, Job } from "../../api/types";
import { number, sum } from "../../format";
import { type Column, Table } from "../../parts/Table";
import { type Changes, linkTo } from "../../route";
import { jobColumns } from "../jobs/columns";
import { GroupTable } from "../jobs/JobGroups";

const SHARED_BY_MEMBERS = ["queue", "jobSet", "owner", "submitted"];
const ROLE: Column<Job> = { id: "role", header: "Role", value: (job) => job.role, cell: (job) => job.role };
const INDEX: Column<Job> = {
  id: "member",
  header: "Index",
  kind: "number",
  value: (job) => job.memberIndex,
  cell: (job) => job.memberIndex,
};
const CLUSTER: Column<Job> = {
  id: "cluster",
  header: "Cluster",
  value: (job) => job.executor,
  cell: (job) => job.executor,
};

interface Props {
  members: Job[];
  clusters?: Group[];
  /** The filters under which the list of jobs has all of the members. */
  filters: Changes;
  /** The id of the job whose page this is. */
  marked?: string;
}

export function Members({ members, clusters = [], filters, marked }: Props) {
  const total = sum(clusters, (cluster) => cluster.jobs.total);
  const columns = [
    ...[ROLE, INDEX].filter(({ value }) => members.some((job) => value?.(job) !== undefined)),
    ...jobColumns(members, (filter) => linkTo("/jobs", filter))
      .filter(({ id }) => !SHARED_BY_MEMBERS.includes(id))
      .flatMap((column) => (column.id === "node" ? [CLUSTER, column] : [column])),
  ];
  return (
    <>
      <div className="halves members">
        <GroupTable
          label="Cluster"
          groups={clusters}
          blank="None"
          linkOf={(cluster) => linkTo("/jobs", { ...filters, cluster })}
          sortParam="clusters"
        />
        <Table
          label="Members"
          columns={columns}
          rows={members}
          rowId={(it) => it.jobId}
          isMarked={(it) => it.jobId === marked}
          sortParam="members"
        />
      </div>
      <a href={linkTo("/jobs", filters)}>
        {total > members.length && `These are ${number(members.length)} of ${number(total)}. `}
        See them in the list of jobs
      </a>
    </>
  );
}
