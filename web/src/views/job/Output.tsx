// The end of the output of one of a job's runs, with the ways to the rest.

import { useMutation } from "@tanstack/react-query";
import { use, useLayoutEffect, useRef, useState } from "react";
import { MomentContext } from "../../api/live";
import { hasEnded, type Job, type Run } from "../../api/types";
import { amount, MEMORY } from "../../format";
import { download } from "../../parts/download";
import { Choice } from "../../parts/Field";
import { Card } from "../../parts/Figures";
import { Empty, Problem } from "../../parts/Notices";
import { TextBox } from "../../parts/Text";
import { change, useRoute } from "../../route";
import { readWhole, useOutput } from "./useOutput";

/** "Show more" steps through these numbers of characters. With more than the last, a browser grows slow. */
const SIZES = [100_000, 400_000, 1_600_000];

export function Output({ job, runs }: { job: Job; runs: Run[] }) {
  const asked = Number(useRoute().params.get("run"));
  const attempt = runs[asked - 1] ? asked : runs.length;
  const runId = runs[attempt - 1]?.details.runId;
  const choice = runs.length > 1 && (
    <Choice
      label="Run"
      value={String(attempt)}
      options={Object.fromEntries(runs.map((_, index) => [index + 1, `${index + 1} of ${runs.length}`]))}
      onChange={(run) => change({ run })}
    />
  );
  return (
    <Card title="Output" aside={choice}>
      {runId ? (
        <RunOutput key={runId} jobId={job.jobId} runId={runId} />
      ) : (
        <Empty title={hasEnded(job) ? "It never ran" : "It has not started"} />
      )}
    </Card>
  );
}

function RunOutput({ jobId, runId }: { jobId: string; runId: string }) {
  const [step, setStep] = useState(0);
  const { text, end, isCut, gaps, isCaughtUp, isFinished, failure } = useOutput(jobId, runId, SIZES[step] ?? 0);
  const isPast = use(MomentContext) !== undefined;
  const box = useRef<HTMLPreElement>(null);
  const follows = useRef(true);
  useLayoutEffect(() => {
    if (text && follows.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [text]);
  const saving = useMutation({
    mutationFn: () => readWhole(jobId, runId, end),
    onSuccess: ({ content }) => download(`${jobId}.log`, content),
  });
  if (!text && failure) return <Empty title="The output cannot be read">{failure}</Empty>;
  const missing = gaps.map((gap) => `${gap}.`).join(" ");
  if (!text && (missing || isCut)) return <Empty title="The output is not kept">{missing}</Empty>;
  if (!text && !isCaughtUp) return <p className="loading">Loading…</p>;
  if (!text) return <Empty title={isFinished ? "It wrote nothing" : "Nothing yet"} />;
  const lostBytes = saving.data?.lostBytes ?? 0;
  return (
    <>
      {isPast && <p className="muted">Output does not go back in time. This is all that the run has written.</p>}
      <div className="toolbar">
        <span className="muted">{!isCaughtUp ? "Reading on to the end…" : isCut && "The beginning is left out."}</span>
        <div className="actions">
          {isCut && step + 1 < SIZES.length && (
            <button type="button" onClick={() => setStep(step + 1)}>
              Show more
            </button>
          )}
          <button type="button" aria-disabled={saving.isPending} onClick={() => saving.isPending || saving.mutate()}>
            Download all
          </button>
        </div>
      </div>
      {missing && <p className="muted">{missing}</p>}
      {lostBytes > 0 && <Problem>The file lacks {amount(MEMORY, lostBytes * 1000)} that are no longer kept.</Problem>}
      {(failure || saving.error) && <Problem>{failure ?? saving.error?.message}</Problem>}
      <TextBox
        ref={box}
        role="log"
        aria-label="What the run has written"
        onScroll={({ currentTarget: it }) => {
          follows.current = it.scrollHeight - it.scrollTop - it.clientHeight < 20;
        }}
      >
        {text}
      </TextBox>
    </>
  );
}
