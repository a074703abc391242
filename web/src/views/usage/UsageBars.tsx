// A bar chart of the queues or the users that have used most.

import type { UsageRow } from "../../api/types";
import { number, percent, sum } from "../../format";
import { Bar, Card } from "../../parts/Figures";

const MOST_BARS = 12;

function total(name: string, rows: UsageRow[]) {
  const used = sum(rows, (row) => row.hours);
  const lost = sum(rows, (row) => row.lostHours);
  return { name, rows, used, lost, all: used + lost };
}

export function UsageBars({ by, rows, unit }: { by: "queue" | "user"; rows: UsageRow[]; unit: string }) {
  const totals = [...Map.groupBy(rows, (row) => row[by] ?? "")].map(([name, its]) => total(name, its));
  totals.sort((one, other) => other.all - one.all);
  const rest = totals.length > MOST_BARS ? totals.splice(MOST_BARS - 1) : [];
  if (rest.length)
    totals.push(
      total(
        `${number(rest.length)} other ${by}s`,
        rest.flatMap((it) => it.rows),
      ),
    );
  const longest = Math.max(...totals.map(({ all }) => all)) || 1;
  const whole = sum(totals, ({ used }) => used) || 1;
  const legend = (
    <ul className="legend">
      <li data-key="used">{unit} used</li>
      <li data-key="stranded">lost to preemption</li>
    </ul>
  );
  return (
    <Card title={`By ${by}`} aside={legend}>
      <ol className="bars" aria-label={`Usage by ${by}`}>
        {totals.map(({ name, used, lost }) => (
          <li key={name}>
            <span title={name}>{name}</span>
            <Bar used={used / longest} stranded={lost / longest} />
            <span>
              {number(used)}
              {lost > 0 && <span className="unseen">, and {number(lost)} lost</span>}
            </span>
            <span className="muted">{percent(used / whole)}</span>
          </li>
        ))}
      </ol>
    </Card>
  );
}
