// The overview of the whole cell. The other files of this folder are its sections.

import { use } from "react";
import { MomentContext, useGet, useMayViewCluster } from "../../api/live";
import type { CellStatus, Overview } from "../../api/types";
import { amount, counted, GPU, number, percent, resourceLabel, sum } from "../../format";
import { Bar, Tile } from "../../parts/Figures";
import { Answer } from "../../parts/Notices";
import { linkTo } from "../../route";
import { Capacity, resourcesShown } from "./Capacity";
import { Queues } from "./Queues";
import { Roles, Troubles } from "./Roles";
import { TrendCharts } from "./TrendCharts";

export function OverviewView() {
  const query = useGet<Overview>("overview");
  const mayViewCluster = useMayViewCluster();
  // The server knows its health only for the present.
  const hasHealth = use(MomentContext) === undefined && mayViewCluster;
  const status = useGet<CellStatus>("status", {}, { enabled: hasHealth });
  const health = hasHealth ? status.data?.health : undefined;
  return (
    <Answer query={query}>
      {(overview) => (
        <>
          <h1 className="unseen">Overview</h1>
          {health && <Troubles {...health} />}
          <Totals {...overview} />
          <div className="halves">
            {mayViewCluster && <Capacity clusters={overview.clusters ?? []} />}
            <Queues queues={overview.queues ?? []} shares={overview.shares ?? []} />
          </div>
          <TrendCharts />
          {health && <Roles {...health} />}
        </>
      )}
    </Answer>
  );
}

function Totals({ clusters = [], queues = [] }: Overview) {
  const stranded = sum(clusters, (cluster) => cluster.strandedGpus);
  const jobTile = (label: string, count: "leased" | "queued", state: string) => (
    <Tile
      label={label}
      value={<a href={linkTo("/jobs", { state })}>{number(sum(queues, ({ jobs }) => jobs[count]))}</a>}
    >
      <span className="muted">in {counted(queues.filter(({ jobs }) => jobs[count]).length, "queue")}</span>
    </Tile>
  );
  const resourceTile = (name: string) => {
    const capacity = sum(clusters, (cluster) => cluster.capacity?.[name]);
    const allocated = sum(clusters, (cluster) => cluster.allocated?.[name]);
    return (
      <Tile key={name} label={`${resourceLabel(name)} allocated`} value={percent(allocated / capacity)}>
        <span className="muted">
          {amount(name, allocated)} of {amount(name, capacity)}
          {name === GPU && stranded > 0 && (
            <>
              , <a href={linkTo("/nodes", { only: "stranded" })}>{amount(GPU, stranded)} stranded</a>
            </>
          )}
        </span>
        <Bar used={allocated / capacity} stranded={name === GPU ? stranded / capacity : 0} />
      </Tile>
    );
  };
  return (
    <div className="tiles">
      {jobTile("Jobs on nodes", "leased", "leased,pending,running")}
      {jobTile("Jobs queued", "queued", "queued")}
      {resourcesShown(clusters).map(resourceTile)}
    </div>
  );
}
