// The calls that make, open and remove sessions.
import { BACKGROUND_CONTEXT as CONTEXT, type SessionRecord, type Store } from "@keelson/session";
import type { Client } from "./client.ts";
import { textsIn } from "./model/erasures.ts";
import type { History } from "./model/history.ts";
import { absent, afterCommit, holding, migrated, readState } from "./model/state.ts";
import type { Scene } from "./scene.ts";
import { noteTexts } from "./writer-tasks.ts";
import { someWrites } from "./writes.ts";

const REFUSALS = ["SessionInUse", "SessionExists", "SessionNotFound"] as const;

/** One process's turn at the store. */
export interface Task {
  readonly scene: Scene;
  readonly client: Client;
  readonly store: Store;
}

/**
 * Makes a call that takes a session's lock, and checks that it is refused if and only if it has to be.
 * @returns The name of the refusal, or what the call gave.
 */
async function locking<T>(
  task: Task,
  history: History,
  needs: "one" | "none" | "either",
  call: () => Promise<T>,
) {
  const { scene, client } = task;
  const { exists } = history.state;
  const holder = scene.writerOf(history);
  const outcome = await client.hearOr(call(), ...REFUSALS);
  const refusal = REFUSALS.find((name) => name === outcome);
  const misfit = exists ? needs === "none" && "SessionExists" : needs === "one" && "SessionNotFound";
  const isRight = misfit
    ? refusal === misfit
    : refusal
      ? refusal === "SessionInUse" && holder
      : !holder || holder.dead;
  const detail = `${history.id} ${exists ? "exists" : "is absent"}, its writer is ${holder?.name}, and the answer ${refusal}`;
  scene.world.check("a call is refused only for a writer, or for what exists", isRight, detail);
  return outcome;
}

const isGranted = <T>(outcome: T): outcome is Exclude<T, string> => typeof outcome !== "string";

export async function open(task: Task, history: History, mode: "write" | "create" | "createNew") {
  const { scene, client, store } = task;
  const needs = ({ write: "one", create: "either", createNew: "none" } as const)[mode];
  if (mode !== "write") scene.erasures.reuse(history.id);
  const state = history.state.exists ? migrated(history.state) : holding([]);
  const call = () => locking(task, history, needs, () => store.open(history.id, mode, CONTEXT));
  const storage = await history.change(state, call, isGranted);
  if (!isGranted(storage)) return;
  client.writers.set(history, storage);
  // A new writer acts on what it reads, so the open has synced that.
  history.secure();
  scene.staysMigrated = true;
}

export async function importSession(task: Task, history: History) {
  let state = holding([]);
  for (let count = 0; count < 2; count++) state = afterCommit(state, someWrites(task.scene, state));
  noteTexts(history, state.records);
  await restore(task, history, state.records);
}

export async function fork(task: Task, history: History, source: History) {
  const { client, store } = task;
  const view = await client.hearOr(store.open(source.id, "read", CONTEXT), "SessionNotFound");
  if (!isGranted(view)) return;
  try {
    const { records } = await client.hear(readState(view));
    const copied = records.filter((record) => !("namespace" in record) || record.namespace === "app");
    for (const text of textsIn(copied)) history.copiedTexts.add(text);
    await restore(task, history, copied);
  } finally {
    await client.hear(view.close(CONTEXT));
  }
}

async function restore(task: Task, history: History, records: readonly SessionRecord[]) {
  const { scene, client, store } = task;
  async function* slowly() {
    for (const record of records) {
      if (scene.dice.chance(0.2)) await client.sleep();
      yield record;
    }
  }
  scene.erasures.reuse(history.id);
  const call = () => locking(task, history, "none", () => store.restore(history.id, slowly(), CONTEXT));
  if (isGranted(await history.change(holding(records), call, isGranted))) history.secure();
}

export async function deleteSession(task: Task, history: History) {
  const { scene, store } = task;
  const call = () => locking(task, history, "one", () => store.delete(history.id, CONTEXT));
  const outcome = await history.change(absent(), call, isGranted);
  // Whoever repeats a delete that was cut short takes "not found" to mean that it is done.
  if (outcome === "SessionInUse" || history.state.exists) return;
  history.secure();
  scene.erasures.note(history);
  if (isGranted(outcome)) scene.staysMigrated = true;
}

/** Takes back a session that is still empty. Nothing says that this survives power loss. */
export async function discard(task: Task, history: History) {
  const isEmpty = history.state.lastSeq === 0;
  const call = () => locking(task, history, "one", async () => task.store.discard?.(history.id, 0, CONTEXT));
  await history.change(isEmpty ? absent() : history.state, call, isGranted);
}

/** Deletes some of these sessions. It also finishes each earlier prune or delete of them. */
export async function prune(task: Task, histories: readonly History[]) {
  const { scene, client, store } = task;
  const ids = histories.map(({ id }) => id);
  const revisions = await client.hear(store.revisions?.(ids, CONTEXT) ?? Promise.resolve([]));
  const pruning = store.deleteMany?.(async (remove) => {
    for (const [index, history] of histories.entries()) {
      const revision = revisions[index];
      if (revision === undefined || scene.dice.chance(0.3)) continue;
      const isStale = scene.dice.chance(0.15);
      const call = () =>
        locking(task, history, "one", () => remove(history.id, isStale ? "stale" : revision));
      await history.change(isStale ? history.state : absent(), call, (outcome) => outcome === true);
    }
  }, CONTEXT);
  await client.hear(pruning ?? Promise.reject(new Error("It cannot prune.")));
  for (const history of histories.filter(({ state }) => !state.exists)) {
    history.secure();
    scene.erasures.note(history);
  }
}
