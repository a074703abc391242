// What tells the user whether the page is current.

import { useQueryClient } from "@tanstack/react-query";
import { catchUp, useFreshness } from "../api/freshness";
import { duration, sentence, time } from "../format";
import { useRoute } from "../route";

/** A view that follows less often than this says so. */
const NOTABLE_PAUSE_SECONDS = 10;

export function LiveSign() {
  const { cause, pauseSeconds } = useFreshness();
  if (cause) return <span className="stale">Stale</span>;
  return (
    <span className="live">{pauseSeconds < NOTABLE_PAUSE_SECONDS ? "Live" : `Every ${duration(pauseSeconds)}`}</span>
  );
}

/** It lies over the foot of the window, so that nothing moves under the pointer when it comes or goes. */
export function StaleBanner() {
  const queries = useQueryClient();
  const { cause, since } = useFreshness();
  const isPast = useRoute().params.has("at");
  return (
    <section className="connection" aria-label="Connection" aria-live="assertive">
      {cause && (
        <div>
          <span>
            <strong>{sentence(cause)}</strong> {!isPast && `This is how things stood at ${time(since)}. `}
            The page keeps trying.
          </span>
          <button type="button" onClick={() => catchUp(queries)}>
            Try now
          </button>
        </div>
      )}
    </section>
  );
}
