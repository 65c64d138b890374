import type { InboxItem } from "@keelson/core/internal";
import { messageText, type Write } from "@keelson/session";
import { tokenOf } from "../application/marks.ts";
import { type Change, laneIn } from "../session/records.ts";
import type { Run } from "../session/run.ts";

/** What one sender has queued in one way enters the history in the order in which it came. */
export function checkQueueOrder(
  { world, promises, disk: { records } }: Run,
  writes: readonly Write[],
  changes: readonly Change[],
) {
  const left = changes.flatMap(({ name, key, before }) =>
    name === "inbox" && before ? [[key, before] as const] : [],
  );
  if (left.length === 0) return;
  const placed = writes.flatMap((write) =>
    left.filter(([, { entryId }]) => write.type === "entry" && write.entry.id === entryId).slice(0, 1),
  );
  // A sent message may be waiting for a run of its own.
  const waiting = [...records.all("inbox")].filter(([, { sendId }]) => sendId === undefined);
  const latest = new Map<string, number>();
  for (const [at, [key, item]] of [...placed, ...waiting].entries()) {
    const token = tokenIn(item);
    // A delayed message comes when it is due.
    const cameAt = promises.notBefore.has(token) ? undefined : records.commitOf.get(token);
    if (cameAt === undefined) continue;
    const queue = JSON.stringify([
      laneIn(key),
      item.kind,
      item.sendId === undefined,
      promises.senders.get(token),
    ]);
    world.check("queued input keeps its order", cameAt >= (latest.get(queue) ?? 0), `${token} is overtaken`);
    if (at < placed.length) latest.set(queue, cameAt);
  }
}

function tokenIn({ body }: InboxItem) {
  return tokenOf(body.type === "message" ? messageText(body.message) : String(body.data));
}
