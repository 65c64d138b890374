// A compaction retains messages without saying which entries they came from, so a copy is known by what it holds.
import type { Context, Entry, Message, SessionReader } from "@keelson/session";
import { type EntryProjectors, entryMessages, isFailedResponse } from "../context/entry-messages.ts";
import { withoutMedia } from "../context/size.ts";

type Edit = (message: Message) => Message;

/** The changes that were made to messages, to be made to their copies too. */
export class RetainedCopies {
  readonly #byTime = new Map<number, { readonly original: Message; readonly edit: Edit }[]>();

  add(original: Message, edit: Edit): void {
    const { timestamp } = original;
    this.#byTime.set(timestamp, [...(this.#byTime.get(timestamp) ?? []), { original, edit }]);
  }

  /** A retained message, changed as its original was. */
  follow(kept: Message): Message {
    const found = this.#byTime.get(kept.timestamp)?.find(({ original }) => isCopy(kept, original));
    return found ? found.edit(kept) : kept;
  }
}

/**
 * The retained messages that a projector may have made of a custom entry. The projector may have changed since, or be
 * absent here. So these are all that lie between the stored messages on each side of the entry, but for those that
 * `projectors` show to be another custom entry's.
 */
export async function projectionsOf(
  reader: SessionReader,
  { parentId, retainedTail: tail }: Entry<"compaction">,
  customId: string,
  projectors: EntryProjectors,
  context: Context,
): Promise<readonly Message[]> {
  if (parentId === null) return [];
  let at = tail.length;
  let isPassed = false;
  let neighbours: Entry[] = [];
  const ownOf = (between: readonly Message[]) => {
    const others = neighbours.flatMap((entry) => tryToProject(entry, projectors));
    return between.filter((kept) => !others.some((other) => isCopy(kept, other)));
  };
  for await (const entry of reader.walkBranch({ from: parentId, stopAtType: "compaction" }, context)) {
    if (entry.id === customId) isPassed = true;
    else if (entry.type === "custom") neighbours.push(entry);
    for (const stored of entryMessages(entry, {}).toReversed()) {
      if (isFailedResponse(stored)) continue;
      const end = at;
      while (at > 0 && !isCopy(tail[at - 1] as Message, stored)) at--;
      if (isPassed) return ownOf(tail.slice(at, end));
      if (--at <= 0) return [];
      neighbours = [];
    }
  }
  return isPassed ? ownOf(tail.slice(0, at)) : [];
}

/** A projector that fails must not stand in the way of an erasure. */
function tryToProject(entry: Entry, projectors: EntryProjectors): readonly Message[] {
  try {
    return entryMessages(entry, projectors);
  } catch {
    return [];
  }
}

/** A copy may lack the original's images, files and details. */
function isCopy(kept: Message, original: Message): boolean {
  if (kept.role !== original.role || kept.timestamp !== original.timestamp) return false;
  if (kept.role === "toolResult" && original.role === "toolResult" && kept.toolCallId !== original.toolCallId)
    return false;
  const content = JSON.stringify(kept.content);
  return [original, withoutMedia(original)].some((form) => JSON.stringify(form.content) === content);
}
