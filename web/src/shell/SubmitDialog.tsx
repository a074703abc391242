// The dialog for submitting a command.

import { use, useState } from "react";
import { call, isTransient, statusOf } from "../api/client";
import { IdentityContext, useGet } from "../api/live";
import type { Overview, Submitted } from "../api/types";
import { GPU } from "../format";
import { Dialog } from "../parts/Dialog";
import { Field, type Values } from "../parts/Field";
import { linkTo } from "../route";

const ANSWER_DEADLINE = 20_000;

/** A submission that may or may not have arrived. The tab keeps it, so that a repeat can have the same client id. */
interface Attempt {
  clientId: string;
  values: Values;
}

const unanswered = (key: string): Attempt | null => JSON.parse(sessionStorage.getItem(key) ?? "null");

/** `crypto.randomUUID` is absent from a page that is served without TLS. */
const newClientId = () => `web-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;

function annotationsOf(text: string): Record<string, string> {
  const pair = (line: string) => {
    const [name = "", ...value] = line.split("=");
    if (!name.trim() || !value.length) throw new Error(`The annotation "${line}" is not NAME=VALUE.`);
    return [name.trim(), value.join("=").trim()];
  };
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(lines.map(pair));
}

function requestOf({ clientId, values }: Attempt) {
  const word = (name: string) => values[name]?.trim() ?? "";
  const command = {
    clientId,
    words: ["sh", "-c", values.command],
    image: word("image"),
    cpu: word("cpu"),
    memory: word("memory"),
    resources: Number(word("gpu")) === 0 ? {} : { [GPU]: word("gpu") },
    priority: Number(word("priority")),
    array: word("array"),
    annotations: annotationsOf(values.annotations ?? ""),
    mergeOutput: true,
  };
  return { queue: word("queue"), jobSet: word("jobSet"), commands: [command] };
}

/** `key` is where the tab keeps this user's attempt. */
async function submit(key: string, values: Values) {
  const earlier = unanswered(key);
  const attempt = { clientId: earlier?.clientId ?? newClientId(), values };
  const body = requestOf(attempt);
  sessionStorage.setItem(key, JSON.stringify(attempt));
  const signal = AbortSignal.timeout(ANSWER_DEADLINE);
  const answer = await call<Submitted>("v1/muster/commands", { body, signal }).catch((error: Error) => {
    if (isTransient(error)) {
      throw new Error(`${error.message} The job may have arrived. Submit it again: that never makes a second one.`);
    }
    // A refusal settles this attempt. It settles an earlier one only by saying that the server has that job.
    const hasEarlierArrived = statusOf(error) === 409;
    if (!earlier || hasEarlierArrived) sessionStorage.removeItem(key);
    if (!hasEarlierArrived) throw error;
    throw new Error(`Your earlier try did arrive, without these changes: ${error.message}. Submit again to run both.`);
  });
  sessionStorage.removeItem(key);
  const { queue, jobSet, commands } = answer;
  const id = commands[0]?.jobIds?.[0];
  location.hash = commands[0]?.taskCount ? linkTo("/jobs", { queue, jobSet, array: id }) : linkTo(`/jobs/${id}`);
}

export function SubmitDialog({ onClose }: { onClose: () => void }) {
  const queues = useGet<Overview>("overview", {}, { pause: 60_000 }).data?.queues?.map((queue) => queue.name) ?? [];
  const key = `muster.unanswered.${use(IdentityContext).name}`;
  const [earlier] = useState(() => unanswered(key)?.values);
  const field = (name: string, usual = "") => ({ name, defaultValue: earlier?.[name] ?? usual });
  return (
    <Dialog title="Submit a job" confirmation="Submit" act={(values) => submit(key, values)} onClose={onClose}>
      {earlier && <p>Your last submission got no answer. If it did arrive, submitting it again only opens that job.</p>}
      <div className="pair">
        <Field label="Queue" {...field("queue", "default")} suggestions={queues} required />
        <Field label="Job set" {...field("jobSet", "web")} required />
      </div>
      <label className="field">
        Command, for sh
        <textarea {...field("command")} rows={3} placeholder="echo hello" spellCheck={false} required />
      </label>
      <Field label="Image, to run it in a container" {...field("image")} placeholder="None: a plain process" />
      <div className="pair">
        <Field label="CPU" {...field("cpu", "500m")} required />
        <Field label="Memory" {...field("memory", "256Mi")} required />
        <Field label="GPUs" {...field("gpu")} placeholder="0" />
      </div>
      <div className="pair">
        <Field label="Array indexes" {...field("array")} placeholder="1-100" />
        <Field label="Priority, lowest first" {...field("priority")} type="number" placeholder="0" />
      </div>
      <label className="field">
        Annotations, one NAME=VALUE on each line
        <textarea {...field("annotations")} rows={2} spellCheck={false} />
      </label>
    </Dialog>
  );
}
