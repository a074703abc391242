// Which jobs of a list the user has ticked.

import { useState } from "react";
import type { Job } from "../../api/types";
import { useRoute } from "../../route";

/**
 * Only jobs that are in view count, unless the user has asked for all that match. Other filters, another order, page or
 * moment start afresh.
 */
export function useTicks(shown: Job[]) {
  const scope = useRoute().params.toString();
  const nothing = { scope, ids: new Set<string>(), isAll: false };
  const [stored, store] = useState(nothing);
  if (stored.scope !== scope) store(nothing);
  const has = (job: Job) => stored.isAll || stored.ids.has(job.jobId);
  const ids = shown.filter(has).map((job) => job.jobId);
  return {
    ids,
    isAll: stored.isAll,
    /** Counts the ticked jobs that have left the page since. */
    gone: stored.isAll ? 0 : stored.ids.size - ids.length,
    has,
    set(jobs: Job[], isTicked: boolean) {
      const next = new Set(ids);
      for (const { jobId } of jobs) isTicked ? next.add(jobId) : next.delete(jobId);
      store({ ...nothing, ids: next });
    },
    setAll: (isAll: boolean) => store({ ...nothing, isAll }),
  };
}
