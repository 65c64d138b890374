// What a process does with a session that it has open for writing.
import { BACKGROUND_CONTEXT as CONTEXT, type Replacement, type Storage, type Write } from "@keelson/session";
import type { Client } from "./client.ts";
import { textsIn } from "./model/erasures.ts";
import type { History } from "./model/history.ts";
import { afterCommit, afterReplace, describe, INDEX, isSame, readState } from "./model/state.ts";
import type { Scene } from "./scene.ts";
import { someText, someWrites } from "./writes.ts";

interface Writing {
  readonly scene: Scene;
  readonly client: Client;
  readonly history: History;
  readonly storage: Storage;
}

const STEPS = { commit, sync, read, redact, "sync beside a commit": syncBesideCommit, close };

export type Step = keyof typeof STEPS;

/** Takes some steps. After one fails, the session is only closed, as a repo would have it. */
export async function write(scene: Scene, client: Client, history: History, steps: readonly Step[]) {
  const storage = client.writers.get(history);
  if (!storage) return;
  try {
    for (const step of steps) await STEPS[step]({ scene, client, history, storage });
  } catch (error) {
    await client.closeWriter(history).catch(() => {});
    throw error;
  }
}

/** Notes the texts that are about to reach a session's files. */
export function noteTexts(history: History, writes: readonly Write[]) {
  for (const write of writes) {
    const isRow = write.type === "set" && write.namespace === INDEX;
    for (const text of textsIn([write])) (isRow ? history.rowTexts : history.texts).add(text);
  }
}

async function commit({ scene, client, history, storage }: Writing) {
  const writes = someWrites(scene, history.state);
  noteTexts(history, writes);
  const state = afterCommit(history.state, writes);
  scene.world.story?.tell(`  ${client.name} commits ${describe(state)}`);
  await history.change(state, () => client.hear(storage.commit(writes, CONTEXT)));
}

async function sync({ client, history, storage }: Writing) {
  const { state } = history;
  await client.hear(storage.sync(CONTEXT));
  history.secure(state);
}

async function syncBesideCommit(writing: Writing) {
  const both = [sync(writing), writing.scene.dice.chance(0.2) ? replace(writing) : commit(writing)];
  await Promise.allSettled(both);
  await Promise.all(both);
}

async function read({ scene, client, history, storage }: Writing) {
  const found = await client.hear(readState(storage));
  const detail = () => `${history.id} is ${describe(found)}, and not ${describe(history.state)}`;
  scene.world.check("a writer reads what was committed", isSame(found, history.state), detail);
}

async function replace({ scene, client, history, storage }: Writing) {
  const replacements = history.state.records.flatMap((record): Replacement[] => {
    if (scene.dice.chance(0.5)) return [];
    if (record.type === "set" && record.namespace === "app") return [{ ...record, value: someText(scene) }];
    if (record.type !== "entry" || record.entry.type !== "message") return [];
    const message = { role: "user", content: someText(scene), timestamp: 1 } as const;
    return [{ ...record, entry: { ...record.entry, message } }];
  });
  noteTexts(history, replacements);
  await history.change(afterReplace(history.state, replacements), () =>
    client.hear(storage.replace?.(replacements, CONTEXT) ?? Promise.reject(new Error("It cannot redact."))),
  );
}

async function redact(writing: Writing) {
  await replace(writing);
  await sync(writing);
  await writing.client.hear(writing.storage.erase?.(CONTEXT) ?? Promise.resolve());
  writing.scene.erasures.note(writing.history);
}

function close({ client, history }: Writing) {
  return client.closeWriter(history);
}
