// What the sessions are given to store.
import { type Write, ZERO_USAGE } from "@keelson/session";
import { newText } from "./model/erasures.ts";
import { afterCommit, dueKey, INDEX, PENDING, type State, valuesIn } from "./model/state.ts";
import type { Scene, Settings } from "./scene.ts";

const KIB = 1024;
/** Each is past a limit in docs/format-jsonl.md: of rewrites, of what views keep, and of the two logs. */
const BULK_LENGTHS = {
  nothing: 0,
  "dead records": 4100 * KIB,
  "live records": 260 * KIB,
  index: 1030 * KIB,
  "shared values": 260 * KIB,
};
/** This much dead text has a file rewritten as it is closed. */
const CHURN_LENGTH = 5 * KIB;

export function someText(scene: Scene, length: number = scene.dice.pick([0, 0, 40, 300])) {
  return newText(scene.serial(), length);
}

/** Now and then, a very long text, if this is what the play has in bulk. */
export function bulkText(scene: Scene, bulk: Settings["bulk"]) {
  if (scene.settings.bulk !== bulk || scene.bulkLeft === 0 || scene.dice.chance(0.5)) return undefined;
  scene.bulkLeft--;
  scene.world.count("bulk", bulk);
  return someText(scene, BULK_LENGTHS[bulk]);
}

/** The writes of one commit. Format 1 had no rows, and what its usage rows gain is left to the stored samples. */
export function someWrites(scene: Scene, state: State, format: 1 | 2 = 2): Write[] {
  const writes: Write[] = [];
  for (let count = scene.dice.between(1, 3); count > 0; count--)
    writes.push(...someChange(scene, afterCommit(state, writes), format));
  if (format === 1) return writes;
  const [dead, live] = [bulkText(scene, "dead records"), bulkText(scene, "live records")];
  const row = bulkText(scene, "index");
  if (dead) writes.push(set("app", "bulk", dead), remove("app", "bulk"));
  if (live) writes.push(set("app", "bulk", live));
  if (row) writes.push(set(INDEX, "wait/bulk", row));
  return writes;
}

function someChange(scene: Scene, state: State, format: 1 | 2): Write[] {
  const { dice } = scene;
  const key = dice.pick(["a", "b"]);
  const ofFormat2 = format === 2 ? (["usage", "history", "failed"] as const) : [];
  switch (dice.pick(["entry", "entry", "value", "list", "churn", "work", "work", "work", ...ofFormat2])) {
    case "entry": {
      const parentId = state.records.findLast((record) => record.type === "entry")?.entry.id ?? null;
      const message = { role: "user", content: someText(scene), timestamp: 1 } as const;
      const entry = { id: `e${scene.serial()}`, parentId, type: "message", timestamp: 1, message } as const;
      return [{ type: "entry", entry }];
    }
    case "value":
      return [dice.chance(0.7) ? set("app", key, someText(scene)) : remove("app", key)];
    case "list":
      if (dice.chance(0.3)) return [{ type: "deleteList", namespace: "app", key }];
      return [{ type: "append", namespace: "app", key, value: someText(scene) }];
    case "churn":
      return [set("app", "churn", someText(scene, CHURN_LENGTH)), remove("app", "churn")];
    case "usage": {
      const id = `u${scene.serial()}`;
      return [{ type: "usage", row: { id, timestamp: 1, lane: "main", source: "tool", usage: ZERO_USAGE } }];
    }
    case "history":
      return [set(INDEX, `run/completed/${scene.serial()}`, someText(scene))];
    case "failed":
      return [dice.chance(0.5) ? set(INDEX, "failed", someText(scene)) : remove(INDEX, "failed")];
    case "work": {
      // As in the runtime, pending work has one due row. Nothing says in which order a migration adds several.
      const work = format === 1 || dice.chance(0.5) ? "lane/main" : "result/1";
      const oldRows = [...valuesIn(state, INDEX).keys()].filter((row) => row.endsWith(work));
      const clear = oldRows.map((row) => remove(INDEX, row));
      if (dice.chance(0.35)) return [remove(PENDING, work), ...clear];
      const rows = format === 2 ? [set(INDEX, dueKey(dice.between(0, 9), work), someText(scene))] : [];
      return [set(PENDING, work, true), ...clear, ...rows];
    }
  }
}

const set = (namespace: string, key: string, value: unknown): Write => ({
  type: "set",
  namespace,
  key,
  value,
});
const remove = (namespace: string, key: string): Write => ({ type: "delete", namespace, key });
