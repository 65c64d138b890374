// The calls that read. Each may see any state that a session is in during its round.
import { isDeepStrictEqual } from "node:util";
import { BACKGROUND_CONTEXT as CONTEXT, type SharedRow } from "@keelson/session";
import type { KeptView } from "./client.ts";
import type { History } from "./model/history.ts";
import {
  absent,
  describe,
  dueKey,
  INDEX,
  isSame,
  migrated,
  readState,
  type State,
  standing,
  valuesIn,
} from "./model/state.ts";
import { SHARED_KEYS } from "./model/swaps.ts";
import type { Task } from "./store-tasks.ts";
import { bulkText, someText } from "./writes.ts";

const UNREADABLE_ROW = dueKey(0, "unreadable");

/** Opens a view, and may have what it shows synced. Then it may read an older one again, and close that. */
export async function view({ scene, client, store }: Task, history: History) {
  const { world, dice } = scene;
  const opened = await client.hearOr(store.open(history.id, "read", CONTEXT), "SessionNotFound");
  const kept: KeptView | undefined = opened === "SessionNotFound" ? undefined : { view: opened };
  if (kept) client.views.push(kept);
  const state = kept ? await client.hear(readState(kept.view)) : absent();
  const shown = history.visible.find((visible) => isSame(visible, state));
  world.check("a view shows every commit that has resolved", shown, `${history.id} is ${describe(state)}`);
  if (kept && shown && dice.chance(0.5)) {
    await client.hear(kept.view.confirm?.(CONTEXT) ?? Promise.resolve());
    history.secure(shown);
  }
  if (kept) kept.state = state;

  const oldest = client.views[0];
  if (!oldest?.state || dice.chance(0.4)) return;
  client.views.shift();
  const later = await client.hear(readState(oldest.view).finally(() => oldest.view.close(CONTEXT)));
  world.check("a view never changes", isSame(later, oldest.state), `it is ${describe(later)} now`);
}

export async function list({ scene, client, store }: Task) {
  const { failureCount } = client;
  const listed = await client.hear(store.list({}, CONTEXT));
  for (const history of scene.histories) {
    const info = listed.find(({ id }) => id === history.id);
    const fits = (state: State) => {
      if (!info || !state.exists) return !info && !state.exists;
      // A store of format 1 lists only whether a session is pending.
      const expected =
        "status" in info || scene.wasMigrated ? standing(state) : { pending: standing(state).pending };
      return isDeepStrictEqual(info, { ...info, ...expected });
    };
    const isUnreadable = client.failureCount > failureCount && (info ? info.pending : hasCutName(history));
    const detail = () => `${history.id} is listed as ${JSON.stringify(info)}`;
    scene.world.check(
      "the listing agrees with the sessions",
      history.visible.some(fits) || isUnreadable,
      detail,
    );
  }
}

/** @param prefix The backend answers from its log where this keeps it from the history of runs. */
export async function scan({ scene, client, store }: Task, prefix: "" | "due/") {
  const { world, histories } = scene;
  const { failureCount } = client;
  const rows = await client.hearOr(store.scanIndex({ prefix }, CONTEXT), "MigrationNeeded");
  if (rows === "MigrationNeeded") return world.check("a migration stays done", !scene.wasMigrated, rows);
  for (const history of histories) {
    const found = new Map(
      rows.filter((row) => row.sessionId === history.id).map(({ key, value }) => [key, value]),
    );
    const fits = (state: State) => {
      const expected = [...valuesIn(migrated(state), INDEX)].filter(([key]) => key.startsWith(prefix));
      return isDeepStrictEqual(found, new Map(expected));
    };
    // A session that cannot be read has one row that makes it due, if it is pending, and else none.
    const mayHaveNone = hasCutName(history) || history.visible.some((state) => !standing(state).pending);
    const isUnreadable =
      client.failureCount > failureCount && (found.has(UNREADABLE_ROW) || (found.size === 0 && mayHaveNone));
    const detail = () => `${history.id} has the rows [${[...found.keys()]}]`;
    world.check("the index agrees with the sessions", history.visible.some(fits) || isUnreadable, detail);
  }
}

/** Only the header of such a session's file has its id, so it is left out while that cannot be read. */
const hasCutName = ({ id }: History) => id.length > 64;

export function readShared({ scene, client, store }: Task) {
  const read = async () => (await store.shared?.read(SHARED_KEYS, CONTEXT))?.rows ?? [];
  return scene.swaps.read(scene.world, () => client.hear(read()));
}

/** Only one may be made in a round. */
export async function swap(task: Task) {
  const { scene, client, store } = task;
  const { world, dice } = scene;
  const found = await readShared(task);
  const isStale = dice.chance(0.1);
  const versionOf = (key: string) => (isStale ? "stale" : found.find((row) => row.key === key)?.version);
  const expected = SHARED_KEYS.map((key) => ({ key, version: versionOf(key) }));
  const version = `v${scene.serial()}`;
  // The first line sets the size at which the log is next replaced.
  const json = JSON.stringify((found.length > 0 && bulkText(scene, "shared values")) || someText(scene));
  const first = dice.between(0, SHARED_KEYS.length - 1);
  const rows = SHARED_KEYS.slice(first, first + dice.between(1, 2)).map(
    (key): SharedRow => ({ key, version, expiresAt: Number.MAX_SAFE_INTEGER, json }),
  );
  const call = async () => (await store.shared?.swap({ expected, rows, now: world.now }, CONTEXT)) ?? false;
  const isStored = await scene.swaps.make(rows, () => client.hear(call()));
  world.check("a swap is refused only if it is stale", isStored !== isStale, `it gave ${isStored}`);
}
