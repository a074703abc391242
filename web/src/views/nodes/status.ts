// What the map and the details both work out about a node.

import type { NodeStatus } from "../../api/types";

export const keyOf = ({ executor, node }: NodeStatus) => `${executor}\0${node.name}`;

/** Returns the part of a resource that is in use, or nothing if the node has none of it. */
export function fractionUsed({ node, allocated }: NodeStatus, resource: string): number | undefined {
  const capacity = node.capacity?.[resource];
  return capacity ? (allocated?.[resource] ?? 0) / capacity : undefined;
}

/** Returns why the node takes no jobs, or nothing if it does. */
export function whyClosed(status: NodeStatus): string | undefined {
  if (status.executorSilent) return "Its executor is silent";
  if (status.executorCordoned) return "Its executor is cordoned";
  if (status.cordoned) return "Cordoned";
  if (status.node.unschedulable) return "Unschedulable";
  if (status.leavesAt && Date.parse(status.leavesAt) <= Date.now()) return "Its time to leave has come";
}
