// Paints the squares of many nodes, as the style sheet draws those of a few.

import type { Look } from "./status";

const GAP = 2;

export function paint(canvas: HTMLCanvasElement, looks: Look[], columns: number, pitch: number) {
  const width = columns * pitch;
  const height = Math.ceil(looks.length / columns) * pitch;
  // A phone's canvas may have only so many pixels.
  const scale = Math.min(devicePixelRatio, 2);
  Object.assign(canvas, { width: width * scale, height: height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.scale(scale, scale);
  const side = pitch - GAP;
  const layer = (colour: string, draw: (look: Look, x: number, y: number) => void) => {
    pen.fillStyle = getComputedStyle(canvas).getPropertyValue(colour);
    pen.strokeStyle = pen.fillStyle;
    for (const [index, look] of looks.entries())
      draw(look, (index % columns) * pitch, Math.floor(index / columns) * pitch);
  };
  // Whatever is in use gets at least one row of pixels.
  const rows = (part: number) => Math.min(side, Math.ceil(part * side));
  layer("--line", ({ used }, x, y) =>
    used === undefined ? pen.strokeRect(x + 0.5, y + 0.5, side - 1, side - 1) : pen.fillRect(x, y, side, side),
  );
  layer("--allocated", ({ used }, x, y) => used && pen.fillRect(x, y + side - rows(used), side, rows(used)));
  layer("--stranded", ({ stranded }, x, y) => stranded && pen.fillRect(x, y, side, rows(stranded)));
  layer("--text", ({ isClosed }, x, y) => {
    if (!isClosed) return;
    pen.beginPath();
    pen.moveTo(x, y);
    pen.lineTo(x + side, y + side);
    pen.stroke();
  });
}
