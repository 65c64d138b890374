import { completeUsage, memoryRepo, write } from "@keelson/session";
import { expect, test } from "vitest";

const HOUR = 3_600_000;
const START = Date.UTC(2030, 0, 30, 22);

/** Each charge is a session, the hours since `START`, a model, tokens and dollars. */
async function repoWith(charges) {
  const repo = memoryRepo();
  for (const [index, [id, hours, modelId, input, total]] of charges.entries()) {
    const session = await repo.open(id, { create: true });
    const row = { id: `u${index}`, timestamp: START + hours * HOUR, lane: "main", source: "application" };
    const usage = completeUsage({ input, cost: { total } });
    await session.commit([write.usage({ ...row, model: { provider: "p", modelId }, usage })]);
    await session.close();
  }
  return repo;
}

const CHARGES = [
  ["a", 0, "big", 10, 4],
  ["b", 0.5, "big", 20, 8],
  ["a", 1.99, "small", 40, 1],
  ["a", 2, "big", 80, 16],
  ["c", 2.5, "local", 160, 0],
  ["b", 3, "tiny", 5, 0],
  ["c", 26, "small", 320, 2],
];

test("a series splits each group by UTC's days or hours, and what is beyond the top is summed, not lost", async () => {
  const repo = await repoWith(CHARGES);
  const usage = (input, total) => completeUsage({ input, cost: { total } });
  expect(await repo.spend({ groupBy: "model", per: "day", top: 1 })).toEqual({
    total: usage(635, 31),
    unpricedTokens: 165,
    groups: [
      {
        key: "p/big",
        usage: usage(110, 28),
        series: [
          { key: "2030-01-30", totalTokens: 30, costUsd: 12 },
          { key: "2030-01-31", totalTokens: 80, costUsd: 16 },
        ],
      },
    ],
    others: {
      count: 3,
      usage: usage(525, 3),
      unpricedTokens: 165,
      series: [
        { key: "2030-01-30", totalTokens: 40, costUsd: 1 },
        { key: "2030-01-31", totalTokens: 165, costUsd: 0, unpricedTokens: 165 },
        { key: "2030-02-01", totalTokens: 320, costUsd: 2 },
      ],
    },
  });

  const { groups, others } = await repo.spend({ groupBy: "session", per: "hour", since: START + 1 });
  expect(others).toBeUndefined();
  expect(groups.map(({ key, series }) => [key, ...series.map((point) => point.key)])).toEqual([
    ["a", "2030-01-30T23:00Z", "2030-01-31T00:00Z"],
    ["b", "2030-01-30T22:00Z", "2030-01-31T01:00Z"],
    ["c", "2030-01-31T00:00Z", "2030-02-01T00:00Z"],
  ]);
  expect((await repo.spend({ groupBy: "hour", until: START + 2 * HOUR })).groups).toEqual([
    { key: "2030-01-30T22:00Z", usage: usage(30, 12) },
    { key: "2030-01-30T23:00Z", usage: usage(40, 1) },
  ]);
  // Those that have no price are ranked by their tokens.
  const models = await repo.spend({ groupBy: "model", top: 3 });
  expect([models.groups.at(-1), models.others]).toEqual([
    { key: "p/local", usage: usage(160, 0), unpricedTokens: 160 },
    { count: 1, usage: usage(5, 0), unpricedTokens: 5 },
  ]);
});

test("series are bounded in their number and their length", async () => {
  const repo = await repoWith(Array.from({ length: 1001 }, (_, hour) => ["s", hour, `m${hour}`, 1, 1]));
  const query = { groupBy: "model", per: "hour" };
  await expect(repo.spend(query)).rejects.toThrow("More than 1000 hours have spend");
  const { groups, others } = await repo.spend({ ...query, since: START + HOUR });
  expect([groups.length, others.count, others.series.length]).toEqual([10, 990, 990]);
});

test.each([
  [{ groupBy: "model", per: "week" }, "per is week"],
  [{ per: "day" }, "per needs groups"],
  [{ groupBy: "day", top: 3 }, "top needs groups"],
  [{ groupBy: "actor", top: 0 }, "from 1 to 100"],
  [{ groupBy: "actor", top: 101 }, "from 1 to 100"],
])("spend refuses %j", async (query, message) => {
  await expect(memoryRepo().spend(query)).rejects.toThrow(message);
});
