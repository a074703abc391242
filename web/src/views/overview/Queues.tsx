// The table of queues, with their jobs and their shares.

import { useMayViewCluster } from "../../api/live";
import type { Queue, Share } from "../../api/types";
import { number, percent } from "../../format";
import { Bar, Card } from "../../parts/Figures";
import { Empty } from "../../parts/Notices";
import { type Column, Table } from "../../parts/Table";
import { linkTo } from "../../route";

type Row = Queue & { shares: Share[] };

/** A smaller excess than this would not show in the figures. */
const isOver = ({ actual = 0, fair = 0 }: Share) => actual - fair >= 0.001;

function ShareOfPool({ share }: { share: Share }) {
  const { pool, actual = 0, fair = 0 } = share;
  const excess = isOver(share) ? actual - fair : 0;
  return (
    <span className="use">
      <span>
        <span>
          {percent(actual)} of {pool}
          {excess > 0 && <span className="tag">over its fair share</span>}
        </span>
        <span className="muted">fair: {percent(fair)}</span>
      </span>
      <Bar used={actual - excess} stranded={excess} mark={fair} />
    </span>
  );
}

const count = (id: "queued" | "leased", header: string, state: string): Column<Row> => ({
  id,
  header,
  kind: "number",
  value: ({ jobs }) => jobs[id],
  cell: ({ name, jobs }) => (jobs[id] ? <a href={linkTo("/jobs", { queue: name, state })}>{number(jobs[id])}</a> : "0"),
});

const COLUMNS: Column<Row>[] = [
  {
    id: "queue",
    header: "Queue",
    kind: "name",
    value: ({ name }) => name,
    cell: ({ name, cordoned }) => (
      <>
        <a href={linkTo("/jobs", { queue: name })} title={name}>
          {name}
        </a>
        {cordoned && <span className="tag">cordoned</span>}
      </>
    ),
  },
  count("queued", "Queued", "queued"),
  count("leased", "On nodes", "leased,pending,running"),
  {
    id: "share",
    header: "Share against fair share",
    kind: "wide",
    value: ({ shares }) => Math.max(0, ...shares.map((share) => share.actual ?? 0)),
    cell: ({ shares }) =>
      shares.length ? (
        shares.map((share) => <ShareOfPool key={share.pool} share={share} />)
      ) : (
        <span className="muted">Nothing that could run</span>
      ),
  },
];

export function Queues({ queues, shares }: { queues: Queue[]; shares: Share[] }) {
  const byQueue = Map.groupBy(shares, (share) => share.queue);
  const mayViewCluster = useMayViewCluster();
  const load = ({ jobs }: Queue) => (jobs.queued ?? 0) + (jobs.leased ?? 0);
  const rows = queues.map((queue) => ({ ...queue, shares: byQueue.get(queue.name) ?? [] }));
  rows.sort((one, other) => load(other) - load(one));
  return (
    <Card title="Queues">
      {rows.length > 0 && (
        <div className="stacks">
          <Table label="Queues" columns={COLUMNS} rows={rows} rowId={({ name }) => name} />
        </div>
      )}
      {!rows.length && !mayViewCluster && (
        <Empty title="No queue that you may watch">Ask a queue's owner for the verb "watch".</Empty>
      )}
      {!rows.length && mayViewCluster && (
        <Empty title="No queues yet">
          Every job is submitted to one. <pre>muster queue create default</pre>
        </Empty>
      )}
    </Card>
  );
}
