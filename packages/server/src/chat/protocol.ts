// What the chat route and Keelson's own transport say to each other, beyond the AI SDK's protocol.
import type { Wait } from "keelson";

/**
 * Says that the page follows the chat's changes, and so picks up by itself whatever comes after this stream. Its stream
 * then holds one answer and no more, and a wait is no error.
 */
export const FOLLOWS_HEADER = "keelson-follows";

/**
 * A transient part, which no message keeps. `data-queued`: the posted message waits behind the open run.
 * `data-interrupted`: this server is closing, so the rest of the stream can be skipped, and the answer asked for again.
 */
export type TransportNote = "data-queued" | "data-interrupted";

/** How a chat stands. */
export interface ChatStanding {
  /** Differs whenever there is something new to show, apart from the text of a response in flight. */
  readonly version: string;
  /** The `invocationId` of each call that asks the person in the chat for something. */
  readonly questionIds?: readonly string[];
  /** The open run's answer, or else the message that holds the questions of background subagents. */
  readonly answer?: {
    readonly id: string;
    /** What it waits for, if it stands still. These are the waits of its `data-waiting` part. */
    readonly waits?: readonly Wait[];
    readonly stopping?: true;
  };
}

/** The protocol cannot remove a part. So a message has one of these, which is emptied when its run goes on. */
export function waitingChunk(waits: readonly Wait[]) {
  return { type: "data-waiting", id: "waiting", data: { waits } } as const;
}
