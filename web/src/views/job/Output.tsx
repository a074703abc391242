// The output of one of a job's runs, which is fetched in pieces as it grows.

import { use, useEffect, useLayoutEffect, useRef, useState } from "react";
import { call } from "../../api/client";
import { MomentContext } from "../../api/live";
import { hasEnded, type Job, type OutputPiece, type Run } from "../../api/types";
import { Choice } from "../../parts/Field";
import { Card } from "../../parts/Figures";
import { Empty, Problem } from "../../parts/Notices";
import { change, useRoute } from "../../route";

const CHARACTERS_KEPT = 500_000;
const PAUSE = 700;
const PAUSE_AFTER_FAILURE = 5000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's colours and moves start with one
const TERMINAL_CODES = /\x1b\[[0-9;?]*[a-zA-Z]/g;

interface Read {
  text: string;
  isCut: boolean;
  /** The executor's sentences about output that is missing. */
  gaps: string[];
  isFinished: boolean;
  failure?: string;
}

function useOutput(jobId: string, runId: string): Read {
  const [read, setRead] = useState<Read>({ text: "", isCut: false, gaps: [], isFinished: false });
  useEffect(() => {
    const stop = new AbortController();
    const decoder = new TextDecoder();
    let timer: ReturnType<typeof setTimeout>;
    const readFrom = async (offset: number) => {
      try {
        const options = { params: { runId, offset, follow: true }, signal: stop.signal };
        const piece = await call<OutputPiece>(`v1/muster/jobs/${jobId}/output`, options);
        const isFinished = !!piece.finished && !piece.data;
        const bytes = Uint8Array.from(atob(piece.data ?? ""), (character) => character.charCodeAt(0));
        const more = decoder.decode(bytes, { stream: !isFinished });
        setRead(({ text, isCut, gaps }) => ({
          text: (text + more).slice(-CHARACTERS_KEPT),
          isCut: isCut || !!piece.droppedBytes || text.length + more.length > CHARACTERS_KEPT,
          gaps: [...new Set([...gaps, ...(piece.gaps ?? [])])],
          isFinished,
        }));
        const pause = bytes.length > 100_000 || piece.finished ? 0 : PAUSE;
        if (!isFinished) timer = setTimeout(readFrom, pause, piece.nextOffset ?? offset);
      } catch (error) {
        if (stop.signal.aborted) return;
        setRead((last) => ({ ...last, failure: (error as Error).message }));
        timer = setTimeout(readFrom, PAUSE_AFTER_FAILURE, offset);
      }
    };
    readFrom(0);
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [jobId, runId]);
  return read;
}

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
  const { text, isCut, gaps, isFinished, failure } = useOutput(jobId, runId);
  const isPast = use(MomentContext) !== undefined;
  const box = useRef<HTMLPreElement>(null);
  const follows = useRef(true);
  useLayoutEffect(() => {
    if (text && follows.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [text]);
  if (!text && failure) return <Empty title="The output cannot be read">{failure}</Empty>;
  const missing = gaps.map((gap) => `${gap}.`).join(" ");
  if (!text && missing) return <Empty title="The output is not kept">{missing}</Empty>;
  if (!text) return <Empty title={isFinished ? "It wrote nothing" : "Nothing yet"} />;
  return (
    <>
      {isPast && <p className="muted">Output does not go back in time. This is all that the run has written.</p>}
      {isCut && (
        <p className="muted">
          The beginning is left out. <code>muster logs {jobId}</code> gives all that is kept.
        </p>
      )}
      {missing && <p className="muted">{missing}</p>}
      {failure && <Problem>{failure}</Problem>}
      <pre
        ref={box}
        className="text"
        role="log"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
        tabIndex={0}
        onScroll={({ currentTarget: it }) => {
          follows.current = it.scrollHeight - it.scrollTop - it.clientHeight < 20;
        }}
      >
        {text.replace(TERMINAL_CODES, "")}
      </pre>
    </>
  );
}
