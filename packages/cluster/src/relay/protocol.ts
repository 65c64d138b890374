// How a lane's events reach watchers on other nodes.
//
// A node that watches a lane tells all workers that it wants it, under a ticket. Each worker remembers that, so the one
// that holds the session, now or later, starts at once and asks the database nothing. It watches the lane as anyone
// would, and sends that watch on: a `head`, which is its snapshot, and then each event.
//
// Why there is no gap or repeat: the events of one watch travel in order on one link, which tells of any loss. Whatever
// goes wrong, the watching node drops the ticket, reads the store as if there were no relay, and wants the lane under a
// new ticket. So nothing is sent twice or patched up, and no answer to an old ticket is believed.
import { createHash } from "node:crypto";
import type { Entry, HarnessEvent } from "keelson";
import type { BareSnapshot } from "keelson/hosting";

/** A watching node wants a lane. With `asked`, it waits to be told once all that has happened so far was sent. */
export interface Want {
  readonly kind: "want";
  readonly ticket: number;
  readonly session: string;
  readonly lane: string;
  /** How many of the newest entries it needs, if not all. */
  readonly tail: number | undefined;
  readonly asked?: number | undefined;
}

/** The lane as its holder has it at the commit `seq`. It replaces all that came before under its ticket. */
export interface Head {
  readonly kind: "head";
  readonly ticket: number;
  readonly owner: string | undefined;
  readonly seq: number;
  readonly snapshot: BareSnapshot;
  /** The entries that are wanted, if they are small. Otherwise the store has them. */
  readonly transcript: readonly Entry[] | undefined;
}

export type Message =
  | Want
  | { readonly kind: "drop"; readonly ticket: number }
  /** Once a second, while it wants any lane. A worker that counts otherwise has missed something, and says `repeat`. */
  | { readonly kind: "wanting"; readonly count: number }
  | { readonly kind: "repeat" }
  | Head
  | { readonly kind: "event"; readonly ticket: number; readonly event: HarnessEvent }
  | { readonly kind: "told"; readonly ticket: number; readonly asked: number }
  /** The holder has no more to say, until it opens the session again. */
  | { readonly kind: "end"; readonly ticket: number }
  /** Once a second, while it sends any lane. */
  | { readonly kind: "sending" };

/** What a session goes by. Its id may be of any length, and may name a person. */
export function sessionKey(id: string): string {
  return createHash("sha256").update(id, "utf16le").digest().toString("base64url", 0, 18);
}
