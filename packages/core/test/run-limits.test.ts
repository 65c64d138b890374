import {
  deadlineOf,
  isFree,
  isOverdue,
  reachedSpend,
  reachedTurns,
  unenforceableCap,
  unenforceableQuota,
} from "@keelson/core/internal";
import { expect, test } from "vitest";
import { MODEL } from "./context/support.ts";

const UNKNOWN =
  "cannot work with acme/one, whose price is not known. Give the model a `cost`, with `known: true` in it if it is free, or";

test.each([
  [undefined, "unknown"],
  [{ input: 1 }, "unknown"],
  [{ input: -1, output: 2 }, "unknown"],
  [{ input: 2, output: -1 }, "unknown"],
  [{ input: 0, output: 0, known: false }, "unknown"],
  [{ input: 0, output: 0 }, "free"],
  [{ input: 0, output: 1 }, "stated"],
  [{ input: 1, output: 0 }, "stated"],
  [{ input: 1, output: 1, known: false }, "stated"],
])("a price of %j is %s", (cost, price) => {
  const model = { ...MODEL, cost };
  const quotas = [
    { key: "calls", requests: 1 },
    { key: "budget", costUsd: 1 },
  ];
  expect([
    isFree(model),
    unenforceableCap({ maxCostUsd: 1 }, model),
    unenforceableQuota(quotas, model),
  ]).toEqual(
    price === "unknown"
      ? [
          false,
          `limits.maxCostUsd ${UNKNOWN} use limits.maxTokens.`,
          `The costUsd of the quota "budget" ${UNKNOWN} limit tokens.`,
        ]
      : [price === "free", undefined, undefined],
  );
});

test("a model needs no price where its cost is not limited", () => {
  expect(unenforceableCap({}, MODEL)).toBeUndefined();
  expect(unenforceableCap({ maxCostUsd: Number.MAX_SAFE_INTEGER }, MODEL)).toBeUndefined();
  expect(
    unenforceableQuota(
      [
        { key: "a", tokens: 1 },
        { key: "b", costUsd: 1, provider: "other" },
      ],
      MODEL,
    ),
  ).toBeUndefined();
});

test.each([
  [{}, 5, 500, undefined],
  [{ maxCostUsd: 1, maxTokens: 100 }, 0.999, 99, undefined],
  [{ maxCostUsd: 1 }, 0.9999999999999999, 0, "$1 (limits.maxCostUsd)"],
  [{ maxCostUsd: 0 }, 0, 0, "$0 (limits.maxCostUsd)"],
  [{ maxTokens: 100 }, 0, 100, "100 tokens (limits.maxTokens)"],
])("under %j, $%d and %i tokens have reached %s", (limits, total, totalTokens, reached) => {
  const usage = { cost: { total }, totalTokens };
  expect(
    reachedSpend([
      { limits: {}, usage },
      { limits, usage },
    ]),
  ).toBe(reached);
});

test("the last turn that is allowed reaches the limit", () => {
  expect([2, 3].map((turns) => reachedTurns({ maxTurns: 3 }, turns))).toEqual([
    undefined,
    "3 turns (limits.maxTurns)",
  ]);
});

test.each([
  [500, "running", 1500],
  [500, "cancel_requested", undefined],
  [undefined, "running", undefined],
])("a run from 1,000 with a timeout of %s that is %s is overdue from %s", (timeoutMs, status, deadline) => {
  const operation = { meta: { startedAt: 1000, timeoutMs }, state: { control: { status } } };
  expect([deadlineOf(operation), isOverdue(operation, 1499), isOverdue(operation, 1500)]).toEqual([
    deadline,
    false,
    deadline !== undefined,
  ]);
});
