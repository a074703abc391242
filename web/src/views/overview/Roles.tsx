// The health of the server's roles, by the rules of `muster doctor`.

import type { Health, RoleHealth } from "../../api/types";
import { counted, duration, sentence } from "../../format";
import { Card } from "../../parts/Figures";
import { Problem } from "../../parts/Notices";
import { type Column, Table } from "../../parts/Table";

const LONGEST_LAG_SECONDS = 10;

function verdictOn({ replicas, behindSeconds = 0 }: RoleHealth) {
  if (!replicas?.length) return { state: "failed", word: "Absent", trouble: "No replica holds the role" };
  if (behindSeconds < LONGEST_LAG_SECONDS) return { state: "succeeded", word: "Healthy" };
  return { state: "pending", word: "Behind", trouble: `There is a lag of ${duration(behindSeconds)} in the role` };
}

const COLUMNS: Column<RoleHealth>[] = [
  { id: "role", header: "Role", cell: ({ role }) => role },
  {
    id: "health",
    header: "Health",
    cell: (role) => (
      <span className="state" data-state={verdictOn(role).state}>
        {verdictOn(role).word}
      </span>
    ),
  },
  { id: "lag", header: "Lag", kind: "number", cell: ({ behindSeconds = 0 }) => duration(behindSeconds) },
  {
    id: "behind",
    header: "Behind by",
    kind: "number",
    cell: ({ role, behindRecords = 0 }) => counted(behindRecords, role === "intake" ? "message" : "record"),
  },
  { id: "replicas", header: "Replicas", kind: "wide", cell: ({ replicas = [] }) => replicas.join(", ") },
];

export function Roles({ roles = [] }: Health) {
  return (
    <Card title="Roles">
      <div className="stacks four roles">
        <Table label="Roles" columns={COLUMNS} rows={roles} rowId={({ role }) => role} />
      </div>
    </Card>
  );
}

/** What needs an operator. It stands at the top of the overview, since it explains the figures below it. */
export function Troubles(health: Health) {
  const { roles = [], recovering, replicaTrouble, pruningWaitsFor, pruningOverdueSeconds = 0 } = health;
  const clockAhead = Math.abs(health.logClockAheadSeconds ?? 0);
  const troubles = [
    ...roles.map((role) => verdictOn(role).trouble?.concat(" ", role.role)),
    recovering && "The journal was restored, and nothing is scheduled until an operator ends the recovery",
    replicaTrouble && `This replica is not ready: ${replicaTrouble}`,
    health.indexTrouble && `Histories and usage are not kept up: ${health.indexTrouble}`,
    health.archive?.trouble && `Archiving has failed: ${health.archive.trouble}`,
    pruningWaitsFor && `Pruning has waited ${duration(pruningOverdueSeconds)} for the ${pruningWaitsFor}`,
    clockAhead >= LONGEST_LAG_SECONDS && `The log's clock is ${duration(clockAhead)} off the journal's time`,
  ].filter((trouble) => typeof trouble === "string");
  return troubles.length > 0 && <Problem>{troubles.map(sentence).join(" ")}</Problem>;
}
