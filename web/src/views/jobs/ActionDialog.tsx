// The dialog that says which jobs an action will change, before it does.

import { useQuery } from "@tanstack/react-query";
import { useId } from "react";
import type { ChangePlan } from "../../api/types";
import { counted, number } from "../../format";
import { Dialog } from "../../parts/Dialog";
import { Field } from "../../parts/Field";
import { Problem } from "../../parts/Notices";
import { ACTIONS, type Action, carryOut, type Outcome, plan, type Target } from "./actions";

interface Props {
  action: Action;
  target: Target;
  onDone: (outcome: Outcome) => void;
  onClose: () => void;
}

export function ActionDialog({ action, target, onDone, onClose }: Props) {
  // The jobs are counted once. What is confirmed is what was shown, whatever happens meanwhile.
  const { data, error } = useQuery({
    queryKey: ["plan", useId()],
    queryFn: ({ signal }) => plan(action, target, signal),
    staleTime: "static",
    gcTime: 0,
  });
  const { verb, effect } = ACTIONS[action];
  const confirmation = data?.jobs ? `${verb} ${counted(data.jobs, "job")}` : undefined;
  const withoutJobs = data ? `There is no job to ${verb.toLowerCase()}` : `${verb}: counting the jobs…`;
  return (
    <Dialog
      title={confirmation ? `${confirmation}?` : error ? "The jobs could not be counted" : withoutJobs}
      confirmation={confirmation}
      isDestructive={action === "cancel" || action === "preempt"}
      act={async (values) => data && onDone(await carryOut(action, data, values))}
      onClose={onClose}
    >
      {data && <Counted {...data} />}
      {error && <Problem>{error.message}</Problem>}
      <p className="muted">{effect}</p>
      {(confirmation || !(data || error)) && <Details action={action} />}
    </Dialog>
  );
}

function Counted({ jobSets = [], otherJobSets = 0, left = {} }: ChangePlan) {
  const reasons = Object.entries(left);
  if (!jobSets.length && !reasons.length) return null;
  return (
    <ul>
      {jobSets.map(({ queue, name, jobs }) => (
        <li key={`${queue} ${name}`}>
          {number(jobs)} of job set <strong>{name}</strong> in queue <strong>{queue}</strong>
        </li>
      ))}
      {otherJobSets > 0 && <li>and jobs of {counted(otherJobSets, "more job set")}</li>}
      {reasons.map(([reason, jobs]) => (
        <li key={reason}>
          {number(jobs)} left alone, since {reason}
        </li>
      ))}
    </ul>
  );
}

function Details({ action }: { action: Action }) {
  switch (action) {
    case "reprioritize":
      return <Field label="New priority" name="priority" type="number" min={-(2 ** 31)} max={2 ** 32 - 1} required />;
    case "rerun":
      return <Field label="Memory, if it should change" name="memory" placeholder="8Gi" />;
    case "cancel":
    case "preempt":
      return <Field label="Reason, if you like" name="reason" maxLength={1000} />;
    default:
      return null;
  }
}
