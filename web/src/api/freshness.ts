// Whether what the page shows is current. It is stale while a read of it has failed, or has not been answered in time.

import { type QueryClient, type QueryFunctionContext, type QueryKey, useQueryClient } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { CallError, isTransient } from "./client";

/** A read is overdue when it has taken so many milliseconds more than is usual for it. */
const PATIENCE = 3000;
const CHECK_INTERVAL = 500;
const NO_ANSWER = "The server does not answer.";
export const RETRY_PAUSE = 2000;

/** These are held weakly, so that a query is forgotten here when the cache drops it. */
const overdue = new WeakSet<QueryKey>();
const slowPauses = new WeakMap<QueryKey, number>();

interface Limits {
  /** The milliseconds that the read usually takes. */
  usual?: number;
  /** The read is given up after so many milliseconds, since a connection can die without a word. */
  deadline: number;
}

/** Makes a read of the present, and marks the page as stale for as long as that is overdue. */
export async function watched<T>(
  { queryKey, signal }: QueryFunctionContext,
  { usual = 0, deadline }: Limits,
  read: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const abandon = new AbortController();
  signal.addEventListener("abort", () => abandon.abort());
  const timers = [
    setTimeout(() => overdue.add(queryKey), PATIENCE + 2 * usual),
    setTimeout(() => abandon.abort(), deadline),
  ];
  try {
    return await read(abandon.signal);
  } catch (error) {
    throw abandon.signal.aborted ? new CallError(NO_ANSWER, 0) : error;
  } finally {
    timers.forEach(clearTimeout);
    // A read that was cancelled has brought nothing, so what it was to replace is still old.
    if (!signal.aborted) overdue.delete(queryKey);
  }
}

/** Records the pause that a costly read keeps, in milliseconds, so that the page can say how often it follows. */
export const notePause = (queryKey: QueryKey, pause: number) => slowPauses.set(queryKey, pause);

export interface Freshness {
  /** Why the page is stale. It is absent while the page is current. */
  cause?: string;
  /** When the oldest of the stale answers came, in milliseconds since 1970. */
  since?: number;
  /** The longest pause that a costly read keeps, in seconds. */
  pauseSeconds: number;
}

function assess(queries: QueryClient): Freshness {
  const shown = queries.getQueryCache().findAll({ type: "active", predicate: ({ state }) => state.dataUpdatedAt > 0 });
  const pauseSeconds = Math.round(Math.max(0, ...shown.map(({ queryKey }) => slowPauses.get(queryKey) ?? 0)) / 1000);
  const stale = shown.filter(({ state, queryKey }) => isTransient(state.error) || overdue.has(queryKey));
  if (!stale.length) return { pauseSeconds };
  const cause = stale.find(({ state }) => state.error)?.state.error?.message ?? NO_ANSWER;
  return { cause, since: Math.min(...stale.map(({ state }) => state.dataUpdatedAt)), pauseSeconds };
}

export function useFreshness(): Freshness {
  const queries = useQueryClient();
  const [freshness, setFreshness] = useState<Freshness>({ pauseSeconds: 0 });
  useEffect(() => {
    const check = () => {
      const next = assess(queries);
      setFreshness((last) => (JSON.stringify(last) === JSON.stringify(next) ? last : next));
    };
    const timer = setInterval(check, CHECK_INTERVAL);
    return () => clearInterval(timer);
  }, [queries]);
  return freshness;
}

/** Reads everything in view again, without waiting for pauses or for calls that hang. A rewind under way goes on. */
export async function catchUp(queries: QueryClient) {
  const inView = {
    type: "active",
    predicate: ({ queryKey }: { queryKey: QueryKey }) => queryKey[0] !== "moment",
  } as const;
  await queries.cancelQueries(inView);
  await queries.refetchQueries(inView);
}
