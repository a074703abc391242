// The jobs that did not succeed, grouped by cause, each group with the last lines that one of its jobs wrote.

import type { ReactNode } from "react";
import type { Params } from "../../api/client";
import { useGet } from "../../api/live";
import type { Group, Groups, Job } from "../../api/types";
import { counted, number } from "../../format";
import { Answer } from "../../parts/Notices";
import { TextBox } from "../../parts/Text";
import { linkWith } from "../../route";
import { useOutput } from "../job/useOutput";
import { ActionButtons } from "./ActionButtons";
import { JobLink } from "./columns";
import { fieldNamed } from "./selection";

/** Each output takes a call to an executor, so only the commonest causes have one. */
const CAUSES_WITH_OUTPUT = 8;
const LAST_LINES = 6;
const LAST_CHARACTERS = 4000;

interface Props {
  selection: Params;
  /** With this, only so many causes are shown, and a link leads to the rest. */
  limit?: number;
  nothing?: ReactNode;
}

export function Failures({ selection, limit, nothing }: Props) {
  const query = useGet<Groups>("jobs/groups", { ...selection, by: fieldNamed("cause") });
  return (
    <Answer query={query}>
      {({ groups = [], otherGroups = 0 }) => {
        const shown = groups.slice(0, limit);
        const others = groups.length - shown.length + otherGroups;
        if (!groups.length) return nothing;
        return (
          <>
            <ul className="failures" aria-label="Causes of failure">
              {shown.map((group, rank) => (
                <Cause
                  key={group.name}
                  group={group}
                  // While the last answer stands in for the next, its groups are not this selection's.
                  selection={query.isPlaceholderData ? undefined : selection}
                  hasOutput={rank < CAUSES_WITH_OUTPUT}
                />
              ))}
            </ul>
            {others > 0 && limit && (
              <a href={linkWith({ group: "cause", page: "" })}>{counted(others, "more cause")}</a>
            )}
            {others > 0 && !limit && <p className="muted">{counted(others, "rarer cause")} left out.</p>}
          </>
        );
      }}
    </Answer>
  );
}

function Cause({ group, selection, hasOutput }: { group: Group; selection?: Params; hasOutput: boolean }) {
  const { name: cause, jobs, example } = group;
  return (
    <li>
      <div className="heading">
        <a href={linkWith({ cause, group: "", page: "" })}>
          <strong>{counted(jobs.total ?? 0, "job")}</strong>: {cause}
        </a>
        <ActionButtons
          actions={["rerun"]}
          target={selection && { selection: { ...selection, "filter.cause": cause } }}
        />
      </div>
      {example && (
        <p className="muted">
          Such as <JobLink id={example.jobId} />
          {example.arrayId && `, index ${number(example.index)}`}
          {example.node && `, on ${example.node}`}
        </p>
      )}
      {example?.node && hasOutput && <LastLines key={`${example.jobId} ${example.runs}`} job={example} />}
    </li>
  );
}

function LastLines({ job }: { job: Job }) {
  const { text, isCaughtUp, failure } = useOutput(job.jobId, undefined, LAST_CHARACTERS);
  if (failure && !text) return <p className="muted">Its output cannot be read: {failure}</p>;
  if (!text.trim()) return <p className="muted">{isCaughtUp ? "It has no output." : "Reading its output…"}</p>;
  return <TextBox>{text.trimEnd().split("\n").slice(-LAST_LINES).join("\n")}</TextBox>;
}
