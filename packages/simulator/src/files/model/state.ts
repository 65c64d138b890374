// What a session holds, worked out from the manual alone.
import { isDeepStrictEqual } from "node:util";
import type { Replacement, SessionRecord, Storage, Write } from "@keelson/session";
import { BACKGROUND_CONTEXT } from "@keelson/session";

export const PENDING = "keelson.pending";
export const INDEX = "keelson.index";

/** A session at one moment. */
export interface State {
  readonly exists: boolean;
  readonly lastSeq: number;
  /** In order of `seq`. */
  readonly records: readonly SessionRecord[];
  /** Its file has format 1. */
  readonly isOld?: boolean;
}

export const absent = (): State => ({ exists: false, lastSeq: 0, records: [] });

export const holding = (records: readonly SessionRecord[]): State => ({
  exists: true,
  lastSeq: records.at(-1)?.seq ?? 0,
  records,
});

export function afterCommit(state: State, writes: readonly Write[]): State {
  let { lastSeq, records } = state;
  for (const write of writes) {
    lastSeq++;
    if ("namespace" in write && write.type !== "append") {
      const type = write.type === "deleteList" ? "append" : "set";
      const { namespace, key } = write;
      records = records.filter((old) => old.type !== type || old.namespace !== namespace || old.key !== key);
    }
    if (write.type === "entry" || write.type === "usage" || write.type === "set" || write.type === "append")
      records = [...records, { ...write, seq: lastSeq }];
  }
  return { exists: true, lastSeq, records };
}

export function afterReplace({ lastSeq, records }: State, replacements: readonly Replacement[]): State {
  const replaced = records.map((old) => replacements.find(({ seq }) => seq === old.seq) ?? old);
  return { exists: true, lastSeq: lastSeq + 1, records: replaced };
}

/** All the pending work of format 1 becomes due at once. */
export function migrated(state: State): State {
  if (!state.isOld) return state;
  const keys = [...valuesIn(state, PENDING).keys()];
  return afterCommit(
    state,
    keys.map((key) => ({ type: "set", namespace: INDEX, key: dueKey(0, key), value: 0 })),
  );
}

export const dueKey = (at: number, work: string) => `due/${String(at).padStart(16, "0")}/${work}`;

export function valuesIn({ records }: State, namespace: string) {
  const values = new Map<string, unknown>();
  for (const record of records)
    if (record.type === "set" && record.namespace === namespace) values.set(record.key, record.value);
  return values;
}

/** What a listing says of it. */
export function standing(state: State) {
  const work = [...valuesIn(state, PENDING).keys()];
  return {
    pending: work.length > 0,
    status: work.some((key) => key.startsWith("lane/")) ? "resumable" : "idle",
    lastRunFailed: valuesIn(state, INDEX).has("failed"),
  };
}

export async function readState(storage: Storage): Promise<State> {
  const records: SessionRecord[] = [];
  for await (const record of storage.dump(BACKGROUND_CONTEXT)) records.push(record);
  return { exists: true, lastSeq: storage.lastSeq, records: records.sort((a, b) => a.seq - b.seq) };
}

export function isSame(a: State, b: State) {
  return a.exists === b.exists && a.lastSeq === b.lastSeq && isDeepStrictEqual(a.records, b.records);
}

export function describe({ exists, lastSeq, records }: State) {
  return exists ? `seq ${lastSeq} with the records [${records.map(({ seq }) => seq)}]` : "absent";
}
