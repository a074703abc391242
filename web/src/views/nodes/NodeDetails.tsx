// The details of the node that is chosen on the map.

import type { NodeStatus } from "../../api/types";
import { amount, CPU, counted, GPU, MEMORY, percent, resourceLabel, resourcesIn } from "../../format";
import { Card, Facts, Use } from "../../parts/Figures";
import { type Column, Table } from "../../parts/Table";
import { linkTo, linkWith } from "../../route";
import { allocatedOn, fractionUsed, keyOf, whyClosed } from "./status";

const WORST_LISTED = 8;

const COLUMNS: Column<NodeStatus>[] = [
  {
    id: "node",
    header: "Node",
    kind: "name",
    cell: ({ node, executor }) => <a href={linkWith({ node: node.name, of: executor })}>{node.name}</a>,
  },
  { id: "stranded", header: "GPUs", kind: "number", cell: (status) => amount(GPU, status.strandedGpus) },
  { id: "cpu", header: "CPU", kind: "number", cell: (status) => percent(fractionUsed(status, CPU)) },
  { id: "memory", header: "Memory", kind: "number", cell: (status) => percent(fractionUsed(status, MEMORY)) },
];

export function NodeDetails({
  selected,
  wanted,
  nodes,
}: {
  selected?: NodeStatus;
  wanted: string;
  nodes: NodeStatus[];
}) {
  const worst = nodes.filter((status) => status.strandedGpus);
  worst.sort((one, other) => (other.strandedGpus ?? 0) - (one.strandedGpus ?? 0));
  return (
    <aside className="answer">
      {selected ? (
        <div className="chosen">
          <OneNode status={selected} />
        </div>
      ) : (
        <div className="card muted">
          {wanted
            ? `The fleet has no node ${wanted}.`
            : "Each square is a node. Choose one, and move on with the arrow keys."}
        </div>
      )}
      {worst.length > 0 && (
        <Card title="Most stranded GPUs">
          <p className="muted">
            These are free, but the jobs at hand cannot use them: the node's CPU or memory has run out, or the rest of a
            shared GPU is too small.
          </p>
          <Table label="Most stranded GPUs" columns={COLUMNS} rows={worst.slice(0, WORST_LISTED)} rowId={keyOf} />
        </Card>
      )}
    </aside>
  );
}

function OneNode({ status }: { status: NodeStatus }) {
  const { node, executor, strandedGpus, sharedGpus = [], runs = 0 } = status;
  const jobs = linkTo("/jobs", { node: node.name, cluster: executor, state: runs ? "leased,pending,running" : "" });
  const labels = Object.entries(node.labels ?? {}).map((label) => <div key={label[0]}>{label.join("=")}</div>);
  return (
    <Card
      title={node.name}
      aside={
        <span className="links">
          <a href={jobs}>{runs ? counted(runs, "job") : "Earlier jobs"}</a>
          <a href={linkWith({ node: "", of: "" })}>Close</a>
        </span>
      }
    >
      <Facts
        facts={[
          ["Cluster", executor],
          ["Pool", node.pool],
          ["Closed to jobs", whyClosed(status)],
          ...resourcesIn([node.capacity]).map((name): [string, React.ReactNode] => [
            resourceLabel(name),
            <Use
              key={name}
              resource={name}
              allocated={allocatedOn(status, name)}
              capacity={node.capacity?.[name]}
              stranded={name === GPU ? strandedGpus : 0}
            />,
          ]),
          ["Stranded GPUs", strandedGpus && amount(GPU, strandedGpus)],
          [
            "Shared GPUs",
            sharedGpus
              .filter(Boolean)
              .map((used) => percent(used / 1000))
              .join(", "),
          ],
          ["Labels", labels.length ? labels : undefined],
        ]}
      />
    </Card>
  );
}
