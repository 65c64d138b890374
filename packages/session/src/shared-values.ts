// Values that belong to a store and to none of its sessions, such as what a quota has left.
//
// An update reads its keys, computes, and swaps the results in only if no key has changed since the read. So updates
// from any number of processes have the effect of running one at a time, and one that stops halfway holds no lock. Each
// swap gives its values a random version, so a key that expired and came back is never taken for the one that was read.
// A swap fails only because another has succeeded. Within a process nothing races: the updates that queue up during
// one swap are applied in order to one read, and share the next.
//
// A process that is slower than the others could lose every race. So after a few it stores a claim, and the others pause
// until it has swapped. A claim only decides who tries when, and lapses soon, since its process may have died.
import { checkName } from "./check-input.ts";
import { checkOptions } from "./check-options.ts";
import { BACKGROUND_CONTEXT, type Context } from "./context.ts";
import { InvalidInput } from "./errors.ts";
import { newId } from "./ids.ts";
import { deepFreeze, formatBytes, jsonSize, toJson } from "./json.ts";
import type { SharedRow, SharedStore } from "./shared-store.ts";
import { inTurn } from "./turns.ts";

const MAX_VALUE_BYTES = 1024 * 1024;
const MAX_KEYS = 100;
/** Bounds a statement's size, and the time for which a batch keeps the event loop. */
const MAX_BATCH_UPDATES = 200;

const CLAIM_KEY = "keelson.claim";
const LOSSES_BEFORE_CLAIM = 8;
const CLAIM_MS = 1000;
const PAUSE_MS = 5;

/** A shared value, which counts as absent from `expiresAt` (Unix milliseconds) on. */
export interface Expiring<T> {
  readonly value: T;
  readonly expiresAt: number;
}

/**
 * Decides from the values of some keys, given in their order. `set` has the same order, and leaves a key alone where it
 * has `undefined`. It must be pure, since it is called again after a lost race.
 */
export type SharedChange<T, Result> = (
  values: readonly (T | undefined)[],
  now: number,
) => { readonly result: Result; readonly set?: readonly (Expiring<T> | undefined)[] };

/** Options of `updateShared`. */
export interface SharedOptions {
  /** The time, on a store that has no clock of its own. Defaults to `Date.now`. */
  readonly now?: () => number;
}

interface Update {
  readonly keys: readonly string[];
  readonly change: SharedChange<unknown, unknown>;
  readonly now: () => number;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** A store has a queue for as long as it has updates under way. */
const queues = new WeakMap<SharedStore, Update[]>();

/** Changes the values of all of `keys` or of none, and gives the `result` of the call of `change` that counted. */
export function updateShared<T, Result>(
  store: SharedStore | undefined,
  keys: readonly string[],
  change: SharedChange<T, Result>,
  options: SharedOptions,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    if (!store) {
      throw new InvalidInput(
        "This storage backend has no shared values. Upgrade it to one that has `shared`.",
      );
    }
    const { now = Date.now } = checkOptions(options, "updateShared", ["now"]);
    const update = { keys: checkKeys(keys), change, now, resolve, reject } as Update;
    const queue = queues.get(store);
    if (queue) queue.push(update);
    else void drain(store, [update]);
  });
}

/** Shows `visit` each value whose key starts with `prefix`, in any order. A store without shared values has none. */
export async function scanShared<T>(
  store: SharedStore | undefined,
  prefix: string,
  visit: (value: T, now: number) => void,
  options: SharedOptions,
  context: Context,
): Promise<void> {
  const { now: clock = Date.now } = checkOptions(options, "scanShared", ["now"]);
  if (typeof prefix !== "string" || !/^[ -~]{0,100}$/.test(prefix))
    throw new InvalidInput(
      "scanShared takes a prefix of up to 100 printable ASCII characters. Pass a shorter one.",
    );
  for await (const { rows, now = clock() } of store?.scan(prefix, context) ?? []) {
    for (const { json, expiresAt } of rows) {
      context.abortSignal?.throwIfAborted();
      if (expiresAt > now) await inTurn(async () => visit(JSON.parse(json), now));
    }
  }
}

async function drain(store: SharedStore, queue: Update[]): Promise<void> {
  queues.set(store, queue);
  // The updates of this same step get into the first batch.
  await undefined;
  while (queue.length > 0) {
    const batch = queue.splice(0, MAX_BATCH_UPDATES);
    try {
      await applyBatch(store, batch);
    } catch (error) {
      for (const update of batch) update.reject(error);
    }
  }
  queues.delete(store);
}

