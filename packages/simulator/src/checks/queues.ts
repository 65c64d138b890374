// When queued input enters the history, by the table in docs/runs.md.
import type { InboxItem } from "@keelson/core/internal";
import { messageText, type Write } from "@keelson/session";
import { tokenOf } from "../application/marks.ts";
import { type Change, laneIn } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import { isSameSender } from "./actors.ts";
import { viewAt } from "./view.ts";

type Queued = readonly [key: string, item: InboxItem];

export function checkQueues(run: Run, writes: readonly Write[], changes: readonly Change[]) {
  const changed = new Map(
    changes.flatMap(({ name, key, before }) =>
      name === "inbox" && before ? [[before.entryId, [key, before] as const]] : [],
    ),
  );
  const placed = writes.flatMap((write) => {
    const queued = write.type === "entry" && changed.get(write.entry.id);
    return queued ? [queued] : [];
  });
  if (placed.length > 0) checkOrder(run, placed);
  for (const { name, key, before, after } of changes) {
    if (name !== "op.state" || !before || !after) continue;
    const own = placed.filter(([, { entryId }]) => run.witness.placedBy.get(entryId) === key);
    checkJoining(
      run,
      key,
      own.map(([, item]) => item),
    );
    if (/^(starting|checkpoint|tools)$/.test(before.at) && /^assistant/.test(after.at))
      checkNoSteerWaits(run, key);
  }
}

/** What one sender has queued in one way enters the history in the order in which it came. */
function checkOrder({ world, promises, disk: { records } }: Run, placed: readonly Queued[]) {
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

/** @param items What a run that was open has placed in one commit. */
function checkJoining(run: Run, runId: string, items: readonly InboxItem[]) {
  const { world, settings, witness, disk } = run;
  const modes = { steer: settings.steeringMode, followUp: settings.followUpMode };
  for (const item of items) {
    const { kind, entryId } = item;
    if (kind === "write") continue;
    const count = items.filter((other) => other.kind === kind).length;
    let isDue = kind !== "nextRun" && (modes[kind] !== "one-at-a-time" || count === 1);
    if (kind === "followUp") {
      const view = viewAt(run, disk.records.entries.get(entryId)?.parentId ?? null);
      const last = view.findLast(({ message }) => message && message.role !== "user");
      const hasEnded =
        last?.message?.role === "assistant" ||
        witness.endsOf(last?.entry.id ?? "").some(({ terminates }) => terminates);
      isDue &&= hasEnded && witness.placedBy.get(last?.entry.id ?? "") === runId;
    }
    world.check("queued input joins a run when it is due", isDue, `${kind} ${tokenIn(item)} joins ${runId}`);
  }
}

/** A turn has begun, so no steer of the run's own sender is left behind. */
function checkNoSteerWaits({ world, settings, disk: { records } }: Run, runId: string) {
  if (settings.steeringMode === "one-at-a-time") return;
  for (const [key, item] of records.all("inbox")) {
    const { kind, sendId, body } = item;
    if (kind !== "steer" || sendId !== undefined || body.type !== "message") continue;
    const isOwn =
      records.get("lane", laneIn(key)).operationId === runId &&
      isSameSender(body, records.get("op.meta", runId));
    world.check(
      "queued input joins a run when it is due",
      !isOwn,
      `${tokenIn(item)} misses a turn of ${runId}`,
    );
  }
}

function tokenIn({ body }: InboxItem) {
  return tokenOf(body.type === "message" ? messageText(body.message) : String(body.data));
}
