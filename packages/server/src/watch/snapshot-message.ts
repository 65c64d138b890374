import { setImmediate } from "node:timers/promises";
import type { LaneSnapshot } from "keelson";
import { encodeEvents, sseMessage } from "./sse.ts";

const PIECE_BYTES = 1024 * 1024;
/** How the message ends if its last field is an empty transcript. */
const ENDING = "]}\n\n";

/** A snapshot's message, in pieces. Other work gets a turn between them, since a large one takes long to encode. */
export async function encodeSnapshot({ transcript, ...state }: LaneSnapshot): Promise<Uint8Array[]> {
  const pieces: Uint8Array[] = [];
  let text = sseMessage({ ...state, transcript: [] }, "snapshot").slice(0, -ENDING.length);
  for (const [index, entry] of transcript.entries()) {
    if (text.length >= PIECE_BYTES) {
      pieces.push(encodeEvents(text));
      text = "";
      await setImmediate();
    }
    text += (index > 0 ? "," : "") + JSON.stringify(entry);
  }
  return [...pieces, encodeEvents(text + ENDING)];
}
