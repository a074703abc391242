// Small pictures of numbers and states.

import type { ReactNode } from "react";
import { type Counts, STATES } from "../api/types";
import { amount, capitalised, number, percent } from "../format";

export function State({ name }: { name: string }) {
  return (
    <span className="state" data-state={name.toLowerCase()}>
      {capitalised(name)}
    </span>
  );
}

export function StateBar({ counts }: { counts: Counts }) {
  const parts = STATES.filter((state) => counts.byState?.[state]);
  const text = parts.map((state) => `${number(counts.byState?.[state])} ${state}`).join(", ");
  return (
    <span className="bar states" role="img" aria-label={text} title={text}>
      {parts.map((state) => (
        <span key={state} data-state={state} style={{ flexGrow: counts.byState?.[state] }} />
      ))}
    </span>
  );
}

const width = (fraction: number) => `${Math.min(100, 100 * fraction)}%`;

/** Draws a bar. Its figures are all fractions of its length, and what is `stranded` or in excess follows `used`. */
export function Bar({ used, stranded = 0, mark }: { used: number; stranded?: number; mark?: number }) {
  return (
    <span className="bar" aria-hidden>
      <span className="used" style={{ width: width(used) }} />
      <span className="stranded" style={{ width: width(stranded) }} />
      {mark !== undefined && <span className="mark" style={{ left: width(mark) }} />}
    </span>
  );
}

interface UseProps {
  resource: string;
  allocated?: number;
  capacity?: number;
  stranded?: number;
}

export function Use({ resource, allocated = 0, capacity, stranded = 0 }: UseProps) {
  if (!capacity) return <span className="muted">None</span>;
  return (
    <span className="use">
      <span>
        {percent(allocated / capacity)}
        <span className="muted">
          {amount(resource, allocated)} of {amount(resource, capacity)}
        </span>
      </span>
      <Bar used={allocated / capacity} stranded={stranded / capacity} />
    </span>
  );
}

export function Tile({ label, value, children }: { label: string; value: ReactNode; children?: ReactNode }) {
  return (
    <div className="tile card">
      <span className="muted">{label}</span>
      <strong>{value}</strong>
      {children}
    </div>
  );
}

export function Card({ title, aside, children }: { title: string; aside?: ReactNode; children: ReactNode }) {
  return (
    <section className="card" aria-label={title}>
      <div className="heading">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

export function Facts({ facts }: { facts: [string, ReactNode][] }) {
  return (
    <dl className="facts">
      {facts
        .filter(([, value]) => value !== undefined && value !== "")
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
