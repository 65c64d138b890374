import { admit, counterKey, NOTHING } from "@keelson/core/internal";
import { findQuotas } from "@keelson/core/read";
import { InvalidInput, memoryRepo } from "@keelson/session";
import { expect, test } from "vitest";

const NOW = 1000;
const USED = { requests: 2, tokens: 30, costUsd: 1 };

/** A counter that has counted `USED` at the time 500. */
const counter = (key, limits, fields) => ({
  quota: { key, per: "minute", ...limits },
  open: [],
  used: [{ ...USED, at: 500 }],
  ...fields,
});

async function storeOf(...counters) {
  const repo = memoryRepo();
  const keys = counters.map(({ quota = { key: "unlabelled", per: "day" } }) => counterKey(quota));
  const set = counters.map((value) => ({ value, expiresAt: 1e9 }));
  await repo.updateShared(keys, () => ({ set }), { now: () => NOW });
  return repo;
}

async function pagesOf(repo, query) {
  const pages = [await findQuotas(repo, query, NOW)];
  while (pages.at(-1).cursor && pages.length < 9)
    pages.push(await findQuotas(repo, { ...query, cursor: pages.at(-1).cursor }, NOW));
  return pages.map(({ quotas }) => quotas.map(({ key, per }) => `${key}:${per}`).join(" "));
}

test.each([
  [{ requests: 8, tokens: 60, costUsd: 10 }, { fullness: 0.5 }],
  [{ requests: 2 }, { fullness: 1, reached: "requests", roomAt: 60_500 }],
  [{ tokens: 10 }, { fullness: 3, reached: "tokens", roomAt: 60_500 }],
  [
    { requests: 8, costUsd: 0 },
    { fullness: 1, reached: "costUsd" },
  ],
  [
    { requests: 8, tokens: Number.MAX_SAFE_INTEGER },
    { fullness: 0.25, tokens: undefined },
  ],
])("a quota of %j stands at %j", async (limits, standing) => {
  const stored = counter("acme", limits);
  expect(await findQuotas(await storeOf(stored), {}, NOW)).toEqual({
    quotas: [{ ...stored.quota, used: { ...USED, waiting: 0 }, emptyAt: 60_500, ...standing }],
  });
});

test("a quota that counts nothing is listed only while a run stands in its line", async () => {
  const quota = { key: "shut", per: "minute", requests: 0, onReach: "wait" };
  const [held] = admit([quota], [undefined], NOW, { ...NOTHING, requests: 1 }).set;
  const repo = await storeOf(
    { ...held.value, quota },
    counter("idle", {}, { used: [] }),
    counter("", {}, { quota: undefined }),
  );
  expect(await findQuotas(repo, {}, NOW)).toEqual({
    quotas: [{ ...quota, used: { ...NOTHING, waiting: 1 }, fullness: 1, reached: "requests" }],
  });
});

test.each([
  [
    1,
    [
      "z:day",
      "a/b:minute",
      "a/b:hour",
      "a/b:month",
      "c:minute",
      "tiny:minute",
      "free:minute",
      "gratis:minute",
    ],
  ],
  [4, ["z:day a/b:minute a/b:hour a/b:month", "c:minute tiny:minute free:minute gratis:minute"]],
])("quotas come fullest first, then by key and by period, %i to a page", async (limit, pages) => {
  const half = (key, per) => counter(key, { per, requests: 4 });
  const repo = await storeOf(
    ...[counter("gratis"), counter("free"), counter("tiny", { requests: 1e12 }), half("c", "minute")],
    ...[
      half("a/b", "month"),
      half("a/b", "minute"),
      half("a/b", "hour"),
      counter("z", { per: "day", requests: 2 }),
    ],
  );
  expect(await pagesOf(repo, { limit })).toEqual(pages);
});

test.each([
  [{ keyPrefix: "user/" }, "user/ada:minute user/bob:minute"],
  [{ prefix: "acme/" }, "team:minute user/ada:minute"],
  [{ prefix: "acme/", keyPrefix: "user/" }, "user/ada:minute"],
])("%j selects by the start of keys, and of the ids of all who used them", async (query, page) => {
  const repo = await storeOf(
    counter("user/ada", {}, { scope: "acme/1" }),
    counter("user/bob", {}, { scope: "ac" }),
    counter("team", {}, { scope: "acme/" }),
    counter("all"),
  );
  expect(await pagesOf(repo, query)).toEqual([page]);
});

test("a key prefix is text", async () => {
  const error = new InvalidInput("keyPrefix is not text. Pass the start of some keys.");
  await expect(findQuotas(memoryRepo(), { keyPrefix: 1 }, NOW)).rejects.toEqual(error);
});
