// The view of one job. The other files of this folder are its sections.

import { use, useEffect } from "react";
import { statusOf } from "../../api/client";
import { MomentContext, useGet } from "../../api/live";
import { type Description, type Explanation, hasEnded, type Job } from "../../api/types";
import { counted, number, requests, time } from "../../format";
import { Card, Facts } from "../../parts/Figures";
import { Answer, Empty, useLastError } from "../../parts/Notices";
import { Yaml } from "../../parts/Text";
import { type Changes, linkTo } from "../../route";
import { ActionButtons, ActionHost } from "../jobs/ActionButtons";
import type { Action } from "../jobs/actions";
import { JobStatus } from "../jobs/columns";
import { linkToWorkload } from "../workloads/columns";
import { History, useHistory } from "./History";
import { Members } from "./Members";
import { Output } from "./Output";
import { Resources } from "./Resources";
import { Sentence } from "./Sentence";
import { Timeline } from "./Timeline";

export function JobView({ id }: { id: string }) {
  const isArray = /0array$/i.test(id);
  useEffect(() => {
    if (isArray) location.replace(linkTo("/jobs", { array: id }));
  }, [id, isArray]);
  const query = useGet<Description>(`jobs/${id}/description`, {}, { enabled: !isArray });
  if (statusOf(useLastError(query)) === 404) return <AbsentJob id={id} />;
  return (
    <ActionHost>
      <Answer query={query}>{(description) => <Sections {...description} />}</Answer>
    </ActionHost>
  );
}

/** A job that has been pruned still has its history. */
function AbsentJob({ id }: { id: string }) {
  const isPast = use(MomentContext) !== undefined;
  const history = useHistory(id);
  if (history.data?.lines.some(({ job }) => job)) {
    return (
      <>
        <h1>
          Job <span className="id">{id}</span>
        </h1>
        <p>It has ended and has been pruned. Go back in time to see more than its history.</p>
        <History id={id} query={history} />
      </>
    );
  }
  if (!history.isFetched) return <p className="loading">Loading…</p>;
  return (
    <Empty title={isPast ? "There was no such job at that moment" : "There is no such job"}>
      {isPast && "Move the time forward to see it submitted."}
    </Empty>
  );
}

function actionsFor(job: Job): Action[] {
  if (hasEnded(job)) return job.state === "SUCCEEDED" ? [] : ["rerun"];
  return ["cancel", "reprioritize", job.state !== "QUEUED" ? "preempt" : job.held ? "release" : "hold"];
}

function Sections(description: Description) {
  const { summary: job, runs = [], spec } = description;
  const history = useHistory(job.jobId, [job.changed, job.priority, job.held].join());
  return (
    <>
      <section className="card">
        <div className="heading">
          <h1>
            Job <span className="id">{job.jobId}</span>
          </h1>
          <JobStatus job={job} />
          <ActionButtons target={{ ids: [job.jobId] }} actions={actionsFor(job)} />
        </div>
        <Summary job={job} namespace={spec.namespace} />
      </section>
      <div className="thirds">
        <Timeline job={job} runs={runs} />
        <Reasons job={job} />
        <Resources job={job} />
      </div>
      <Output job={job} runs={runs} />
      <Peers {...description} />
      <History id={job.jobId} query={history} />
      <Card title="Spec">
        <Yaml value={spec} />
      </Card>
    </>
  );
}

function Summary({ job, namespace }: { job: Job; namespace?: string }) {
  const { queue, jobSet, owner, node, executor, arrayId } = job;
  const jobsWith = (filter: Changes, text?: string) => text && <a href={linkTo("/jobs", filter)}>{text}</a>;
  return (
    <Facts
      facts={[
        [
          "Command",
          job.command && (
            <code key="command" className="command">
              {job.command}
            </code>
          ),
        ],
        ["Queue", jobsWith({ queue }, queue)],
        ["Job set", jobsWith({ queue, jobSet }, jobSet)],
        ["Array index", arrayId && jobsWith({ queue, jobSet, array: arrayId }, String(job.index ?? 0))],
        ["Entry", job.entry],
        ["Exit code", job.exitCode],
        ["Owner", jobsWith({ owner }, owner)],
        ["Namespace", namespace],
        ["Requests", requests(job.requests)],
        ["Priority class", job.priorityClass],
        ["Priority", number(job.priority)],
        ["Submitted", time(job.submitted)],
        [
          "Node",
          node && (
            <a key="node" href={linkTo("/nodes", { node, of: executor })}>
              {node}
            </a>
          ),
        ],
      ]}
    />
  );
}

function Reasons({ job }: { job: Job }) {
  const query = useGet<Explanation>(`jobs/${job.jobId}/explanation`, {}, { pause: 5000, version: job.changed });
  return (
    <Card title={job.state === "QUEUED" ? "Why it waits" : "What happened"}>
      <Answer query={query}>
        {({ reasons = [] }) => (
          <ul className="reasons">
            {reasons.map(({ code, text, pool, jobs = [] }) => (
              <li key={`${code} ${pool} ${text}`}>
                {pool && <span className="muted">Pool {pool}: </span>}
                <Sentence text={text} jobs={jobs} />
              </li>
            ))}
          </ul>
        )}
      </Answer>
    </Card>
  );
}

/** Shows the job's workload or gang, if it has one. */
function Peers({ summary: job, gang, workload, workloadUid, workloadKey, members, clusters }: Description) {
  if (!members) return null;
  const { queue, jobSet } = job;
  const gangName = gang?.key.slice(`PodGroupUnit/${queue}/`.length);
  const aside = (
    <span className="muted">
      {gang && `${gang.phase}. ${number(gang.minimum)} of ${counted(gang.cardinality, "member")} must start together. `}
      {workloadKey && <a href={linkToWorkload(workloadKey)}>Open the workload</a>}
      {workload && !workloadKey && "It has been deleted."}
    </span>
  );
  return (
    <Card title={workload ? `Workload ${workload}` : `Gang ${gangName}`} aside={aside}>
      <Members
        members={members}
        clusters={clusters}
        filters={{ queue, jobSet, workload: workloadUid }}
        marked={job.jobId}
      />
    </Card>
  );
}
