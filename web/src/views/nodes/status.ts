// What the map and the details both work out about a node.

import type { NodeStatus } from "../../api/types";
import { amount, GPU, percent, resourceLabel } from "../../format";

export const keyOf = ({ executor, node }: NodeStatus) => `${executor}\0${node.name}`;

/** No job asks for `pods`, but each run takes one. */
export const allocatedOn = ({ allocated, runs = 0 }: NodeStatus, resource: string) =>
  allocated?.[resource] ?? (resource === "pods" ? 1000 * runs : 0);

/** Returns the part of a resource that is in use, or nothing if the node has none of it. */
export function fractionUsed(status: NodeStatus, resource: string): number | undefined {
  const capacity = status.node.capacity?.[resource];
  return capacity ? allocatedOn(status, resource) / capacity : undefined;
}

/** Returns the resource of which the node has the smallest part left, since that decides what still fits on it. */
function scarcest(status: NodeStatus): string {
  let found = "";
  for (const name in status.node.capacity) {
    if ((fractionUsed(status, name) ?? -1) > (fractionUsed(status, found) ?? -1)) found = name;
  }
  return found;
}

/** How a node is drawn. */
export interface Look {
  /** The part that is filled. It is absent if the node has none of the resource. */
  used?: number;
  /** The part that stands for stranded GPUs. */
  stranded: number;
  isClosed: boolean;
}

/** An empty `resource` stands for the node's scarcest, here and below. */
export function lookOf(status: NodeStatus, resource: string): Look {
  const { node, strandedGpus = 0 } = status;
  // One GPU of eight would hardly show, so the first gets more than its part.
  const stranded = Math.max(Math.min(strandedGpus / 1000, 1) * 0.3, strandedGpus / (node.capacity?.[GPU] || 1));
  return {
    used: fractionUsed(status, resource || scarcest(status)),
    stranded: [GPU, ""].includes(resource) ? stranded : 0,
    isClosed: !!whyClosed(status),
  };
}

export function describe(status: NodeStatus, resource: string): string {
  const name = resource || scarcest(status);
  const used = fractionUsed(status, name);
  const part = used || resource ? `${percent(used)} of ${resourceLabel(name)} allocated` : "nothing allocated";
  const facts = [
    used === undefined ? `has no ${resourceLabel(name) || "resources"}` : part,
    status.strandedGpus && `${amount(GPU, status.strandedGpus)} GPU stranded`,
    whyClosed(status),
  ];
  return `${status.node.name}: ${facts.filter(Boolean).join(", ")}`;
}

/** Returns why the node takes no jobs, or nothing if it does. */
export function whyClosed(status: NodeStatus): string | undefined {
  if (status.executorSilent) return "Its executor is silent";
  if (status.executorCordoned) return "Its executor is cordoned";
  if (status.cordoned) return "Cordoned";
  if (status.node.unschedulable) return "Unschedulable";
  if (status.leavesAt && Date.parse(status.leavesAt) <= Date.now()) return "Its time to leave has come";
}
