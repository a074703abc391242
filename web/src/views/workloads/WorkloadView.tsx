// The view of one workload: its status, its members or the workloads that it has made, and its manifest.

import { useMemo } from "react";
import { statusOf } from "../../api/client";
import { useGet } from "../../api/live";
import type { WorkloadDescription } from "../../api/types";
import { time } from "../../format";
import { Card, Facts } from "../../parts/Figures";
import { Answer, Empty, useLastError } from "../../parts/Notices";
import { Table } from "../../parts/Table";
import { Yaml } from "../../parts/Text";
import { linkTo } from "../../route";
import { Members } from "../job/Members";
import { linkToWorkload, WORKLOAD_COLUMNS, WorkloadStatus } from "./columns";

/** The parts of a manifest that this view reads. */
interface Manifest {
  metadata: { ownerReferences?: { kind: string; name: string }[]; managedFields?: unknown };
  status?: { conditions?: { type: string; status: string; message?: string }[] };
}

/** `path` is RESOURCE/NAMESPACE/NAME, as the address spells it. */
export function WorkloadView({ path }: { path: string }) {
  const query = useGet<WorkloadDescription>(`workloads/${path}`);
  if (statusOf(useLastError(query)) === 404) {
    return (
      <Empty title="There is no such workload">
        If it has been deleted, go back in time to see it. <a href={linkTo("/workloads")}>See all workloads</a>
      </Empty>
    );
  }
  return <Answer query={query}>{(description) => <Sections {...description} />}</Answer>;
}

function Sections({ summary, json, jobSet, members, clusters, children }: WorkloadDescription) {
  const { kind, key, uid, queue, owner, created, details = [] } = summary;
  const manifest = useMemo(() => {
    const parsed: Manifest = JSON.parse(json);
    // As in kubectl, since it is longer than the rest and tells a reader little.
    delete parsed.metadata.managedFields;
    return parsed;
  }, [json]);
  const maker = manifest.metadata.ownerReferences?.[0];
  const conditions = manifest.status?.conditions?.filter(({ status, message }) => status === "True" && message) ?? [];
  return (
    <>
      <section className="card">
        <div className="heading">
          <h1>
            {kind} {key.name}
          </h1>
          <WorkloadStatus status={summary.status} />
        </div>
        <Facts
          facts={[
            ["Namespace", key.namespace],
            ["Queue", queue],
            ["Owner", owner],
            ["Created", time(created)],
            [
              "Made by",
              maker && (
                <a key="maker" href={linkToWorkload({ ...key, resource: maker.kind, name: maker.name })}>
                  {maker.kind} {maker.name}
                </a>
              ),
            ],
            ...details.map(({ heading, value }): [string, string] => [heading, value]),
          ]}
        />
        {conditions.map(({ type, message }) => (
          <p key={type}>
            <span className="muted">{type}:</span> {message}
          </p>
        ))}
      </section>
      {children && (
        <Card title="Its workloads">
          <Table label="Workloads" columns={WORKLOAD_COLUMNS} rows={children} rowId={(child) => child.uid} />
        </Card>
      )}
      {members && (
        <Card title="Members">
          <Members members={members} clusters={clusters} filters={{ queue, jobSet, workload: uid }} />
        </Card>
      )}
      <Card title="Manifest">
        <Yaml value={manifest} />
      </Card>
    </>
  );
}
