// The CPU and memory that a job's latest run used, beside what the job asked for.

import { hasEnded, type Job } from "../../api/types";
import { amount, CPU, duration, MEMORY, percent } from "../../format";
import { Bar, Card } from "../../parts/Figures";

export function Resources({ job }: { job: Job }) {
  const { requests = {}, cpuSeconds, runSeconds, peakMemoryBytes } = job;
  const isMeasured = peakMemoryBytes !== undefined;
  const meanCpu = isMeasured && runSeconds ? (1000 * (cpuSeconds ?? 0)) / runSeconds : undefined;
  const rows = [
    { label: "CPU, on average", resource: CPU, used: meanCpu },
    { label: "Memory, at its peak", resource: MEMORY, used: isMeasured ? 1000 * peakMemoryBytes : undefined },
  ];
  const unmeasured = hasEnded(job) ? "No use was measured for this job." : "What a run used is known when it ends.";
  return (
    <Card title="Resources">
      <table className="resources">
        <thead>
          <tr>
            <td />
            <th scope="col">Asked for</th>
            <th scope="col">Used</th>
            <td />
          </tr>
        </thead>
        <tbody>
          {rows.map(({ label, resource, used }) => {
            const asked = requests[resource];
            return (
              <tr key={resource}>
                <th scope="row">{label}</th>
                <td>{amount(resource, asked)}</td>
                <td>{used === undefined ? "–" : amount(resource, used)}</td>
                <td className="use">
                  {used !== undefined && !!asked && (
                    <>
                      <span>{percent(used / asked)}</span>
                      <Bar used={used / asked} />
                    </>
                  )}
                </td>
              </tr>
            );
          })}
        </tbody>
      </table>
      <p className="muted">
        {isMeasured ? `${duration(cpuSeconds ?? 0)} of CPU time in ${duration(runSeconds ?? 0)}.` : unmeasured}
      </p>
    </Card>
  );
}
