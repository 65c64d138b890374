import { isDeepStrictEqual } from "node:util";
import { type Attribution, messageText, type NewEntry, type Write } from "@keelson/session";
import { tokenOf } from "../application/marks.ts";
import type { Change, Records } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { originOf } from "./origins.ts";

type Taker = Attribution & { readonly runId: string };

export function isSameSender(one: Attribution, other: Attribution) {
  return one.actor === other.actor && isDeepStrictEqual(one.metadata, other.metadata);
}

/** A tool or a hook is told of the one who sent its run's message. */
export function checkActsFor({ world, witness }: Run, runId: string, told: Attribution, what: string) {
  const holds = witness.origins.get(runId)?.senders?.some((sender) => isSameSender(told, sender)) ?? true;
  const detail = () => `${what} is told ${told.actor} ${JSON.stringify(told.metadata)}`;
  world.check("a run acts for the sender of its message", holds, detail);
}

/** Each message keeps its sender, and is acted on only by a run of that actor. */
export function checkActors(run: Run, writes: readonly Write[], changes: readonly Change[], owner: Process) {
  const { world, promises, witness } = run;
  const { records } = run.disk;
  const placed = new Map(
    writes.flatMap((write) => (write.type === "entry" ? [[write.entry.id, write.entry]] : [])),
  );
  const takers = takersOf(placed, changes, records);
  for (const [id, { runId }] of takers) witness.placedBy.set(id, runId);
  for (const [id, entry] of placed) {
    if (entry.type !== "message" || entry.message.role !== "user") continue;
    const text = messageText(entry.message);
    const token = tokenOf(text);
    const sender = promises.senders.get(token);
    // What the application appends is nobody's, and may be placed in any run.
    if (!sender && !entry.message.subagent && !text.startsWith("slot ")) continue;
    if (sender) world.check("a message keeps its sender", isSameSender(entry, sender), token);
    const taker = takers.get(id);
    const detail = `${token} of ${entry.actor} is in a run of ${taker?.actor}`;
    world.check("a message is placed in its own actor's run", taker && taker.actor === entry.actor, detail);

    const at = promises.follows.get(token);
    if (at === undefined) continue;
    let { parentId } = entry;
    while (parentId !== null && placed.has(parentId)) parentId = (placed.get(parentId) as NewEntry).parentId;
    world.check("a message follows the entry that it names", parentId === at, token);
  }

  for (const { name, key, before, after } of changes) {
    if (name !== "op.meta" || !after) continue;
    const own = [...placed.values()].filter(({ id }) => takers.get(id)?.runId === key);
    if (!before) witness.begunBy.set(key, owner);
    if (!before && after.kind === "run") witness.origins.set(key, originOf(run, after, own));
    const parentId = after.background?.runId ?? run.parents.get(key);
    if (parentId === undefined) continue;
    const parent = records.all("op.meta").get(parentId) ?? records.get("result", parentId);
    world.check("a subagent keeps its parent's actor", isSameSender(after, parent), key);
  }
}

/** The operation that placed each of a commit's entries. The commit may have ended one and begun the next. */
function takersOf(placed: ReadonlyMap<string, NewEntry>, changes: readonly Change[], records: Records) {
  const takers = new Map<string, Taker>();
  const claim = (tipId: string | null, taker: Taker) => {
    for (
      let entry = placed.get(tipId ?? "");
      entry && !takers.has(entry.id);
      entry = placed.get(entry.parentId ?? "")
    )
      takers.set(entry.id, taker);
  };
  for (const { name, after } of changes) if (name === "result" && after) claim(after.tipId, after);
  for (const { tipId, operationId } of records.all("lane").values())
    if (operationId) claim(tipId, { ...records.get("op.meta", operationId), runId: operationId });
  return takers;
}
