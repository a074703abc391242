// The view of many jobs: the filters, and below them the list or its groups.

import { useState } from "react";
import { statusOf } from "../../api/client";
import { useGet, useMayWatchEverything } from "../../api/live";
import { type Counts, type Overview, STATES } from "../../api/types";
import { capitalised, number, sum } from "../../format";
import { Choice } from "../../parts/Field";
import { Card } from "../../parts/Figures";
import { Empty, useLastError } from "../../parts/Notices";
import { SettingField } from "../../parts/SettingField";
import { change, linkWith, useRoute } from "../../route";
import { ActionHost } from "./ActionButtons";
import { Failures } from "./Failures";
import { JobGroups } from "./JobGroups";
import { JobList } from "./JobList";
import { Respelling } from "./Respelling";
import { FILTERS, GROUPINGS, selectionOf, statesOf } from "./selection";

const FIRST_PAGE = { page: "" };
const NO_FILTERS = { ...FIRST_PAGE, ...Object.fromEntries(FILTERS.map((name) => [name, ""])) };

/** These filters come from links, so they have no field. */
const LINKED_FILTERS = { array: "Array", cause: "Cause", workload: "Workload" };
/** A user who cancels jobs knows why they did not succeed. */
const FAILED = ["failed", "preempted", "rejected"];
const CAUSES_ABOVE_A_LIST = 3;

export function JobsView() {
  const { params } = useRoute();
  const selection = selectionOf(params);
  const chosen = statesOf(params);
  const counting = useGet<Counts>("jobs/count", { ...selection, states: undefined });
  const counts = counting.isPlaceholderData ? undefined : counting.data;
  const states: readonly string[] = chosen.length ? chosen : STATES;
  const total = counts && sum([...states], (state) => counts.byState?.[state]);
  const grouping = (Object.keys(GROUPINGS) as (keyof typeof GROUPINGS)[]).find((name) => name === params.get("group"));
  // A queue in another letter case is one that the user may not watch.
  const findsNothing = statusOf(useLastError(counting)) === 403 || (counts && !counts.total);
  const failed = FAILED.filter((state) => states.includes(state));
  const isSweep = params.has("jobSet") || params.has("array");
  const hasFailures = failed.some((state) => counts?.byState?.[state]);
  const nothing = <NoJobs />;
  return (
    <ActionHost>
      <h1 className="unseen">Jobs</h1>
      <Filters counts={counting.data} isCounting={counting.isPlaceholderData} grouping={grouping} />
      {findsNothing && <Respelling />}
      {isSweep && hasFailures && !grouping && (
        <Card title="Failures">
          <Failures
            selection={{ ...selection, states: failed.map((state) => state.toUpperCase()) }}
            limit={CAUSES_ABOVE_A_LIST}
          />
        </Card>
      )}
      <section className="card">
        {!grouping && <JobList total={total} nothing={nothing} />}
        {grouping === "cause" && <Failures selection={selection} nothing={<Empty title="No job here has failed" />} />}
        {grouping && grouping !== "cause" && <JobGroups key={grouping} by={grouping} nothing={nothing} />}
      </section>
    </ActionHost>
  );
}

const isFiltered = (params: URLSearchParams) => FILTERS.some((name) => params.has(name));

function NoJobs() {
  const { params } = useRoute();
  const when = params.has("at") ? "at that moment" : "yet";
  const title = `No jobs ${useMayWatchEverything() ? when : "that you may see"}`;
  return isFiltered(params) ? (
    <Empty title="No job matches">
      Names must match in full. <a href={linkWith(NO_FILTERS)}>Clear the filters</a>
    </Empty>
  ) : (
    <Empty title={title}>
      Jobs of the queues that you may watch appear here. Submit one with the button above, or from a terminal:
      <pre>muster run -- echo hello</pre>
    </Empty>
  );
}

/** While `isCounting`, the counts are those of the filters before. They stay, so that no chip moves. */
function Filters({ counts, isCounting, grouping }: { counts?: Counts; isCounting: boolean; grouping?: string }) {
  const { params } = useRoute();
  const chosen = statesOf(params);
  const queues = useGet<Overview>("overview", {}, { pause: 60_000 }).data?.queues?.map((queue) => queue.name);
  // Only a phone folds anything away.
  const [isFolded, setIsFolded] = useState(true);
  const toggle = (state: string) => {
    const states = STATES.filter((each) => chosen.includes(each) !== (each === state));
    change({ ...FIRST_PAGE, state: states.join(",") });
  };
  return (
    <search className="card filters" data-folded={isFolded}>
      <div className="fields">
        <SettingField label="Queue" name="queue" suggestions={queues} resets={FIRST_PAGE} />
        <SettingField label="Job set" name="jobSet" resets={FIRST_PAGE} />
        <SettingField label="Owner" name="owner" resets={FIRST_PAGE} />
        <SettingField label="Cluster" name="cluster" resets={FIRST_PAGE} />
        <SettingField label="Node" name="node" resets={FIRST_PAGE} />
        <SettingField label="Annotation" name="annotation" placeholder="name[=value]" resets={FIRST_PAGE} />
        <SettingField label="Column for an annotation" name="column" placeholder="name" resets={FIRST_PAGE} />
        <Choice
          label="Group by"
          value={grouping ?? ""}
          options={{ "": "Nothing", ...GROUPINGS }}
          onChange={(group) => change({ ...FIRST_PAGE, group, order: "" })}
        />
      </div>
      <div className="chips" aria-busy={isCounting}>
        {STATES.map((state) => (
          <button
            key={state}
            type="button"
            aria-pressed={chosen.includes(state)}
            data-empty={!counts?.byState?.[state]}
            onClick={() => toggle(state)}
          >
            <span className="state" data-state={state}>
              {capitalised(state)}
            </span>
            <span className="muted">{counts && number(counts.byState?.[state])}</span>
          </button>
        ))}
        {isFiltered(params) && <a href={linkWith(NO_FILTERS)}>Clear</a>}
      </div>
      <button type="button" className="more-filters" aria-expanded={!isFolded} onClick={() => setIsFolded(!isFolded)}>
        {isFolded ? "More filters" : "Fewer filters"}
      </button>
      {Object.entries(LINKED_FILTERS).map(
        ([name, label]) =>
          params.has(name) && (
            <p key={name}>
              <span className="muted">{label}:</span> {params.get(name)}{" "}
              <a href={linkWith({ ...FIRST_PAGE, [name]: "" })}>Remove this filter</a>
            </p>
          ),
      )}
    </search>
  );
}
