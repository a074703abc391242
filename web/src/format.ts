// Turns numbers, times and resource amounts into text for the reader.

import type { Amounts } from "./api/types";

export const CPU = "cpu";
export const MEMORY = "memory";
export const GPU = "nvidia.com/gpu";

export const RESOURCES = [
  { name: CPU, label: "CPU" },
  { name: MEMORY, label: "Memory" },
  { name: GPU, label: "GPU" },
];

export const resourceLabel = (resource: string) => RESOURCES.find(({ name }) => name === resource)?.label ?? resource;

/** Returns the resources of which any of these has some, the usual ones first. */
export function resourcesIn(all: (Amounts | undefined)[]): string[] {
  const found = new Set<string>();
  for (const amounts of all) for (const name in amounts) if (amounts[name]) found.add(name);
  const usual = RESOURCES.map(({ name }) => name).filter((name) => found.has(name));
  return [...new Set([...usual, ...[...found].sort()])];
}

const whole = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const precise = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const fraction = new Intl.NumberFormat(undefined, { style: "percent", maximumFractionDigits: 1 });
const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" } as const;
const dayAndClock = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...clock });
const withYear = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric", ...clock });

export const number = (value = 0) => (Math.abs(value) >= 100 ? whole : precise).format(value);
export const percent = (value = 0) => fraction.format(value);
export const counted = (count: number, noun: string) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalised = (word: string) => word.charAt(0).toUpperCase() + word.slice(1).toLowerCase();
/** The server's messages are clauses, which this makes sentences of. */
export const sentence = (text: string) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");
export const listed = (noun: string, names: string[]) => `${noun}${names.length === 1 ? "" : "s"} ${names.join(", ")}`;

export function time(moment?: string | number): string {
  if (!moment) return "";
  const date = new Date(moment);
  return (date.getFullYear() === new Date().getFullYear() ? dayAndClock : withYear).format(date);
}

export function duration(seconds: number): string {
  if (seconds === 0) return "0 s";
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${number(seconds / 60)} min`;
  return seconds < 172_800 ? `${number(seconds / 3600)} h` : `${number(seconds / 86_400)} d`;
}

/** The server counts in thousandths. */
export function amount(resource: string, thousandths = 0): string {
  if (!/^(memory|ephemeral-storage|hugepages-.*)$/.test(resource)) return number(thousandths / 1000);
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.max(0, Math.floor(Math.log2(thousandths / 1000) / 10)), units.length - 1);
  return `${number(thousandths / 1000 / 1024 ** power)} ${units[power]}`;
}

export function requests(amounts: Amounts = {}): string {
  const part = ({ name, label }: (typeof RESOURCES)[number]) =>
    name === MEMORY ? amount(name, amounts[name]) : `${amount(name, amounts[name])} ${label}`;
  return RESOURCES.filter(({ name }) => amounts[name])
    .map(part)
    .join(" · ");
}

export const sum = <T>(items: T[], of: (item: T) => number | undefined) =>
  items.reduce((total, item) => total + (of(item) ?? 0), 0);
