// What has to go, worked out before any record is changed.
import type { Context, Session } from "@keelson/session";
import { type Node, type Outline, readOutline } from "./outline.ts";
import { type Reach, reachOf } from "./reach.ts";
import { ownsMetadata, type Placement, readPlacements } from "./runs.ts";
import { sameJson } from "./same-json.ts";

/** All that goes with one entry. */
export interface Scope extends Reach {
  readonly entryId: string;
  readonly outline: Outline;
  /** The id that was named, then those of the other entries whose whole content goes. */
  readonly erasedIds: ReadonlySet<string>;
  /** The operations that placed one of these, by id. */
  readonly placers: ReadonlyMap<string, Placement & { readonly erased: readonly Node[] }>;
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
  const placers = [...placements].flatMap(([id, placement]) => {
    const erased = placement.placed.filter((node) => reach.entries.has(node));
    return erased.length > 0 ? [[id, { ...placement, erased }] as const] : [];
  });
  return {
    ...reach,
    entryId,
    outline,
    erasedIds: new Set([entryId, ...[...reach.entries].map(({ id }) => id)]),
    placers: new Map(placers),
    isMetadata,
    ownsMetadata: ownsMetadata(target, outline, placements.values()),
  };
}
