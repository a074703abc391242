// What can be done to jobs, and the calls that count them and then change just those.

import { call, isTransient, type Params } from "../../api/client";
import type { ChangePlan, JobsChanged } from "../../api/types";
import { counted, MEMORY, number } from "../../format";
import type { Values } from "../../parts/Field";

/** The keys are the server's names for the actions. */
export const ACTIONS = {
  cancel: { verb: "Cancel", done: "Cancelled", effect: "This takes only jobs that have not ended." },
  reprioritize: {
    verb: "Reprioritise",
    done: "Reprioritised",
    effect: "Within a queue, the lowest number goes first. The default is 0, so -1 goes ahead of most jobs.",
  },
  hold: { verb: "Hold", done: "Held", effect: "Queued jobs do not start until they are released." },
  release: { verb: "Release", done: "Released", effect: "Jobs that are on hold may start." },
  preempt: {
    verb: "Preempt",
    done: "Preempted",
    effect: "Preemptible jobs lose their nodes, and so do the other members of their gangs.",
  },
  rerun: { verb: "Rerun", done: "Queued again", effect: "Jobs that did not succeed run again, under the same ids." },
};
export type Action = keyof typeof ACTIONS;

/** Some jobs by id, or all that a list's filters select. */
export type Target = { ids: string[] } | { selection: Params };

export interface Outcome {
  text: string;
  /** Whether every job that was counted has changed. */
  isComplete: boolean;
}

const RANGES_PER_CALL = 10_000;

/** A query has `filter.owner` where a body has a message within the message. */
function asBody(selection: Params) {
  const body: Record<string, unknown> = {};
  const filter: Params = {};
  for (const [name, value] of Object.entries(selection)) {
    if (name === "filter.annotations") filter.annotations = value ? [String(value)] : [];
    else if (name.startsWith("filter.")) filter[name.slice("filter.".length)] = value;
    else body[name] = value;
  }
  return { ...body, filter };
}

export function plan(action: Action, target: Target, signal: AbortSignal) {
  const body = { action: action.toUpperCase(), ...("ids" in target ? target : asBody(target.selection)) };
  return call<ChangePlan>("v1/muster/jobs/plan", { body, signal });
}

function detailsOf(action: Action, { reason, priority, memory = "" }: Values) {
  if (action === "reprioritize") return { priority: Number(priority) };
  if (action === "rerun") return { resources: memory.trim() ? { [MEMORY]: memory.trim() } : {} };
  return { reason };
}

export async function carryOut(
  action: Action,
  { jobs = 0, ranges = [] }: ChangePlan,
  values: Values,
): Promise<Outcome> {
  const { done } = ACTIONS[action];
  let changed = 0;
  for (let start = 0; start < ranges.length; start += RANGES_PER_CALL) {
    const body = { ranges: ranges.slice(start, start + RANGES_PER_CALL), ...detailsOf(action, values) };
    const answer = await call<JobsChanged>(`v1/muster/jobs/${action}`, { body }).catch((error: Error) => {
      const doubt = isTransient(error) ? " The change may have been made all the same." : "";
      throw new Error(`${changed ? `${done} ${number(changed)}, and then: ` : ""}${error.message}${doubt}`);
    });
    changed += answer.changed ?? 0;
  }
  if (changed >= jobs) return { text: `${done}: ${counted(jobs, "job")}.`, isComplete: true };
  const already = action === "reprioritize" ? "had that priority already, or had ended" : "had changed since the count";
  const text = changed
    ? `${done}: ${number(changed)} of ${counted(jobs, "job")}. The rest ${already}.`
    : `Nothing has changed: ${jobs === 1 ? "the job" : "the jobs"} ${already}.`;
  return { text, isComplete: false };
}
