import { expect, test } from "vitest";
import { findQuotaViolations } from "./verify-quotas.mjs";

const PLAN = {
  requestsPerMinute: 10,
  workers: 1,
  concurrency: 1,
  killsAt: [1],
  tenants: {
    capped: { sessions: 2, requestsEach: 9, per: "month", cents: 5 },
    roomy: { sessions: 1, requestsEach: 6, per: "day", cents: 100 },
  },
};

const soundRun = () => ({
  sentAt: 0,
  kills: [{ at: 0 }],
  requests: [
    ...[0, 1, 2, 3, 4].map((at) => ({ at, tenant: "capped" })),
    ...[5, 6, 7, 8, 9, 60_000].map((at) => ({ at, tenant: "roomy" })),
  ],
  runs: [
    { sessionId: "capped/0", status: "failed", error: { code: "quota_reached" } },
    { sessionId: "capped/1", status: "completed" },
    { sessionId: "roomy/0", status: "completed" },
  ],
});

const change = (items, changes) => items.map((item) => Object.assign(item, changes));

test.each([
  ["nothing in a sound run", () => {}, undefined],
  ["a request a millisecond early", ({ requests }) => requests[10].at--, /saw 11 requests/],
  ["a budget passed", ({ requests }) => change(requests.slice(5, 8), { tenant: "capped" }), /billed 8/],
  ["a quota left unused", ({ requests }) => change(requests.slice(8), { at: 60_004 }), /only 8 of 10/],
  ["a tenant held up", ({ requests }) => change([requests[10]], { at: 120_000 }), /roomy waited 60 s/],
  ["a run that never ends", ({ runs }) => change([runs[2]], { status: "waiting" }), /roomy are waiting/],
  ["a budget refused early", ({ runs }) => change([runs[2]], { ...runs[0], sessionId: "roomy/0" }), /quota/],
  ["a lost run", ({ runs }) => runs.pop(), /0 runs for 1/],
  ["a kill that did not happen", ({ kills }) => kills.pop(), /0 of 1 kills/],
])("the check of quotas finds %s", (_, spoil, expected) => {
  const run = soundRun();
  spoil(run);
  expect([...findQuotaViolations(PLAN, run)]).toEqual(expected ? [expect.stringMatching(expected)] : []);
});
