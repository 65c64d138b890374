import type { Entry } from "keelson";
import { z } from "zod";

const PAGE_DATA = z.object({
  /** The page's ids of the messages that the entry holds. An edit keeps its message's id, so an id can have many entries. */
  ids: z.array(z.string()).min(1),
  metadata: z.unknown().optional(),
  /** An image block has no name, so the page's is kept here, by the block's position. */
  imageNames: z.record(z.string(), z.string()).optional(),
  /** The edit or regeneration that sent it. */
  request: z.string().optional(),
});

/** What a chat keeps with a user's message, in its entry's `clientData`. */
export type PageData = z.output<typeof PAGE_DATA>;

/** Whether a page may know a user's entry by this id. */
export function goesBy(entry: Entry<"message">, id: string): boolean {
  return entry.message.role === "user" && (entry.id === id || pageDataOf(entry).ids.includes(id));
}

/** Anyone who may send can write `clientData`, so it may hold anything. A message from elsewhere goes by its entry's id. */
export function pageDataOf({ id, clientData }: Entry<"message">): PageData {
  return PAGE_DATA.safeParse(clientData?.chat).data ?? { ids: [id] };
}
