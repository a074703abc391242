// One page of the list of jobs, with the actions on those that the user has ticked.

import { type ReactNode, use } from "react";
import { call, type Options, type Params } from "../../api/client";
import { MomentContext, useLive } from "../../api/live";
import type { Job, JobPage } from "../../api/types";
import { counted, number } from "../../format";
import { Answer, Empty } from "../../parts/Notices";
import { Pager } from "../../parts/Pager";
import { type Column, Table } from "../../parts/Table";
import { change, linkWith, useRoute } from "../../route";
import { ActionButtons } from "./ActionButtons";
import { jobColumns } from "./columns";
import { annotationOf, fieldNamed, ORDERS, selectionOf } from "./selection";
import { useTicks } from "./ticks";

const PAGE_SIZE = 100;
/** A call gives up after looking at 20,000 jobs, so a page may take several. */
const CALLS_FOR_A_PAGE = 50;

async function readPage(params: Params, pageToken: string | undefined, options: Options) {
  const jobs: Job[] = [];
  for (let calls = 0; calls < CALLS_FOR_A_PAGE && jobs.length < PAGE_SIZE && (!calls || pageToken); calls++) {
    const pageSize = PAGE_SIZE - jobs.length;
    const page = await call<JobPage>("v1/muster/jobs", { ...options, params: { ...params, pageSize, pageToken } });
    jobs.push(...(page.jobs ?? []));
    pageToken = page.nextPageToken;
  }
  return { jobs, next: pageToken };
}

type Ticks = ReturnType<typeof useTicks>;

function tickColumn(jobs: Job[], ticks: Ticks): Column<Job> {
  const box = (label: string, these: Job[]) => (
    <label className="tick">
      <input
        type="checkbox"
        aria-label={label}
        checked={these.length > 0 && these.every(ticks.has)}
        onChange={(event) => ticks.set(these, event.target.checked)}
      />
    </label>
  );
  return {
    id: "select",
    kind: "narrow",
    header: box("Select every job on this page", jobs),
    cell: (job) => box(`Select job ${job.jobId}`, [job]),
  };
}

const annotationColumn = (name: string): Column<Job> => ({
  id: "annotation",
  header: name,
  kind: "name",
  value: (job) => job.annotation,
  cell: (job) => <span title={job.annotation}>{job.annotation}</span>,
});

/** `total` counts the jobs that match, on all pages. */
export function JobList({ total, nothing }: { total?: number; nothing: ReactNode }) {
  const { params } = useRoute();
  const isPast = use(MomentContext) !== undefined;
  const annotation = annotationOf(params);
  const selection = selectionOf(params);
  const token = params.get("page") ?? undefined;
  const asked = ORDERS.find((id) => id === params.get("sort") && (id !== "annotation" || annotation));
  // An array reads best in order of index.
  const order = { id: asked ?? "submitted", desc: asked ? params.has("descending") : !params.has("array") };
  const request = { ...selection, annotation, order: fieldNamed(order.id), descending: order.desc };
  const query = useLive(["jobs", request, token], (options) => readPage(request, token, options));
  const shown = query.data?.jobs ?? [];
  const ticks = useTicks(shown);

  const columns = jobColumns(shown, (filter) => linkWith({ ...filter, page: "" }))
    // A column that a filter has made the same in every row only takes room.
    .filter(({ id }) => !(["queue", "jobSet", "owner"].includes(id) && params.has(id)))
    .map((column) => (ORDERS.includes(column.id) ? column : { ...column, value: undefined }));
  if (annotation) columns.splice(1, 0, annotationColumn(annotation));
  if (!isPast) columns.unshift(tickColumn(shown, ticks));
  const ticked = ticks.ids.length ? { ids: ticks.ids } : undefined;
  return (
    <Answer query={query}>
      {({ jobs, next }) =>
        jobs.length || next || token ? (
          <>
            <div className="toolbar list-tools">
              <span role="status">
                {total !== undefined && <strong>{counted(total, "job")}</strong>}
                {ticks.isAll ? ", all selected" : ticked && `, ${number(ticked.ids.length)} selected`}
                {ticks.gone > 0 && `, ${number(ticks.gone)} no longer selected, having left this page`}
              </span>
              {!isPast && (
                <button type="button" aria-pressed={ticks.isAll} onClick={() => ticks.setAll(!ticks.isAll)}>
                  Select all that match
                </button>
              )}
              <ActionButtons target={ticks.isAll ? { selection } : ticked} onDone={() => ticks.setAll(false)} />
              <Pager next={next} isLoading={query.isPlaceholderData} />
            </div>
            <Table
              label="Jobs"
              columns={columns}
              rows={jobs}
              rowId={(job) => job.jobId}
              isMarked={ticks.has}
              order={order}
              onOrder={({ id, desc }) => change({ sort: id, descending: desc ? "1" : "", page: "" })}
            />
            {!jobs.length && next && <Empty title="No match so far">The next page searches on from here.</Empty>}
            {!jobs.length && !next && <Empty title="That was the last job" />}
          </>
        ) : (
          nothing
        )
      }
    </Answer>
  );
}
