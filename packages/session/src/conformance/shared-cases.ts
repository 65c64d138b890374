import { BACKGROUND_CONTEXT } from "../context.ts";
import type { Repo } from "../repo.ts";
import { refuses, same } from "./expect.ts";
import type { Cases, Fixture } from "./fixture.ts";
import { AWKWARD_NAMES, range } from "./samples.ts";

const HOUR_MS = 3_600_000;

const read = (repo: Repo, keys: readonly string[]) =>
  repo.updateShared(keys, (values) => ({ result: values }));

const set = (repo: Repo, keys: readonly string[], values: readonly unknown[], forMs = HOUR_MS) =>
  repo.updateShared(keys, (_, now) => ({
    result: undefined,
    set: values.map((value) => ({ value, expiresAt: now + forMs })),
  }));

/** Adds one to each key, and gives what they held. */
const count = (repo: Repo, keys: readonly string[]) =>
  repo.updateShared<number, number[]>(keys, (values, now) => ({
    result: values.map((value = 0) => value),
    set: values.map((value = 0) => ({ value: value + 1, expiresAt: now + HOUR_MS })),
  }));

async function scan(repo: Repo, prefix: string, meanwhile = () => {}): Promise<number[]> {
  const found: number[] = [];
  await repo.scanShared<number>(prefix, (value) => {
    found.push(value);
    meanwhile();
  });
  return found.sort((a, b) => a - b);
}

const cases: Cases = {
  async "a scan gives each live value under its prefix once, while they are being written"(fixture) {
    const [repo, other] = [await fixture.connect(), await fixture.connect()];
    same(await scan(other, "q_/"), [], "at first");
    const keys = ["", ...AWKWARD_NAMES, ...range(450).map((number) => `n${number}`)].map(
      (name) => `q_/${name}`,
    );
    await Promise.all(keys.map((key, number) => set(repo, [key], [number])));
    await set(repo, ["q_", "q_0", "qx/a", "Q_/a", "aq_/"], [-1, -2, -3, -4, -5]);
    await set(repo, ["q_/expired"], [-6], -1);
    const writes: Promise<void>[] = [];
    const rewrite = () => {
      const number = (writes.length * 7) % keys.length;
      if (writes.length < 100) writes.push(set(repo, [keys[number] as string], [number]));
    };
    same(await scan(other, "q_/", rewrite), range(keys.length), "the values");
    await Promise.all(writes);
    await refuses(scan(repo, "é"), "InvalidInput");
  },

  async "a value is seen by every connection, lasts, and belongs to no session"(fixture) {
    const [one, other] = [await fixture.connect(), await fixture.connect()];
    same(await read(other, ["a", "b"]), [undefined, undefined], "at first");
    await set(one, ["a", "b"], [{ z: 1, a: "\0\ud800" }, null]);
    for (const repo of [other, undefined]) {
      const values = await read(repo ?? (await fixture.reconnect()), ["b", "c", "a"]);
      same(values, [null, undefined, { z: 1, a: "\0\ud800" }], "the values");
    }
    same(await (await fixture.connect()).list(), [], "the sessions");
    same(await read(await (await fixture.another()).connect(), ["a"]), [undefined], "another store");
  },

  async "any text is a key of its own"(fixture) {
    const repo = await fixture.connect();
    await Promise.all(AWKWARD_NAMES.map((key, number) => set(repo, [key], [number])));
    same(await read(await fixture.reconnect(), AWKWARD_NAMES), range(AWKWARD_NAMES.length), "the values");
  },

  async "racing updates of several keys take effect one at a time"(fixture) {
    const repos = [await fixture.connect(), await fixture.connect(), await fixture.connect()];
    const seen: number[][] = [];
    await Promise.all(
      repos.map(async (repo, number) => {
        for (const _ of range(20)) seen.push(await count(repo, number === 1 ? ["b", "a"] : ["a", "b"]));
      }),
    );
    seen.sort(([a = 0], [b = 0]) => a - b);
    same(
      seen,
      range(60).map((number) => [number, number]),
      "what the updates saw",
    );
  },

  async "a swap stores nothing if a key that was only read has changed"(fixture) {
    const [repo, shared] = [await fixture.connect(), await sharedOf(fixture)];
    await set(repo, ["old"], [1]);
    const [old] = (await shared.read(["old"], BACKGROUND_CONTEXT)).rows;
    await set(repo, ["old", "new"], [1, 1]);
    const rows = [{ key: "mine", version: "v", expiresAt: Date.now() + HOUR_MS, json: "1" }];
    for (const stale of [
      { key: "old", version: old?.version },
      { key: "new", version: undefined },
      { key: "gone", version: "v" },
    ]) {
      const expected = [{ key: "mine", version: undefined }, stale];
      same(
        await shared.swap({ expected, rows, now: 0 }, BACKGROUND_CONTEXT),
        false,
        `a swap on ${stale.key}`,
      );
    }
    same(await read(repo, ["mine"]), [undefined], "the value");
  },

  async "an update that throws changes nothing, and fails alone"(fixture) {
    const repo = await fixture.connect();
    await Promise.all([
      count(repo, ["a"]),
      refuses(set(repo, ["a", "b"], [7, new Map()]), "InvalidInput"),
      count(repo, ["a"]),
    ]);
    same(await read(repo, ["a", "b"]), [2, undefined], "the values");
  },

  async "an expired value is absent, and other writes drop its row"(fixture) {
    const [repo, shared] = [await fixture.connect(), await sharedOf(fixture)];
    await set(repo, ["live"], [1]);
    await set(repo, ["old"], [1], -1);
    same(await read(repo, ["old"]), [undefined], "the expired value");
    for (const _ of range(20)) await set(repo, ["busy"], ["x".repeat(50_000)]);
    const { rows } = await shared.read(["old", "live"], BACKGROUND_CONTEXT);
    same(
      rows.map((row) => row.key),
      ["live"],
      "the rows",
    );
  },
};

async function sharedOf(fixture: Fixture) {
  const { shared } = await fixture.store();
  if (!shared) throw new Error("One connection has shared values, and another has none.");
  return shared;
}

/** They pass on a backend that has no shared values, which are optional. */
export const sharedCases: Cases = Object.fromEntries(
  Object.entries(cases).map(([name, run]) => [
    name,
    async (fixture: Fixture) => ((await fixture.offers("shared")) ? run(fixture) : undefined),
  ]),
);