async function applyBatch(store: SharedStore, batch: readonly Update[]): Promise<void> {
  const keys = [...new Set(batch.flatMap((update) => update.keys))];
  let ownClaim: SharedRow | undefined;
  let losses = 0;
  for (;;) {
    const read = await store.read([...keys, CLAIM_KEY], BACKGROUND_CONTEXT);
    const stored = new Map(read.rows.map((row) => [row.key, row]));
    const { rows, answer, now } = decide(batch, read);
    const swap = (compared: readonly string[], rows: readonly SharedRow[]) => {
      const expected = compared.map((key) => ({ key, version: stored.get(key)?.version }));
      return store.swap({ expected, rows, now }, BACKGROUND_CONTEXT);
    };
    const claim = stored.get(CLAIM_KEY);
    // A claim goes by real time, whatever clock the updates have. That time may have been set back.
    const realNow = read.now ?? Date.now();
    const isClaimed = claim && realNow < claim.expiresAt && claim.expiresAt <= realNow + CLAIM_MS;

    if (rows.length === 0) return answer();
    if (isClaimed && claim.version === ownClaim?.version) {
      if (await swap([...keys, CLAIM_KEY], [...rows, claimUntil(0)])) return answer();
    } else if (isClaimed) {
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    } else if (losses < LOSSES_BEFORE_CLAIM) {
      if (await swap(keys, rows)) return answer();
      losses++;
    } else {
      ownClaim = claimUntil(realNow + CLAIM_MS);
      await swap([CLAIM_KEY], [ownClaim]);
      // If the claim has lapsed by the next read, the swap must still be tried.
      losses--;
    }
  }
}

function claimUntil(expiresAt: number): SharedRow {
  return { key: CLAIM_KEY, version: newId(), expiresAt, json: "true" };
}

/** Applies a batch to what was read. `answer` tells its callers, once the rows are stored. */
function decide(batch: readonly Update[], read: { rows: readonly SharedRow[]; now?: number }) {
  const values = new Map<string, Expiring<unknown>>();
  for (const { key, json, expiresAt } of read.rows) {
    values.set(key, { value: deepFreeze(JSON.parse(json)), expiresAt });
  }
  const changed = new Map<string, Expiring<unknown>>();
  let earliest = Number.POSITIVE_INFINITY;
  const answers = batch.map((update) => {
    try {
      const now = read.now ?? update.now();
      earliest = Math.min(earliest, now);
      const given = update.keys.map((key) => unlessExpired(changed.get(key) ?? values.get(key), now));
      const { result, set = [] } = update.change(given, now);
      for (const [key, value] of checkSet(update.keys, set)) changed.set(key, value);
      return () => update.resolve(result);
    } catch (error) {
      return () => update.reject(error);
    }
  });
  const answer = () => {
    for (const each of answers) each();
  };
  return { rows: toRows(changed), answer, now: earliest };
}

function unlessExpired(stored: Expiring<unknown> | undefined, now: number): unknown {
  return stored && stored.expiresAt > now ? stored.value : undefined;
}

function toRows(values: ReadonlyMap<string, Expiring<unknown>>): SharedRow[] {
  const version = newId();
  return [...values].map(([key, { value, expiresAt }]) => ({
    key,
    version,
    expiresAt,
    json: JSON.stringify(value),
  }));
}

function checkKeys(keys: readonly string[]): readonly string[] {
  if (!Array.isArray(keys) || keys.length > MAX_KEYS || new Set(keys).size < keys.length) {
    throw new InvalidInput(`updateShared takes an array of up to ${MAX_KEYS} keys. Name each of them once.`);
  }
  return keys.map((key) => checkName(key, "A shared value's key"));
}

function checkSet(keys: readonly string[], set: readonly (Expiring<unknown> | undefined)[]) {
  if (set.length > keys.length) {
    throw new InvalidInput("`set` has more values than there are keys. Give them in the order of the keys.");
  }
  return keys.flatMap((key, position): [string, Expiring<unknown>][] => {
    const given = set[position];
    if (given === undefined) return [];
    const what = `The shared value ${JSON.stringify(key)}`;
    const expiresAt = Math.ceil(given.expiresAt);
    if (!Number.isSafeInteger(expiresAt)) {
      throw new InvalidInput(`${what} has no time in expiresAt. Pass Unix milliseconds.`);
    }
    const value = toJson(given.value, what);
    if (jsonSize(value) > MAX_VALUE_BYTES) {
      throw new InvalidInput(`${what} is over ${formatBytes(MAX_VALUE_BYTES)}. Keep less in it.`);
    }
    return [[key, { value, expiresAt }]];
  });
}
