import type { NodeStatus } from "../../api/types";

export const keyOf = ({ executor, node }: NodeStatus) => `${executor}\0${node.name}`;

/** Absent if the node has none of the resource. */
export function fractionUsed({ node, allocated }: NodeStatus, resource: string): number | undefined {
  const capacity = node.capacity?.[resource];
  return capacity ? (allocated?.[resource] ?? 0) / capacity : undefined;
}

/** Absent if it takes jobs. */
export function whyClosed(status: NodeStatus): string | undefined {
  if (status.executorSilent) return "Its executor is silent";
  if (status.executorCordoned) return "Its executor is cordoned";
  if (status.cordoned) return "Cordoned";
  if (status.node.unschedulable) return "Unschedulable";
}
