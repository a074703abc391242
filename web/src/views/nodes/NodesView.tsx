// The view of all nodes. The other files of this folder are its parts.

import { useMemo } from "react";
import { collect } from "../../api/client";
import { useLive } from "../../api/live";
import type { NodeStatus } from "../../api/types";
import { amount, counted, GPU, resourceLabel, resourcesIn, sum } from "../../format";
import { Choice } from "../../parts/Field";
import { Card } from "../../parts/Figures";
import { Answer, Empty } from "../../parts/Notices";
import { SettingField } from "../../parts/SettingField";
import { change, linkTo, useRoute } from "../../route";
import { NodeDetails } from "./NodeDetails";
import { NodeMap } from "./NodeMap";
import { NoNodes } from "./NoNodes";
import { lookOf, whyClosed } from "./status";

const KINDS: Record<string, { label: string; test: (status: NodeStatus) => unknown }> = {
  "": { label: "All nodes", test: () => true },
  stranded: { label: "With stranded GPUs", test: (status) => status.strandedGpus },
  idle: { label: "Idle", test: (status) => !status.runs },
  closed: { label: "Closed to jobs", test: whyClosed },
};

/** A fleet of plain machines has a cluster for each. With more than this, there is one map for each pool. */
const MOST_MAPS = 24;
const MOST_CHOICES = 200;
/** With more nodes than this, the squares are smaller. */
const LARGE_FLEET = 2500;

export function NodesView() {
  const query = useLive(["nodes"], (options) => collect<NodeStatus>("v1/muster/nodes", options), { pause: 3000 });
  return (
    <Answer query={query}>
      {(nodes) => (
        <>
          <h1 className="unseen">Nodes</h1>
          {nodes.length ? (
            <Fleet nodes={nodes} />
          ) : (
            <div className="card">
              <NoNodes />
            </div>
          )}
        </>
      )}
    </Answer>
  );
}

function mentions({ node, executor }: NodeStatus, text: string): boolean {
  const has = (name: string) => name.toLowerCase().includes(text);
  return has(node.name) || has(executor) || Object.entries(node.labels ?? {}).some((label) => has(label.join("=")));
}

interface Settings {
  resource: string;
  kind: string;
  pool: string;
  cluster: string;
  search: string;
  sort: string;
}

/** Returns the nodes that the settings let through, and the same by the title of their map. */
function arrange(nodes: NodeStatus[], { resource, kind, pool, cluster, search, sort }: Settings) {
  const text = search.trim().toLowerCase();
  const shown = nodes.filter(
    (status) =>
      (!pool || pool === status.node.pool) &&
      (!cluster || cluster === status.executor) &&
      (!text || mentions(status, text)) &&
      KINDS[kind]?.test(status),
  );
  if (sort === "use") {
    const uses = new Map(shown.map((status) => [status, lookOf(status, resource).used ?? -1]));
    shown.sort((one, other) => (uses.get(other) ?? 0) - (uses.get(one) ?? 0));
  }
  const byCluster = Map.groupBy(shown, ({ node, executor }) => `Cluster ${executor}, pool ${node.pool}`);
  const maps = byCluster.size <= MOST_MAPS ? byCluster : Map.groupBy(shown, ({ node }) => `Pool ${node.pool}`);
  return { shown, maps: [...maps].sort(([one], [other]) => one.localeCompare(other)) };
}

/** The chosen name is always among the options, so that the field shows why a shared address matches nothing. */
function choices(all: string, names: string[], chosen: string): Record<string, string> {
  const distinct = [...new Set(names)];
  const offered = distinct.length > MOST_CHOICES ? [] : distinct;
  return { "": all, ...Object.fromEntries([...offered, chosen].filter(Boolean).map((name) => [name, name])) };
}

function Fleet({ nodes }: { nodes: NodeStatus[] }) {
  const { params } = useRoute();
  const get = (name: string) => params.get(name) ?? "";
  const resources = useMemo(() => resourcesIn(nodes.map(({ node }) => node.capacity)), [nodes]);
  const hasGpus = resources.includes(GPU);
  const resource = resources.find((name) => name === get("resource")) ?? "";
  const kind = Object.keys(KINDS).find((name) => name === get("only")) ?? "";
  const kinds = Object.entries(KINDS).filter(([name]) => hasGpus || name !== "stranded" || name === kind);
  const [pool = "", cluster = "", search = "", sort = ""] = ["pool", "cluster", "search", "sort"].map(get);
  const { shown, maps } = useMemo(
    () => arrange(nodes, { resource, kind, pool, cluster, search, sort }),
    [nodes, resource, kind, pool, cluster, search, sort],
  );
  const selected = nodes.find(({ node, executor }) => node.name === get("node") && ["", executor].includes(get("of")));
  const keys = ["allocated", hasGpus && "stranded GPU", "free", resource && "has none", "closed to jobs"];
  const setting = (name: string, value = get(name)) => ({ value, onChange: (it: string) => change({ [name]: it }) });
  return (
    <>
      <search className="card filters">
        <div className="fields">
          <Choice
            label="Fill by"
            options={{ "": "The scarcest", ...Object.fromEntries(resources.map((it) => [it, resourceLabel(it)])) }}
            {...setting("resource", resource)}
          />
          <Choice
            label="Pool"
            options={choices(
              "All pools",
              nodes.map(({ node }) => node.pool),
              pool,
            )}
            {...setting("pool")}
          />
          <Choice
            label="Cluster"
            options={choices(
              "All clusters",
              nodes.map(({ executor }) => executor),
              cluster,
            )}
            {...setting("cluster")}
          />
          <Choice
            label="Show"
            options={Object.fromEntries(kinds.map(([name, it]) => [name, it.label]))}
            {...setting("only", kind)}
          />
          <Choice label="Order" options={{ "": "By name", use: "By use" }} {...setting("sort")} />
          <SettingField label="Name or label" name="search" />
        </div>
        <ul className="legend">
          {keys.map(
            (name) =>
              name && (
                <li key={name} data-key={name.split(" ")[0]}>
                  {name}
                </li>
              ),
          )}
        </ul>
      </search>
      <div className="fleet">
        <div className="answer">
          {maps.map(([title, its]) => (
            <Card key={title} title={title} aside={<Totals nodes={its} />}>
              <NodeMap
                label={title}
                nodes={its}
                resource={resource}
                selected={selected}
                pitch={shown.length > LARGE_FLEET ? 11 : 18}
              />
            </Card>
          ))}
          {!shown.length && (
            <div className="card">
              <Empty title="No node matches">
                <a href={linkTo("/nodes")}>Show them all</a>
              </Empty>
            </div>
          )}
        </div>
        <NodeDetails selected={selected} wanted={get("node")} nodes={shown} />
      </div>
    </>
  );
}

function Totals({ nodes }: { nodes: NodeStatus[] }) {
  const stranded = sum(nodes, (status) => status.strandedGpus);
  return (
    <span className="muted">
      {counted(nodes.length, "node")},{" "}
      {counted(
        sum(nodes, (status) => status.runs),
        "job",
      )}
      {stranded > 0 && `, ${amount(GPU, stranded)} GPU stranded`}
    </span>
  );
}
