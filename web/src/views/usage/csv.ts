// Usage as a file for spreadsheets, with the columns of `muster usage --by queue,user --output csv`.

import type { UsageRow } from "../../api/types";

const HEADINGS = ["queue", "user", "resource", "unit", "hours", "lostHours"];
/** Without this mark, Excel reads the file in the system's old encoding. */
const BYTE_ORDER_MARK = "\ufeff";

/**
 * Users choose the names, so text that a spreadsheet would run as a formula gets an apostrophe before it. Some
 * spreadsheets split cells at semicolons or line breaks, so the text after each of those is treated likewise.
 */
function cell(text = ""): string {
  const harmless = text.replace(/(?<=^|[;\r\n])(?=[\s"]*[-=+@＝＋－＠])/g, "'");
  return /[",\r\n]/.test(harmless) ? `"${harmless.replaceAll('"', '""')}"` : harmless;
}

export function toCsv(rows: UsageRow[]): Blob {
  const lines = rows.map(({ queue, user, resource, unit, hours = 0, lostHours = 0 }) => [
    ...[queue, user, resource, unit].map(cell),
    hours.toFixed(6),
    lostHours.toFixed(6),
  ]);
  return new Blob([BYTE_ORDER_MARK, ...[HEADINGS, ...lines].map((line) => `${line.join(",")}\r\n`)], {
    type: "text/csv",
  });
}
