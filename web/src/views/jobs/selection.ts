// From the address bar to the server's idea of which jobs are meant.

import type { Params } from "../../api/client";

/** The keys are the names that the address bar uses. */
export const GROUPINGS = {
  queue: "Queue",
  jobSet: "Job set",
  state: "State",
  owner: "Owner",
  node: "Node",
  annotation: "Annotation",
  cause: "Cause of failure",
};

export const FILTERS = [...Object.keys(GROUPINGS), "cluster", "array", "workload"];
export const ORDERS = ["queue", "jobSet", "state", "owner", "node", "annotation", "submitted", "priority", "changed"];

export const fieldNamed = (name: string) => `JOB_FIELD_${name.replace(/[A-Z]/, "_$&").toUpperCase()}`;
export const statesOf = (params: URLSearchParams): string[] =>
  params
    .get("state")
    ?.toLowerCase()
    .match(/[^\s,]+/g) ?? [];

/** The annotation that has a column: the chosen one, or else the one that is filtered by. */
export const annotationOf = (params: URLSearchParams) =>
  params.get("column") ?? params.get("annotation")?.split("=")[0] ?? "";

export function selectionOf(params: URLSearchParams): Params {
  const get = (name: string) => params.get(name) ?? undefined;
  return {
    queue: get("queue"),
    jobSet: get("jobSet"),
    states: statesOf(params).map((state) => state.toUpperCase()),
    "filter.owner": get("owner"),
    "filter.node": get("node"),
    "filter.executor": get("cluster"),
    "filter.annotations": get("annotation"),
    "filter.array": get("array")?.trim(),
    "filter.cause": get("cause"),
    "filter.workloadUid": get("workload"),
  };
}
