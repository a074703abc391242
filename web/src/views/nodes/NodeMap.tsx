// The map of nodes, with a square for each that is filled by its use.
//
// A few nodes are buttons with their names. Many are painted, since thousands of elements would take seconds, and a
// single button then lies over the node that is chosen.

import {
  type CSSProperties,
  type KeyboardEvent,
  type MouseEvent,
  useEffect,
  useLayoutEffect,
  useRef,
  useState,
} from "react";
import type { NodeStatus } from "../../api/types";
import { replace } from "../../route";
import { useTheme } from "../../shell/theme";
import { paint } from "./paint";
import { describe, keyOf, lookOf } from "./status";

/** With at most this many nodes, the squares are large enough to show their names. */
const FEW = 48;
const NAMED_WIDTH = 136;

interface Props {
  label: string;
  nodes: NodeStatus[];
  /** It is empty for each node's scarcest. */
  resource: string;
  selected?: NodeStatus;
  /** The pixels from one painted square to the next. */
  pitch: number;
}

const choose = (status?: NodeStatus) => status && replace({ node: status.node.name, of: status.executor });

function useWidth() {
  const holder = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const element = holder.current as HTMLDivElement;
    const measure = () => setWidth(element.clientWidth);
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return { holder, width };
}

/** The map is one stop for Tab, and the arrow keys move within it. */
export function NodeMap({ label, nodes, resource, selected, pitch }: Props) {
  const theme = useTheme();
  const { holder, width } = useWidth();
  const canvas = useRef<HTMLCanvasElement>(null);
  const isNamed = nodes.length <= FEW;
  const columns = Math.max(1, Math.floor(width / (isNamed ? NAMED_WIDTH : pitch)));
  const current = Math.max(0, selected ? nodes.indexOf(selected) : 0);

  // biome-ignore lint/correctness/useExhaustiveDependencies: the colours of the paint follow the theme
  useLayoutEffect(() => {
    if (canvas.current && width)
      paint(
        canvas.current,
        nodes.map((it) => lookOf(it, resource)),
        columns,
        pitch,
      );
  }, [nodes, resource, columns, pitch, width, theme]);

  // biome-ignore lint/correctness/useExhaustiveDependencies: the focus follows the chosen node
  useEffect(() => {
    const stop = holder.current?.querySelector<HTMLElement>("[tabindex='0']");
    if (!holder.current?.contains(document.activeElement)) return;
    stop?.focus();
    stop?.scrollIntoView({ block: "nearest" });
  }, [selected && keyOf(selected)]);

  const move = (event: KeyboardEvent) => {
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    const step = { ...steps, Home: -current, End: nodes.length - 1 - current }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    choose(nodes[current + step]);
  };
  const under = ({ nativeEvent: { offsetX, offsetY } }: MouseEvent) =>
    nodes[Math.floor(offsetY / pitch) * columns + Math.min(Math.floor(offsetX / pitch), columns - 1)];
  const square = (status: NodeStatus, index: number) => {
    const { used, stranded, isClosed } = lookOf(status, resource);
    const place = { left: (index % columns) * pitch, top: Math.floor(index / columns) * pitch };
    return (
      <button
        key={isNamed ? keyOf(status) : "chosen"}
        type="button"
        role="option"
        aria-selected={status === selected}
        aria-label={describe(status, resource)}
        aria-setsize={nodes.length}
        aria-posinset={index + 1}
        title={describe(status, resource)}
        tabIndex={index === current ? 0 : -1}
        data-has-none={used === undefined}
        data-closed={isClosed}
        style={isNamed ? ({ "--used": used ?? 0, "--stranded-part": stranded } as CSSProperties) : place}
        onClick={() => choose(status)}
      >
        {isNamed && <span>{status.node.name}</span>}
      </button>
    );
  };
  return (
    <div
      ref={holder}
      className={isNamed ? "map named" : "map painted"}
      style={{ "--columns": columns, "--pitch": `${pitch}px` } as CSSProperties}
      role="listbox"
      aria-label={label}
      onKeyDown={move}
    >
      {!isNamed && (
        <canvas
          ref={canvas}
          onClick={(event) => {
            holder.current?.querySelector("button")?.focus({ preventScroll: true });
            choose(under(event));
          }}
          onMouseMove={(event) => {
            const status = under(event);
            event.currentTarget.title = status ? describe(status, resource) : "";
          }}
        />
      )}
      {isNamed ? nodes.map(square) : square(nodes[current] as NodeStatus, current)}
    </div>
  );
}
