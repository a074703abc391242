// The view of resource-hours by queue and user in a period. The other files of this folder are its parts.

import { use } from "react";
import { call } from "../../api/client";
import { MomentContext, useLive } from "../../api/live";
import type { UsageReport, UsageRow } from "../../api/types";
import { number, resourceLabel, resourcesIn, sum, time } from "../../format";
import { download } from "../../parts/download";
import { Choice } from "../../parts/Field";
import { Card } from "../../parts/Figures";
import { Answer, Empty } from "../../parts/Notices";
import { type Column, Table } from "../../parts/Table";
import { change, linkTo, useRoute } from "../../route";
import { toCsv } from "./csv";
import { boundsOf, PeriodFields } from "./Period";
import { UsageBars } from "./UsageBars";

const ROWS_LISTED = 200;
const PAUSE = 30_000;

const named = (id: "queue" | "user", header: string, filter: string): Column<UsageRow> => ({
  id,
  header,
  kind: "name",
  value: (row) => row[id],
  cell: (row) => (
    <a href={linkTo("/jobs", { [filter]: row[id] })} title={row[id]}>
      {row[id]}
    </a>
  ),
});

const figure = (id: "hours" | "lostHours", header: string): Column<UsageRow> => ({
  id,
  header,
  kind: "number",
  value: (row) => row[id],
  cell: (row) => number(row[id]),
});

const COLUMNS = [
  named("queue", "Queue", "queue"),
  named("user", "User", "owner"),
  figure("hours", "Used"),
  figure("lostHours", "Lost"),
];

export function UsageView() {
  const { params } = useRoute();
  const moment = use(MomentContext)?.time;
  // The server answers this from its index and not from a past state, so a moment only ends the period.
  const query = useLive(
    ["usage", ...["last", "since", "until"].map((name) => params.get(name)), moment],
    (options) =>
      call<UsageReport>("v1/muster/usage", {
        ...options,
        params: { ...boundsOf(params, moment), byQueue: true, byUser: true },
      }),
    { inThePresent: true, pause: PAUSE },
  );
  return (
    <>
      <h1 className="unseen">Usage</h1>
      <PeriodFields />
      <Answer query={query}>{(report) => <Report {...report} />}</Answer>
    </>
  );
}

function Report({ rows = [], since, until, isLimited }: UsageReport) {
  const { params } = useRoute();
  const resources = resourcesIn(rows.map((row) => ({ [row.resource]: 1 })));
  const resource = resources.find((name) => name === params.get("resource")) ?? resources[0];
  const limit = isLimited && "It counts only your own jobs, and those of the queues that you may watch.";
  if (!resource) {
    return (
      <div className="card">
        <Empty title="Nothing ran in this period">
          A run counts here with what it asked for, from its lease to its end. {limit}
        </Empty>
      </div>
    );
  }
  const shown = rows.filter((row) => row.resource === resource);
  shown.sort((one, other) => (other.hours ?? 0) - (one.hours ?? 0));
  const unit = `${{ cores: "core", GiB: "GiB" }[shown[0]?.unit ?? ""] ?? resourceLabel(resource)}-hours`;
  const save = () => download(`usage-${since?.slice(0, 10)}-to-${until?.slice(0, 10)}.csv`, toCsv(rows));
  return (
    <>
      <section className="card usage-total" aria-label="Total">
        <Choice
          label="Resource"
          value={resource}
          options={Object.fromEntries(resources.map((name) => [name, resourceLabel(name)]))}
          onChange={(name) => change({ resource: name })}
        />
        <p>
          <strong>
            {number(sum(shown, (row) => row.hours))} {unit}
          </strong>{" "}
          were used and {number(sum(shown, (row) => row.lostHours))} lost to preemption, from {time(since)} to{" "}
          {time(until)}. {limit}
        </p>
        <button type="button" onClick={save}>
          Download as CSV
        </button>
      </section>
      <div className="halves">
        <UsageBars by="queue" rows={shown} unit={unit} />
        <UsageBars by="user" rows={shown} unit={unit} />
      </div>
      <Card title="By queue and user" aside={<span className="muted">In {unit}</span>}>
        <div className="stacks four">
          <Table
            label="Usage by queue and user"
            columns={COLUMNS}
            rows={shown.slice(0, ROWS_LISTED)}
            rowId={({ queue, user }) => `${queue}\0${user}`}
          />
        </div>
        {shown.length > ROWS_LISTED && (
          <p className="muted">
            These are the {ROWS_LISTED} largest of {number(shown.length)} rows. The CSV has them all.
          </p>
        )}
      </Card>
    </>
  );
}
