// All that has happened to a job, with who decided it and why, and the evidence for that. Both outlast its pruning.

import { useMutation } from "@tanstack/react-query";
import { use } from "react";
import { call, type Options, type Params } from "../../api/client";
import { MomentContext, useLive } from "../../api/live";
import type { Evidence, HistoryLine, HistoryPage } from "../../api/types";
import { capitalised, number, time } from "../../format";
import { download } from "../../parts/download";
import { Card } from "../../parts/Figures";
import { Answer, Problem } from "../../parts/Notices";
import { JobLink } from "../jobs/columns";
import { Sentence } from "./Sentence";

const MOST_LINES = 1000;
/** A page may be empty before the last. */
const MOST_CALLS = 20;

async function readHistory(params: Params, options: Options) {
  const lines: HistoryLine[] = [];
  let page: HistoryPage["page"];
  for (let calls = 0; calls < MOST_CALLS && lines.length < MOST_LINES && (!calls || page?.nextPageToken); calls++) {
    const paging = { pageSize: MOST_LINES - lines.length, pageToken: page?.nextPageToken };
    const answer = await call<HistoryPage>("v1/muster/history", { ...options, params: { ...params, ...paging } });
    lines.push(...(answer.lines ?? []));
    page = answer.page;
  }
  return { lines, ...page };
}

/** The history is read again at once when `version` changes. */
export function useHistory(job: string, version?: string) {
  // The index has the past itself, so the server need not go back for this.
  const until = use(MomentContext)?.position;
  const settings = { inThePresent: true, pause: 10_000, version };
  return useLive([`history of ${job}`, until], (options) => readHistory({ job, until }, options), settings);
}

export function History({ id, query }: { id: string; query: ReturnType<typeof useHistory> }) {
  const name = `${id}.evidence.json`;
  const evidence = useMutation({
    mutationFn: () => call<Evidence>(`v1/muster/jobs/${id}/evidence`),
    onSuccess: ({ file }) => download(name, new Blob([file], { type: "application/json" })),
  });
  const button = (
    <button type="button" aria-disabled={evidence.isPending} onClick={() => evidence.isPending || evidence.mutate()}>
      Download evidence
    </button>
  );
  return (
    <Card title="History" aside={button}>
      {evidence.error && <Problem>{evidence.error.message}</Problem>}
      {evidence.data && (
        <p className="muted" role="status">
          The file has the history up to now. With the cell's public key from its operator, anybody can check it:{" "}
          <code>muster evidence verify {name} --key KEY</code>
        </p>
      )}
      <Answer query={query}>
        {({ lines, nextPageToken, missingThrough }) => (
          <>
            {!!missingThrough && <p className="muted">The journal lacks the records up to {number(missingThrough)}.</p>}
            <ol className="history">
              {lines.map((line, index) => (
                // biome-ignore lint/suspicious/noArrayIndexKey: a history only grows at its end
                <Line key={index} line={line} id={id} />
              ))}
            </ol>
            {nextPageToken && (
              <p className="muted">
                There is more, which <code>muster history job {id}</code> shows.
              </p>
            )}
          </>
        )}
      </Answer>
    </Card>
  );
}

function Line({ line, id }: { line: HistoryLine; id: string }) {
  const { position, who, action, job, queue, node, forJob, detail = "" } = line;
  const isOwn = job === id.toLowerCase();
  return (
    <li>
      <time className="muted" dateTime={line.time} title={`Record ${number(position)}`}>
        {time(line.time)}
      </time>
      <span>
        <strong>{capitalised(action.replaceAll("-", " "))}</strong> {job && !isOwn && <JobLink id={job} />}
        {!job && queue}
        {node && ` on ${node}`} <span className="muted">{who && `by ${who}`}</span>
      </span>
      <span>
        <Sentence text={detail} jobs={forJob && isOwn ? [forJob] : []} />
      </span>
    </li>
  );
}
