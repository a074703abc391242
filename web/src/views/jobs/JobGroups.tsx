// Counts of jobs, grouped by a field such as the queue or the state.

import type { ReactNode } from "react";
import { useGet } from "../../api/live";
import { type Group, type Groups, STATES } from "../../api/types";
import { capitalised, counted, number } from "../../format";
import { StateBar } from "../../parts/Figures";
import { Answer, Empty } from "../../parts/Notices";
import { type Column, Table } from "../../parts/Table";
import { linkWith, useRoute } from "../../route";
import { annotationOf, fieldNamed, GROUPINGS, selectionOf } from "./selection";

interface TableProps {
  label: string;
  groups: Group[];
  linkOf: (name: string) => string;
  /** What to call the group that has no name. */
  blank: string;
  sortParam?: string;
}

export function GroupTable({ label, groups, linkOf, blank, sortParam }: TableProps) {
  const states = STATES.filter((state) => groups.some(({ jobs }) => jobs.byState?.[state]));
  const count = (id: string, header: string, value: (group: Group) => number | undefined): Column<Group> => ({
    id,
    header,
    kind: "number",
    value,
    cell: (group) => (value(group) ? number(value(group)) : <span className="muted">0</span>),
  });
  const columns: Column<Group>[] = [
    {
      id: "name",
      header: label,
      kind: "name",
      value: ({ name }) => name,
      cell: ({ name }) =>
        name ? (
          <a href={linkOf(name)} title={name}>
            {name}
          </a>
        ) : (
          <span className="muted">{blank}</span>
        ),
    },
    count("total", "Jobs", ({ jobs }) => jobs.total),
    { id: "states", header: "States", kind: "wide", cell: ({ jobs }) => <StateBar counts={jobs} /> },
    ...states.map((state) => count(state, capitalised(state), ({ jobs }) => jobs.byState?.[state])),
  ];
  const rowId = ({ name = "" }: Group) => `-${name}`;
  return <Table label={`Jobs by ${label}`} columns={columns} rows={groups} rowId={rowId} sortParam={sortParam} />;
}

export function JobGroups({ by, nothing }: { by: keyof typeof GROUPINGS; nothing: ReactNode }) {
  const { params } = useRoute();
  const annotation = annotationOf(params);
  const isByAnnotation = by === "annotation";
  const enabled = !isByAnnotation || !!annotation;
  const query = useGet<Groups>("jobs/groups", { ...selectionOf(params), by: fieldNamed(by), annotation }, { enabled });
  if (!enabled) return <Empty title="Which annotation?">Give its name under "Column for an annotation".</Empty>;
  const linkOf = (name: string) =>
    linkWith({ group: "", order: "", [by]: isByAnnotation ? `${annotation}=${name}` : name });
  return (
    <Answer query={query}>
      {({ groups, otherGroups = 0 }) =>
        groups ? (
          <>
            <div className="toolbar">
              <span role="status">
                <strong>{counted(groups.length + otherGroups, "group")}</strong>
                {otherGroups > 0 && `, of which these are the ${number(groups.length)} largest`}
              </span>
            </div>
            <GroupTable
              label={isByAnnotation ? annotation : GROUPINGS[by]}
              groups={groups}
              linkOf={linkOf}
              blank="None"
            />
          </>
        ) : (
          nothing
        )
      }
    </Answer>
  );
}
