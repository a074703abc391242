// The table of capacity and use, by pool and cluster.

import type { Cluster } from "../../api/types";
import { counted, GPU, number, resourceLabel, resourcesIn, sum } from "../../format";
import { Card, Use } from "../../parts/Figures";
import { type Column, Table } from "../../parts/Table";
import { linkTo } from "../../route";
import { NoNodes } from "../nodes/NoNodes";

/** A fleet of plain machines has a cluster for each, so a pool lists only so many. */
const CLUSTERS_LISTED = 50;

/** Returns the resources that the fleet has, but for those that Kubernetes gives every node. */
export const resourcesShown = (clusters: Cluster[]) =>
  resourcesIn(clusters.map(({ capacity }) => capacity)).filter(
    (name) => !/^(pods|ephemeral-storage|hugepages-.*)$/.test(name),
  );

/** A pool's total has no executor. */
function total(pool: string, clusters: Cluster[]): Cluster {
  const amounts = (key: "capacity" | "allocated") =>
    Object.fromEntries(
      resourcesShown(clusters).map((name) => [name, sum(clusters, (cluster) => cluster[key]?.[name])]),
    );
  return {
    pool,
    executor: "",
    nodes: sum(clusters, (cluster) => cluster.nodes),
    closedNodes: sum(clusters, (cluster) => cluster.closedNodes),
    strandedGpus: sum(clusters, (cluster) => cluster.strandedGpus),
    capacity: amounts("capacity"),
    allocated: amounts("allocated"),
  };
}

const resourceColumn = (name: string): Column<Cluster> => ({
  id: name,
  header: resourceLabel(name),
  kind: "wide",
  cell: ({ allocated, capacity, strandedGpus }) => (
    <Use
      resource={name}
      allocated={allocated?.[name]}
      capacity={capacity?.[name]}
      stranded={name === GPU ? strandedGpus : 0}
    />
  ),
});

const COLUMNS: Column<Cluster>[] = [
  { id: "pool", header: "Pool", kind: "name", cell: ({ pool }) => pool },
  {
    id: "cluster",
    header: "Cluster",
    kind: "name",
    cell: ({ pool, executor, silent }) => (
      <>
        <a href={linkTo("/nodes", { pool, cluster: executor })}>{executor || "All"}</a>
        {silent && <span className="tag">silent</span>}
      </>
    ),
  },
  {
    id: "nodes",
    header: "Nodes",
    kind: "number",
    cell: ({ nodes, closedNodes }) => (
      <>
        {number(nodes)}
        {!!closedNodes && <div className="muted">{number(closedNodes)} closed</div>}
      </>
    ),
  },
];

export function Capacity({ clusters }: { clusters: Cluster[] }) {
  const pools = [...Map.groupBy(clusters, (cluster) => cluster.pool)];
  const inTroubleFirst = (its: Cluster[]) => its.toSorted((one, other) => Number(!one.silent) - Number(!other.silent));
  const rows = pools.flatMap(([pool, its]) =>
    its.length > 1 ? [total(pool, its), ...inTroubleFirst(its).slice(0, CLUSTERS_LISTED)] : its,
  );
  const unlisted = sum(pools, ([, its]) => Math.max(0, its.length - CLUSTERS_LISTED));
  return (
    <Card
      title="Pools and clusters"
      aside={unlisted > 0 && <a href={linkTo("/nodes")}>{counted(unlisted, "more cluster")}</a>}
    >
      {rows.length ? (
        <div className="stacks capacity">
          <Table
            label="Pools and clusters"
            columns={[...COLUMNS, ...resourcesShown(clusters).map(resourceColumn)]}
            rows={rows}
            rowId={({ pool, executor }) => `${pool}\0${executor}`}
            isMarked={({ executor }) => !executor}
          />
        </div>
      ) : (
        <NoNodes />
      )}
    </Card>
  );
}
