// A job's runs, drawn over time.

import { use, useEffect, useState } from "react";
import { MomentContext } from "../../api/live";
import { hasEnded, type Job, type Run } from "../../api/types";
import { duration, time } from "../../format";
import { Card, State } from "../../parts/Figures";
import { linkTo } from "../../route";
import { JobLink } from "../jobs/columns";

interface Phase {
  label: string;
  state: string;
  start: number;
  end: number;
  run?: Run;
}

/** A run's state, in the words of a job's. */
const stateOf = ({ details }: Run) => details.state.replace(/^RUNS?_STATE_(LEASE_)?/, "").toLowerCase();

function phasesOf(job: Job, runs: Run[], now: number): Phase[] {
  const phases: Phase[] = [];
  let since = Date.parse(job.submitted);
  for (const [index, run] of runs.entries()) {
    const { leasedTs, finishedTs } = run.details;
    const start = Date.parse(leasedTs);
    const end = finishedTs ? Date.parse(finishedTs) : now;
    phases.push({ label: index ? "Queued again" : "Queued", state: "queued", start: since, end: start });
    phases.push({ label: `Run ${index + 1}`, state: stateOf(run), start, end, run });
    since = end;
  }
  const end = hasEnded(job) ? Date.parse(job.changed) : now;
  if (!runs.length || job.state === "QUEUED" || (hasEnded(job) && end > since)) {
    phases.push({ label: runs.length ? "Queued again" : "Queued", state: "queued", start: since, end });
  }
  return phases;
}

/** A job that only goes on running changes in no way that would draw the page again, so this does that each second. */
function useClock(isRunning: boolean) {
  const [, setTicks] = useState(0);
  useEffect(() => {
    if (!isRunning) return;
    const timer = setInterval(() => setTicks((ticks) => ticks + 1), 1000);
    return () => clearInterval(timer);
  }, [isRunning]);
  return Date.now();
}

export function Timeline({ job, runs }: { job: Job; runs: Run[] }) {
  const moment = use(MomentContext)?.time;
  const present = useClock(moment === undefined && !hasEnded(job));
  const now = Math.max(moment ?? present, Date.parse(job.changed));
  const phases = phasesOf(job, runs, now);
  const first = Date.parse(job.submitted);
  const length = Math.max(1, ...phases.map((phase) => phase.end - first));
  const box = (start: number, end: number) => ({
    left: `${(100 * (start - first)) / length}%`,
    width: `${(100 * (end - start)) / length}%`,
  });
  return (
    <Card title="Timeline">
      <ol className="timeline">
        {phases.map(({ label, state, start, end, run }) => {
          const started = run?.details.startedTs ? Date.parse(run.details.startedTs) : end;
          return (
            <li key={run?.details.runId ?? `${start} ${end}`}>
              <strong>{label}</strong>
              <span className="muted">{time(start)}</span>
              <span className="track" aria-hidden>
                {run && <span data-state="pending" style={box(start, started)} />}
                <span data-state={state} style={box(run ? started : start, end)} />
              </span>
              <span className="length">{duration(Math.max(0, end - start) / 1000)}</span>
              {run && <RunNotes run={run} state={state} />}
            </li>
          );
        })}
      </ol>
    </Card>
  );
}

function RunNotes({ run, state }: { run: Run; state: string }) {
  const { node, cluster, ingressAddresses = {} } = run.details;
  const notes = [
    ...Object.entries(run.exitCodes ?? {})
      .map(([container, code]) => `Container ${container} exited with code ${code}`)
      .flatMap((exit) => (run.message?.includes(exit) ? [] : `${exit}.`)),
    ...Object.entries(ingressAddresses).map(([port, address]) => `Port ${port} is at ${address}.`),
    run.message ?? "",
  ];
  return (
    <div className="notes">
      <State name={state} /> on <a href={linkTo("/nodes", { node, of: cluster })}>{node}</a> of cluster {cluster}, in
      pool {run.pool}.
      {run.preemptedFor && (
        <>
          {" "}
          Its room went to <JobLink id={run.preemptedFor} />.
        </>
      )}
      <div className="muted">{notes.join(" ")}</div>
    </div>
  );
}
