// Says what the user may not see. The server's lists just leave that out, which would look like an empty cell.

import { use, useState } from "react";
import { call, statusOf } from "../api/client";
import { IdentityContext, useLive, useMayWatchEverything } from "../api/live";
import type { Groups } from "../api/types";
import { listed } from "../format";

export function AccessNotice() {
  const { name, permissions = [] } = use(IdentityContext);
  const [everHeld, setEverHeld] = useState(permissions);
  if (permissions.some((each) => !everHeld.includes(each))) setEverHeld([...new Set([...everHeld, ...permissions])]);
  const lost = everHeld.filter((each) => !permissions.includes(each));
  const seesAllJobs = useMayWatchEverything();
  const queues = useWatchedQueues({ enabled: !seesAllJobs });
  const lostQueues = (!seesAllJobs && queues?.lost) || [];
  if (seesAllJobs && !lost.length) return null;
  return (
    <section
      className="access"
      aria-label="Your access"
      aria-live="polite"
      data-lost={lost.length + lostQueues.length > 0}
    >
      {lost.length > 0 && <strong>You have lost {listed("the permission", lost)}. </strong>}
      {lostQueues.length > 0 && <strong>You may no longer watch {listed("the queue", lostQueues)}. </strong>}
      {!seesAllJobs && `As ${name}, you see only the jobs of queues that you may watch. `}
      {!seesAllJobs && queues?.withJobs === 0 && 'If jobs are missing, ask their queue\'s owner for the verb "watch".'}
    </section>
  );
}

/** Follows the queues in which the user sees jobs. One that drops out was lost if the server now refuses it by name. */
function useWatchedQueues({ enabled }: { enabled: boolean }) {
  const [everSeen] = useState(new Set<string>());
  return useLive(
    ["watched queues"],
    async (options) => {
      const params = { by: "JOB_FIELD_QUEUE" };
      const { groups = [] } = await call<Groups>("v1/muster/jobs/groups", { ...options, params });
      const seen = new Set(groups.map(({ name = "" }) => name));
      const lost = [];
      for (const queue of [...everSeen].filter((each) => !seen.has(each))) {
        try {
          await call("v1/muster/jobs/count", { ...options, params: { queue } });
          everSeen.delete(queue);
        } catch (error) {
          if (statusOf(error) !== 403) throw error;
          lost.push(queue);
        }
      }
      for (const queue of seen) everSeen.add(queue);
      return { withJobs: seen.size, lost };
    },
    { enabled },
  ).data;
}
