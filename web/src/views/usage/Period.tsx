// The period that usage is added up for. The address has either `last`, or `since` and `until`.

import { MomentField } from "../../parts/MomentField";
import { type Changes, change, linkWith, useRoute } from "../../route";

const DAY = 86_400_000;
const USUAL_DAYS = "7";

const iso = (moment?: number) => (moment === undefined ? "" : new Date(moment).toISOString());

function periodOf(params: URLSearchParams) {
  const since = params.get("since") ?? "";
  const until = params.get("until") ?? "";
  const days = /^[1-9]\d{0,3}$/.exec(params.get("last") ?? "")?.[0] ?? USUAL_DAYS;
  return { last: since || until ? "" : days, since, until };
}

/** Returns the ends of the period as the server takes them. It stops at the page's moment, if that is in the past. */
export function boundsOf(params: URLSearchParams, moment?: number) {
  const { last, since, until } = periodOf(params);
  const isCutOff = moment !== undefined && (!until || Date.parse(until) > moment);
  return {
    since: last ? iso((moment ?? Date.now()) - Number(last) * DAY) : since,
    until: isCutOff ? iso(moment) : until,
  };
}

/** Months are those of the reader's time zone. */
function presets(): Record<string, Changes> {
  const today = new Date();
  const month = (offset: number) => iso(new Date(today.getFullYear(), today.getMonth() + offset).getTime());
  const none = { last: "", since: "", until: "" };
  return {
    "24 hours": { ...none, last: "1" },
    "7 days": { ...none, last: "7" },
    "30 days": { ...none, last: "30" },
    "This month": { ...none, since: month(0) },
    "Last month": { ...none, since: month(-1), until: month(0) },
  };
}

export function PeriodFields() {
  const period = periodOf(useRoute().params);
  const end = (name: "since" | "until", label: string) => (
    <div className="field">
      <span aria-hidden>{label}</span>
      <MomentField
        label={label}
        moment={Date.parse(period[name]) || undefined}
        onChoose={(moment) => change({ last: "", [name]: iso(moment) })}
      />
    </div>
  );
  const isChosen = (preset: Changes) => Object.entries(period).every(([name, value]) => preset[name] === value);
  return (
    <search className="card period">
      <nav className="segments" aria-label="Period">
        {Object.entries(presets()).map(([label, preset]) => (
          <a key={label} href={linkWith(preset)} aria-current={isChosen(preset) || undefined}>
            {label}
          </a>
        ))}
      </nav>
      {end("since", "From")}
      {end("until", "Until")}
    </search>
  );
}
