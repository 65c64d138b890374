// What the chat route and Keelson's own transport say to each other, beyond the AI SDK's protocol.
import type { Wait } from "keelson";

/**
 * Says that the page follows the chat's changes, and so picks up by itself whatever comes after this stream. Its stream
 * then holds one answer and no more, and a wait is no error.
 */
export const FOLLOWS_HEADER = "keelson-follows";

/** How a chat stands. */
export interface ChatStanding {
  /** Differs whenever there is something new to show, apart from the text of a response in flight. */
  readonly version: string;
  /** The open run's answer. */
  readonly answer?: {
    readonly id: string;
    /** What it waits for, if it stands still. These are the waits of its `data-waiting` part. */
    readonly waits?: readonly Wait[];
    readonly stopping?: true;
  };
}
