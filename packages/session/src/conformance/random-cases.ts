import { memoryStore } from "../memory-store.ts";
import type { Repo } from "../repo.ts";
import type { Session } from "../session.ts";
import { same, show } from "./expect.ts";
import { type Cases, Fixture } from "./fixture.ts";
import { type Call, RandomCalls } from "./random-calls.ts";
import { exported, ids, range } from "./samples.ts";

const STEPS = 500;
const SESSION_IDS = ["a", "A", "a/b"];

/** One of the two backends under comparison, with the sessions that are open on it. */
interface Side {
  readonly fixture: Fixture;
  repo: Repo;
  readonly writers: Map<string, Session>;
  readonly readers: Map<string, Session>;
}

/** For each seed, a run of random calls whose every result and refusal must match the memory backend's. */
export function randomCases(seeds: readonly number[]): Cases {
  return Object.fromEntries(
    seeds.map((seed) => [
      `agrees with the memory backend, seed ${seed}`,
      (fixture) => compare(fixture, seed),
    ]),
  ) satisfies Cases;
}

async function compare(fixture: Fixture, seed: number): Promise<void> {
  const memory = memoryStore();
  const [tested, reference] = [
    await connect(fixture),
    await connect(await Fixture.on(() => ({ open: () => memory }))),
  ];
  const random = new RandomCalls(seed);
  for (const step of range(STEPS)) {
    const call = await nextCall(random, reference);
    same(
      await outcome(call, tested),
      await outcome(call, reference),
      `seed ${seed}, step ${step}, ${call.name}`,
    );
  }
  const reopened = await fixture.reconnect();
  for (const { id } of await reference.repo.list()) {
    same(await exported(reopened, id), await exported(reference.repo, id), `seed ${seed}, at the end, ${id}`);
  }
}

async function connect(fixture: Fixture): Promise<Side> {
  return { fixture, repo: await fixture.connect(), writers: new Map(), readers: new Map() };
}

async function outcome(call: Call<Side>, side: Side): Promise<unknown> {
  try {
    return { result: await call.run(side) };
  } catch (error) {
    return { error: error instanceof Error ? error.name : error };
  }
}

async function nextCall(random: RandomCalls, reference: Side): Promise<Call<Side>> {
  const id = random.pick(SESSION_IDS);
  const role = random.below(5) === 0 && reference.readers.has(id) ? "readers" : "writers";
  const session = reference[role].get(id);
  if (!session || random.below(8) === 0) return repoCall(random, id, session !== undefined);

  const entryIds = ids(await session.scanEntries());
  const commits = role === "writers" && random.below(2) === 0;
  const call = commits ? random.commit(entryIds) : random.read(entryIds, session.lastSeq);
  return {
    name: `${role} of ${id}: ${call.name}`,
    async run(side) {
      const target = side[role].get(id);
      if (!target) return undefined;
      const found = await call.run(target);
      return { found, lastSeq: target.lastSeq, index: commits && (await side.repo.scanIndex()) };
    },
  };
}

function repoCall(random: RandomCalls, id: string, isOpen: boolean): Call<Side> {
  const other = random.pick(SESSION_IDS.filter((candidate) => candidate !== id));
  const query = {
    pending: random.pick([undefined, true, false]),
    prefix: random.maybe(other),
    cursor: random.maybe(id),
    limit: random.maybe(random.below(3)),
  };
  const hold = (side: Side, session: Session) => side.writers.set(session.id, session).size;
  const close = async (side: Side) => {
    await side.writers.get(id)?.close();
    side.writers.delete(id);
  };
  const calls: Record<string, Call<Side>["run"]> = {
    open: async (side) => hold(side, await side.repo.open(id)),
    "open or create": async (side) => hold(side, await side.repo.open(id, { create: true })),
    create: async (side) => hold(side, await side.repo.create({ id })),
    async delete(side) {
      // A backend may wait for them. Another case reads a view through a delete.
      for (const reader of side.readers.values()) await reader.close();
      side.readers.clear();
      await side.repo.delete(id);
    },
    ...(isOpen
      ? {
          close,
          export: (side) => exported(side.repo, id),
          [`list ${show(query)}`]: async (side) =>
            (await side.repo.list(query)).map((info) => [info.id, info.pending]),
          async "open read-only"(side) {
            await side.readers.get(id)?.close();
            side.readers.set(id, await side.repo.open(id, { readOnly: true }));
          },
          async reconnect(side) {
            side.repo = await side.fixture.reconnect();
            side.readers.clear();
            for (const open of side.writers.keys()) hold(side, await side.repo.open(open));
          },
        }
      : {
          [`fork ${other} as`]: async (side) => hold(side, await side.repo.fork(other, { id })),
          [`import ${other} as`]: async (side) => side.repo.import(id, await exported(side.repo, other)),
        }),
  };
  const [name, run] = random.pick(Object.entries(calls));
  return { name: `${name} ${id}`, run };
}
