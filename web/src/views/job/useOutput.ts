// Reads a run's output, which comes in pieces: its end as it grows, or all of it at once.

import { useEffect, useState } from "react";
import { type Params, send } from "../../api/client";
import type { OutputPiece } from "../../api/types";
import { Screen } from "./screen";

const PAUSE = 700;
const PAUSE_AFTER_FAILURE = 5000;
/** After a piece of this size, more is probably waiting. */
const LARGE_PIECE = 100_000;
/** The middle of an output is shown only if the end has not been reached in this time. */
const PATIENCE = 3000;

async function readPiece(jobId: string, params: Params, signal?: AbortSignal) {
  const json = await (await send(`v1/muster/jobs/${jobId}/output`, { params, signal })).text();
  const { data = "", ...piece }: OutputPiece = JSON.parse(json);
  // On Kubernetes an offset is a time in nanoseconds, which has more digits than a number holds.
  const nextOffset = BigInt(/"nextOffset":\s*(\d+)/.exec(json)?.[1] ?? 0);
  const binary = atob(data);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return { ...piece, nextOffset, bytes };
}

/** Reads from the start up to the offset `end`, or a little further. */
export async function readWhole(jobId: string, runId: string, end: bigint) {
  const pieces = [];
  let lostBytes = 0;
  for (let offset = 0n; offset < end; ) {
    const { bytes, nextOffset, droppedBytes = 0 } = await readPiece(jobId, { runId, offset: String(offset) });
    lostBytes += droppedBytes;
    if (!bytes.length) break;
    pieces.push(bytes);
    offset = nextOffset;
  }
  return { content: new Blob(pieces, { type: "text/plain" }), lostBytes };
}

interface Tail {
  text: string;
  /** The offset that follows the text. */
  end: bigint;
  /** Whether there was output before the text. */
  isCut: boolean;
  /** The executor's sentences about output that is missing. */
  gaps: string[];
  isCaughtUp: boolean;
  isFinished: boolean;
  failure?: string;
}

const UNREAD: Tail = { text: "", end: 0n, isCut: false, gaps: [], isCaughtUp: false, isFinished: false };

/** Follows the last `characters` of a run's output. Without a `runId`, the run is the job's latest. */
export function useOutput(jobId: string, runId: string | undefined, characters: number): Tail {
  const [tail, setTail] = useState(UNREAD);
  useEffect(() => {
    const stop = new AbortController();
    const began = performance.now();
    const gaps = new Set<string>();
    let screen = new Screen(characters);
    let decoder = new TextDecoder();
    let hasSkipped = false;
    let timer: ReturnType<typeof setTimeout>;
    const readFrom = async (offset: bigint) => {
      try {
        const params = { runId, offset: String(offset), follow: true, lastBytes: characters };
        const { bytes, nextOffset: end, finished, ...piece } = await readPiece(jobId, params, stop.signal);
        const isFinished = !!finished && !bytes.length;
        const skips = !!(piece.skippedBytes || piece.droppedBytes);
        if (skips) {
          screen = new Screen(characters);
          decoder = new TextDecoder();
          hasSkipped = true;
        }
        const text = decoder.decode(bytes, { stream: !isFinished });
        // A skip lands within a line, whose rest goes too if it is short.
        screen.write(skips ? text.replace(/^[^\n]{0,1000}\n/, "") : text);
        for (const gap of piece.gaps ?? []) gaps.add(gap);
        const isCaughtUp = bytes.length < LARGE_PIECE || (!!piece.skippedBytes && !finished);
        if (isCaughtUp || performance.now() - began > PATIENCE) {
          const isCut = hasSkipped || screen.isCut;
          setTail({ text: screen.text, end, isCut, gaps: [...gaps], isCaughtUp, isFinished });
        }
        if (!isFinished) timer = setTimeout(readFrom, isCaughtUp && !finished ? PAUSE : 0, end);
      } catch (error) {
        if (stop.signal.aborted) return;
        setTail((last) => ({ ...last, failure: (error as Error).message }));
        timer = setTimeout(readFrom, PAUSE_AFTER_FAILURE, offset);
      }
    };
    readFrom(0n);
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [jobId, runId, characters]);
  return tail;
}
