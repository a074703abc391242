// The choice of a moment, and the wait while the server folds its journal up to it.

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { type ReactNode, type RefObject, useEffect, useState } from "react";
import { CallError, isTransient, statusOf, stream } from "../api/client";
import { RETRY_PAUSE } from "../api/freshness";
import { type Moment, MomentContext, useGet, useMayViewCluster } from "../api/live";
import type { Rewinding, Trends } from "../api/types";
import { number, time } from "../format";
import { MomentField } from "../parts/MomentField";
import { Answer } from "../parts/Notices";
import { change, replace, useRoute } from "../route";
import { LiveSign } from "./Connection";

/** Each moment costs the server a fold, so the control waits for the user to settle on one. */
const SETTLE_MILLISECONDS = 350;

function useMoment(at: string | null) {
  const [progress, setProgress] = useState(0);
  const query = useQuery<Moment>({
    queryKey: ["moment", at],
    enabled: at !== null,
    staleTime: Number.POSITIVE_INFINITY,
    placeholderData: at === null ? undefined : keepPreviousData,
    // A refusal for want of a permission or a sign-in may pass too.
    refetchInterval: ({ state: { error } }) =>
      (isTransient(error) || [401, 403].includes(statusOf(error) ?? 0)) && RETRY_PAUSE,
    queryFn: async ({ signal }) => {
      const wanted = new Date(at ?? "");
      if (Number.isNaN(wanted.getTime())) throw new CallError(`"${at}" is not a time.`, 400);
      setProgress(0);
      const messages = stream<Rewinding>("v1/muster/rewind", { body: { time: wanted.toISOString() }, signal });
      for await (const { position = 0, goal = 1, done } of messages) {
        if (done) return { position, time: wanted.getTime() };
        setProgress(position / goal);
      }
      throw new CallError("The server stopped before it reached that moment.", 0);
    },
  });
  return { query, progress };
}

export function AtChosenMoment({ main, children }: { main: RefObject<HTMLElement | null>; children: ReactNode }) {
  const at = useRoute().params.get("at");
  const { query, progress } = useMoment(at);
  const mayLookBack = useMayViewCluster();
  const isPast = at !== null;
  return (
    <>
      {(mayLookBack || isPast) && (
        <section className="time-control" data-past={isPast} aria-label="Time">
          {mayLookBack && <Chooser at={Date.parse(at ?? "") || undefined} />}
          <span className="time-status" role="status">
            {!isPast && <LiveSign />}
            {isPast && query.isFetching && <progress value={progress || undefined} aria-label="Going back" />}
            {isPast && !query.isFetching && query.isSuccess && `As of record ${number(query.data.position)}`}
          </span>
          <button type="button" disabled={!isPast} onClick={() => change({ at: "", page: "" })}>
            Back to now
          </button>
        </section>
      )}
      <main ref={main} tabIndex={-1}>
        {isPast ? (
          <Answer query={query}>{(moment) => <MomentContext value={moment}>{children}</MomentContext>}</Answer>
        ) : (
          children
        )}
      </main>
    </>
  );
}

/** Going into the past or out of it is a step for the Back button, and moving about in it is not. */
function goTo(moment: number | undefined, from: number | undefined) {
  if (moment === from) return;
  const go = moment === undefined || from === undefined ? change : replace;
  go({ at: moment === undefined ? "" : new Date(moment).toISOString(), page: "" });
}

function Chooser({ at }: { at?: number }) {
  const trends = useGet<Trends>("trends", { seconds: 1 }, { inThePresent: true, pause: 5000 });
  const now = Math.ceil(Math.max(trends.dataUpdatedAt, at ?? 0, Date.now()) / 1000);
  const began = Math.ceil(Date.parse(trends.data?.journalBegan ?? "") / 1000) || now - 3600;
  const [draft, setDraft] = useState<number>();
  useEffect(() => {
    if (draft === undefined) return;
    const settle = () => {
      goTo(draft + 1000 > Date.now() ? undefined : draft, at);
      setDraft(undefined);
    };
    const timer = setTimeout(settle, SETTLE_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [draft, at]);
  const shown = draft ?? at;
  return (
    <>
      <span className="muted began">{time(began * 1000)}</span>
      <input
        type="range"
        aria-label="Go back in time"
        aria-valuetext={shown ? time(shown) : "now"}
        min={began}
        max={now}
        value={shown ? shown / 1000 : now}
        onChange={(event) => setDraft(event.target.valueAsNumber * 1000)}
      />
      <MomentField label="Moment" moment={shown} onChoose={(moment) => goTo(moment, at)} />
    </>
  );
}
