// A table that can be sorted and moved through by keyboard, built on TanStack Table.

import {
  type ColumnDef,
  createSortedRowModel,
  functionalUpdate,
  type RowData,
  rowSortingFeature,
  tableFeatures,
  useTable,
} from "@tanstack/react-table";
import { type KeyboardEvent, type ReactNode, useMemo } from "react";
import { change, useRoute } from "../route";

const features = tableFeatures({ rowSortingFeature, sortedRowModel: createSortedRowModel() });
const collator = new Intl.Collator(undefined, { numeric: true });

export interface Column<Row> {
  id: string;
  header: ReactNode;
  cell: (row: Row) => ReactNode;
  /** Without it, the table cannot be sorted by this column. */
  value?: (row: Row) => string | number | undefined;
  /** A class for its cells. Numbers and times sort from the largest down at first. */
  kind?: "number" | "time" | "name" | "narrow" | "wide";
}

export interface Order {
  id: string;
  desc: boolean;
}

interface Props<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  rowId: (row: Row) => string;
  isMarked?: (row: Row) => boolean;
  /** This is set for rows that come sorted from the server. */
  order?: Order;
  onOrder?: (order: Order) => void;
  /** For other rows, this parameter of the address holds the order. A view with two tables needs two names. */
  sortParam?: string;
}

function define<Row extends RowData>({ id, value, kind }: Column<Row>): ColumnDef<typeof features, Row> {
  return {
    id,
    accessorFn: (row) => value?.(row) ?? (kind === "number" ? 0 : ""),
    enableSorting: !!value,
    sortDescFirst: kind === "number" || kind === "time",
    sortFn: (one, other) => {
      const left = one.getValue<string | number>(id);
      const right = other.getValue<string | number>(id);
      return typeof left === "number" ? left - Number(right) : collator.compare(left, String(right));
    },
  };
}

/** The arrow keys go to the same column of the next row, which saves tabbing through every link. */
function moveVertically(event: KeyboardEvent) {
  const cell = (event.target as Element).closest("td");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!cell || !step) return;
  const row = cell.closest("tbody")?.rows[(cell.parentElement as HTMLTableRowElement).sectionRowIndex + step];
  row?.cells[cell.cellIndex]?.querySelector<HTMLElement>("a, input, button")?.focus();
  event.preventDefault();
}

export function Table<Row extends RowData>(props: Props<Row>) {
  const { label, columns, rows, rowId, isMarked, order, onOrder, sortParam = "order" } = props;
  // A minus sign before the column's id means descending.
  const asked = useRoute().params.get(sortParam) ?? "";
  const sortedBy = order?.id ?? columns.find(({ id, value }) => value && id === asked.replace(/^-/, ""))?.id;
  const desc = order?.desc ?? asked.startsWith("-");
  const sorting = useMemo(() => (sortedBy ? [{ id: sortedBy, desc }] : []), [sortedBy, desc]);
  const table = useTable({
    features,
    columns: useMemo(() => columns.map(define), [columns]),
    data: rows,
    getRowId: rowId,
    manualSorting: !!onOrder,
    enableMultiSort: false,
    enableSortingRemoval: false,
    state: { sorting },
    onSortingChange: (update) => {
      const [next] = functionalUpdate(update, sorting);
      if (next && onOrder) onOrder(next);
      else if (next) change({ [sortParam]: `${next.desc ? "-" : ""}${next.id}` });
    },
  });
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
    <div className="table" tabIndex={0}>
      <table aria-label={label} onKeyDown={moveVertically}>
        <thead>
          <tr>
            {columns.map(({ id, header, kind }) => {
              const column = table.getColumn(id);
              const sorted = column?.getIsSorted();
              return (
                <th key={id} scope="col" className={kind} aria-sort={sorted ? `${sorted}ending` : undefined}>
                  {column?.getCanSort() ? (
                    <button type="button" onClick={column.getToggleSortingHandler()}>
                      {header}
                    </button>
                  ) : (
                    header
                  )}
                </th>
              );
            })}
          </tr>
        </thead>
        <tbody>
          {table.getRowModel().rows.map((row) => (
            <tr key={row.id} className={isMarked?.(row.original) ? "marked" : undefined}>
              {columns.map(({ id, cell, kind }) => (
                <td key={id} className={kind} data-column={id}>
                  {cell(row.original)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
