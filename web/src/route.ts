// The address bar holds the view, after the #, so that the server needs one route.

import { useSyncExternalStore } from "react";
import { afterPress } from "./press";

export type Changes = Record<string, string | undefined>;

export interface Route {
  path: string;
  params: URLSearchParams;
}

/** The parameter that scroll.ts keeps. It is no part of a route, so no link inherits it. */
export const SCROLL = "scroll";

function parse(hash: string): Route {
  const [path = "", ...query] = hash.slice(1).split("?");
  const params = new URLSearchParams(query.join("?"));
  params.delete(SCROLL);
  return { path: path || "/", params };
}

let shown: Route | undefined;
const listeners = new Set<() => void>();

addEventListener("hashchange", () =>
  afterPress(() => {
    shown = parse(location.hash);
    for (const notify of listeners) notify();
  }),
);

function subscribe(notify: () => void) {
  listeners.add(notify);
  return () => listeners.delete(notify);
}

/** The route is the same object until the user goes somewhere. */
export function useRoute(): Route {
  return useSyncExternalStore(subscribe, () => {
    shown ??= parse(location.hash);
    return shown;
  });
}

function spell(path: string, params: Changes): string {
  const query = new URLSearchParams(Object.entries(params).filter((pair): pair is [string, string] => !!pair[1]));
  return query.size ? `#${path}?${query}` : `#${path}`;
}

/** Returns a link to another view, at the same moment in time. */
export function linkTo(path: string, params: Changes = {}): string {
  return spell(path, { ...params, at: parse(location.hash).params.get("at") ?? undefined });
}

/** Returns a link to this view with some parameters changed. An empty value removes one. */
export function linkWith(changes: Changes): string {
  const { path, params } = parse(location.hash);
  // The first page has no earlier ones.
  if (changes.page === "") params.delete("pages");
  return spell(path, { ...Object.fromEntries(params), ...changes });
}

export function change(changes: Changes) {
  location.hash = linkWith(changes);
}

/** Changes the address without an entry in the history, for small steps that the Back button should pass over. */
export function replace(changes: Changes) {
  location.replace(linkWith(changes));
}
