// What has to go, worked out before any record is changed.
import type { Context, Session } from "@keelson/session";
import { addresses } from "../state/addresses.ts";
import { type Node, type Outline, readOutline } from "./outline.ts";
import { type Reach, reachOf } from "./reach.ts";
import { andRetries, ownsMetadata, readPlacements } from "./runs.ts";
import { sameJson } from "./same-json.ts";

/** All that goes with one entry. */
export interface Scope extends Reach {
  readonly entryId: string;
  readonly outline: Outline;
  /** The id that was named, then those of the other entries whose whole content goes. */
  readonly erasedIds: ReadonlySet<string>;
  /** Those of them that an operation placed, by the operation's id. */
  readonly placers: ReadonlyMap<string, readonly Node[]>;
  /** The entries of those operations and of their retries. The text of a failure there may quote what is erased. */
  readonly attempts: ReadonlySet<Node>;
  /** The operations that ended on one of the `attempts`. */
  readonly attemptIds: ReadonlySet<string>;
  /** The id that was named is a signal's. */
  readonly isSignal: boolean;
  /** Whether this is the named entry's `metadata`. */
  isMetadata(metadata: unknown): boolean;
  /** That is no other message's, so it goes wherever it was passed on to. */
  readonly ownsMetadata: boolean;
}

/** Reads every entry once. */
export async function readScope(session: Session, entryId: string, context: Context): Promise<Scope> {
  const entry = await session.getEntry(entryId, context);
  const wanted = entry?.type === "message" ? entry.metadata : undefined;
  const isMetadata = (metadata: unknown) => wanted !== undefined && sameJson(metadata, wanted);
  const outline = await readOutline(session, isMetadata, context);
  const target = outline.nodes.get(entryId);
  const reach = reachOf(target, outline);
  const placements = await readPlacements(session, outline, context);
  const placers = new Map<string, Node[]>();
  for (const [id, { placed }] of placements) {
    const erased = placed.filter((node) => reach.entries.has(node));
    if (erased.length > 0) placers.set(id, erased);
  }
  const placed = [...placers.keys()].flatMap((id) => placements.get(id)?.placed ?? []);
  // A fork has no record of the operations that placed its entries.
  const attempts = andRetries([...reach.entries, ...placed], outline);
  return {
    ...reach,
    entryId,
    outline,
    erasedIds: new Set([entryId, ...[...reach.entries].map(({ id }) => id)]),
    placers,
    attempts,
    attemptIds: new Set([...placements].flatMap(([id, { tip }]) => (tip && attempts.has(tip) ? id : []))),
    isSignal: (await session.getValue(addresses.signalId(entryId), context)) !== undefined,
    isMetadata,
    ownsMetadata: ownsMetadata(target, outline, placements.values()),
  };
}
