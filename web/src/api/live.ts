// Reads that follow the present, or stand still at the moment that the time control has chosen.

import { useQuery } from "@tanstack/react-query";
import { createContext, use, useRef } from "react";
import { call, isTransient, type Options, type Params } from "./client";
import { notePause, RETRY_PAUSE, watched } from "./freshness";
import type { Identity } from "./types";

export interface Moment {
  position: number;
  /** In milliseconds since 1970. */
  time: number;
}

/** The past moment that the user has chosen. It is absent while the page shows the present. */
export const MomentContext = createContext<Moment | undefined>(undefined);
export const IdentityContext = createContext<Identity>({ name: "" });

export const useMayViewCluster = () => use(IdentityContext).permissions?.includes("view_cluster") ?? false;

export const useMayWatchEverything = () => use(IdentityContext).permissions?.includes("watch_all_events") ?? false;

const SHORTEST_PAUSE = 2000;
/** A read is repeated only after this multiple of its duration, so an open page takes little of the server. */
const PAUSE_FACTOR = 20;
const LONGEST_PAUSE = 60_000;
const DEADLINE = 60_000;

interface Settings {
  /** Reads the present even while the user has chosen a past moment. */
  inThePresent?: boolean;
  pause?: number;
  enabled?: boolean;
  /** The read is repeated at once when this changes. */
  version?: string;
}

/** The first part of the key names the subject. While only the rest changes, the last answer stays in view. */
export function useLive<T>(key: unknown[], read: (options: Options) => Promise<T>, settings: Settings = {}) {
  const position = use(MomentContext)?.position;
  const at = settings.inThePresent ? undefined : position;
  const durations = useRef([0, 0]);
  // One slow answer may have met a stall, which says nothing of what the read costs.
  const usual = () => Math.min(...durations.current);
  return useQuery<T>({
    queryKey: [...key, settings.version, at],
    queryFn: async (context) => {
      if (at !== undefined) return read({ at, signal: context.signal });
      const start = performance.now();
      const answer = await watched(context, { usual: usual(), deadline: DEADLINE }, (signal) => read({ signal }));
      durations.current = [performance.now() - start, ...durations.current.slice(0, 1)];
      return answer;
    },
    enabled: settings.enabled,
    placeholderData: (last, lastQuery) => (lastQuery?.queryKey[0] === key[0] ? last : undefined),
    staleTime: at === undefined ? 0 : Number.POSITIVE_INFINITY,
    refetchInterval: ({ state, queryKey }) => {
      if (isTransient(state.error)) return RETRY_PAUSE;
      if (at !== undefined) return false;
      const forCost = Math.min(PAUSE_FACTOR * usual(), LONGEST_PAUSE);
      notePause(queryKey, forCost);
      return Math.max(settings.pause ?? SHORTEST_PAUSE, forCost);
    },
  });
}

export function useGet<T>(route: string, params: Params = {}, settings: Settings = {}) {
  return useLive([route, params], (options) => call<T>(`v1/muster/${route}`, { ...options, params }), settings);
}
