// What happens when a filter finds nothing: its names are looked for in other letter cases, and without spaces around.
//
// The address then gets the true spelling. So the filters stay exact, and an action takes just what the list shows.

import { useEffect } from "react";
import { useGet } from "../../api/live";
import type { Spellings } from "../../api/types";
import { linkWith, replace, useRoute } from "../../route";
import { selectionOf } from "./selection";

/** Each filter, with the list in which the server answers for it. */
const LISTS = {
  queue: "queues",
  jobSet: "jobSets",
  owner: "owners",
  node: "nodes",
  cluster: "executors",
  annotation: "annotations",
} as const;

export function Respelling() {
  const { params } = useRoute();
  const typed = Object.entries(LISTS).flatMap(([filter, list]) => {
    const name = params.get(filter);
    return name ? [{ filter, list, name }] : [];
  });
  const tidy = (filter: string, name: string) => (filter === "annotation" ? name.replace(/\s*=\s*/, "=") : name).trim();
  const tidied = new URLSearchParams(typed.map(({ filter, name }) => [filter, tidy(filter, name)]));
  const query = useGet<Spellings>("jobs/spellings", selectionOf(tidied), { pause: 60_000, enabled: typed.length > 0 });
  const spellings = query.isPlaceholderData ? undefined : query.data;
  const misspelled = typed
    .map(({ filter, list, name }) => ({ filter, name, found: spellings?.[list] ?? [] }))
    .filter(({ name, found }) => found.length && !found.includes(name));
  const meant = misspelled.flatMap(({ filter, name, found }) => {
    const only = found.length === 1 ? found[0] : found.find((each) => each === tidy(filter, name));
    return only ? [[filter, only]] : [];
  });
  useEffect(() => {
    if (meant.length) replace(Object.fromEntries(meant));
  });
  const inDoubt = meant.length ? undefined : misspelled[0];
  return (
    inDoubt && (
      <p className="card choices">
        Several names differ from “{inDoubt.name}” only in letter case:
        {inDoubt.found.map((name) => (
          <a key={name} href={linkWith({ [inDoubt.filter]: name })}>
            {name}
          </a>
        ))}
      </p>
    )
  );
}
