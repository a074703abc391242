// A chart of values over time, drawn with uPlot.

import { type KeyboardEvent, use, useEffect, useRef, useState } from "react";
import uPlot from "uplot";
import { MomentContext, useMayViewCluster } from "../api/live";
import { time } from "../format";
import { change } from "../route";
import { useTheme } from "../shell/theme";

export interface Line {
  label: string;
  /** The name of a CSS variable. */
  colour: string;
  look?: "filled" | "dashed" | "dotted";
}

interface Props {
  title: string;
  /** Seconds since 1970, and then the values of each line. */
  data: uPlot.AlignedData;
  /** These two must be the same objects from one render to the next. */
  lines: Line[];
  format: (value: number) => string;
  height?: number;
  /** The axis reaches at least so high. */
  top?: number;
}

const FONT = "11px system-ui, sans-serif";
const CLOCK = [
  [86_400, "{MMM} {D}"],
  [60, "{HH}:{mm}"],
  [0, "{HH}:{mm}:{ss}"],
];

const goBackTo = (seconds: number) => change({ at: new Date(seconds * 1000).toISOString(), page: "" });

/** The pointer or the arrow keys choose a point for the legend. A click or Enter goes back to that moment. */
export function Chart({ title, data, lines, format, height = 150, top = 0 }: Props) {
  const theme = useTheme();
  const moment = use(MomentContext)?.time;
  const mayLookBack = useMayViewCluster();
  const holder = useRef<HTMLDivElement>(null);
  const chart = useRef<uPlot>(null);
  const latest = useRef({ data, moment, top });
  const [pointed, setPointed] = useState<number>();

  // biome-ignore lint/correctness/useExhaustiveDependencies: the colours that are read here follow the theme
  useEffect(() => {
    const element = holder.current as HTMLDivElement;
    const colour = (name: string) => getComputedStyle(element).getPropertyValue(name);
    const axis = { stroke: colour("--muted"), font: FONT, ticks: { show: false } };
    const series = ({ label, colour: name, look }: Line): uPlot.Series => ({
      label,
      stroke: colour(name),
      fill: look === "filled" ? `${colour(name)}30` : undefined,
      dash: look === "dashed" ? [5, 4] : undefined,
      width: 1.5,
      points: { show: look === "dotted", size: 3, fill: colour(name) },
    });
    const markMoment = (plot: uPlot) => {
      if (latest.current.moment === undefined) return;
      const [x, { left, width, top, height }] = [plot.valToPos(latest.current.moment / 1000, "x", true), plot.bbox];
      plot.ctx.fillStyle = colour("--past");
      if (x >= left && x <= left + width) plot.ctx.fillRect(x - uPlot.pxRatio, top, 2 * uPlot.pxRatio, height);
    };
    const options: uPlot.Options = {
      width: element.clientWidth,
      height,
      padding: [8, 16, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      scales: { y: { range: (_, __, most) => [0, Math.max((most ?? 0) * 1.05, latest.current.top) || 1] } },
      axes: [
        { ...axis, grid: { show: false }, size: 24, space: 72, values: CLOCK },
        { ...axis, grid: { stroke: colour("--line"), width: 1 }, size: 56, values: (_, ticks) => ticks.map(format) },
      ],
      series: [{}, ...lines.map(series)],
      hooks: { draw: [markMoment], setCursor: [(plot) => setPointed(plot.cursor.idx ?? undefined)] },
    };
    const plot = new uPlot(options, latest.current.data, element);
    const goBack = () => goBackTo(plot.posToVal(plot.cursor.left ?? 0, "x"));
    if (mayLookBack) plot.over.addEventListener("click", goBack);
    const observer = new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height }));
    observer.observe(element);
    chart.current = plot;
    return () => {
      observer.disconnect();
      plot.destroy();
    };
  }, [lines, format, height, theme, mayLookBack]);

  useEffect(() => {
    latest.current = { data, moment, top };
    chart.current?.setData(data);
  }, [data, moment, top]);

  const times = data[0];
  const last = times.length - 1;
  const pointAt = (index?: number) => {
    const left = index === undefined ? -10 : chart.current?.valToPos(times[index] ?? 0, "x");
    chart.current?.setCursor({ left: left ?? -10, top: index === undefined ? -10 : 0 });
    setPointed(index);
  };
  const move = (event: KeyboardEvent) => {
    const at = Math.min(pointed ?? last, last);
    if (event.key === "Enter" && mayLookBack) goBackTo(times[at] ?? 0);
    const index = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    pointAt(Math.min(Math.max(index, 0), last));
  };
  const { when, values } = reading(data, pointed, moment);
  const texts = values.map((value) => (typeof value === "number" ? format(value) : "–"));
  return (
    <figure className="chart">
      <figcaption title={title}>{title}</figcaption>
      <div
        ref={holder}
        role="slider"
        tabIndex={0}
        aria-label={title}
        aria-valuemax={last}
        aria-valuenow={pointed ?? last}
        aria-valuetext={[when, ...lines.map(({ label }, line) => `${label} ${texts[line]}`)].join(", ")}
        onKeyDown={move}
        onBlur={() => pointAt(undefined)}
      />
      <ul className="legend" aria-hidden>
        {lines.map(({ label, colour, look }, line) => (
          <li key={label} data-look={look} style={{ "--key": `var(${colour})` } as React.CSSProperties}>
            {label} <b>{texts[line]}</b>
          </li>
        ))}
        <li className="when">{when}</li>
      </ul>
    </figure>
  );
}

/** Returns what the legend says: the values under the pointer, or else at the page's moment, or else the latest. */
function reading([times, ...columns]: uPlot.AlignedData, pointed?: number, moment?: number) {
  const lines = columns as (number | null)[][];
  const at = (index: number) => lines.map((values) => values[index]);
  if (pointed !== undefined && pointed < times.length)
    return { when: time((times[pointed] ?? 0) * 1000), values: at(pointed) };
  if (moment === undefined)
    return { when: "latest", values: lines.map((values) => values.findLast((it) => it !== null)) };
  // A point stands for the step that ends at it. Before the first point, nothing is known.
  const index = times.findIndex((end) => end * 1000 >= moment);
  const isKnown = moment >= (times[0] ?? 0) * 1000;
  return { when: time(moment), values: at(!isKnown ? -1 : index < 0 ? times.length - 1 : index) };
}
