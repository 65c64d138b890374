// Backlogs too large for real sessions, played against the pure decisions. The provider keeps its own log.
import { admit, counterKey, leaveLines, NOTHING, periodEnd, recount } from "@keelson/core/internal";
import { expect, test } from "vitest";

const MINUTE = 60_000;
const ESTIMATE = { requests: 1, tokens: 1500, costUsd: 0 };
const PROVIDER = { key: "provider", per: "minute", requests: 120, onReach: "wait" };
const tenant = (key, requests) => ({ key, per: "minute", requests, onReach: "wait" });

class Play {
  now = 0;
  /** When each request reached the provider. */
  arrivals = [];
  /** When a run woke to no avail. */
  vainWakes = [];
  values = new Map();
  largestValue = 0;
  mostLines = 0;
  #events = [];
  #seed = 7;

  random() {
    this.#seed = (this.#seed * 48_271) % 2_147_483_647;
    return this.#seed / 2_147_483_647;
  }

  at(time, action) {
    let [low, high] = [0, this.#events.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#events[middle].time > time) low = middle + 1;
      else high = middle;
    }
    this.#events.splice(low, 0, { time, action });
  }

  /** A run of one request. Its process may die after the grant, and `fate` may take it out of the line. */
  run(time, quotas, { tokens = 100, dies = false } = {}) {
    const run = { quotas, cameAt: time };
    const ask = () => {
      if (run.isGone) return;
      const answer = this.#update(quotas, (counters) =>
        admit(quotas, counters, this.now, ESTIMATE, run.places),
      );
      if (answer.kind === "held") {
        if (run.places) this.vainWakes.push(this.now);
        run.places = answer.places;
        if (answer.asksAt <= this.now) expect.unreachable("A run would ask again without a pause");
        return this.at(answer.asksAt + Math.floor(this.random() * 500), ask);
      }
      if (answer.kind === "refused") return;
      run.sentAt = this.now;
      const arrivesAt = this.now + Math.floor(this.random() * 2000);
      this.arrivals.push(arrivesAt);
      const spent = [{ ...NOTHING, requests: 1, tokens, at: arrivesAt }];
      const settle = (counters) => ({ set: recount(quotas, counters, this.now, answer.estimate, spent) });
      if (!dies) this.at(arrivesAt + 3000, () => this.#update(quotas, settle));
    };
    this.at(time, ask);
    return run;
  }

  abort(run) {
    run.isGone = true;
    this.#update(run.places, (counters) => ({ set: leaveLines(run.places, counters, this.now) }));
  }

  toEnd() {
    for (let event = this.#events.pop(); event; event = this.#events.pop()) {
      this.now = event.time;
      event.action();
    }
  }

  #update(quotas, change) {
    const keys = quotas.map(counterKey);
    const read = (key) =>
      this.values.get(key)?.expiresAt > this.now ? this.values.get(key).value : undefined;
    const { result, set } = change(keys.map(read));
    for (const [index, stored] of set.entries()) {
      if (!stored) continue;
      this.values.set(keys[index], stored);
      this.largestValue = Math.max(this.largestValue, stored.value.open.length + stored.value.used.length);
      this.mostLines = Math.max(this.mostLines, stored.value.lines?.length ?? 0);
    }
    return result;
  }
}

const many = (count, make) => Array.from({ length: count }, (_, n) => make(n));
const longestWait = (runs) => Math.max(...runs.map(({ cameAt, sentAt }) => sentAt - cameAt));

function mostInAMinute(times) {
  const sorted = times.toSorted((a, b) => a - b);
  let [first, most] = [0, 0];
  for (const [index, time] of sorted.entries()) {
    while (sorted[first] <= time - MINUTE) first++;
    most = Math.max(most, index - first + 1);
  }
  return most;
}

test("10,000 runs go in their order, within the limit, and wake a few times each", () => {
  const play = new Play();
  const runs = many(10_000, (n) => play.run(n, [PROVIDER], { dies: n % 100 === 0 }));
  play.toEnd();
  expect(mostInAMinute(play.arrivals)).toBe(120);
  expect(play.now).toBeLessThan((10_000 / 120) * MINUTE * 1.1);
  const order = runs.toSorted((a, b) => a.sentAt - b.sentAt);
  expect(Math.max(...order.map(({ cameAt }, index) => Math.abs(index - cameAt)))).toBeLessThanOrEqual(120);
  expect(play.vainWakes.length).toBeLessThan(4 * 10_000);
  expect(mostInAMinute(play.vainWakes)).toBeLessThan(6 * 120);
});

test("a stream of newcomers that would fill the quota starves nobody", () => {
  const play = new Play();
  const runs = many(2000, (n) => play.run(n * 250, [PROVIDER]));
  play.toEnd();
  expect(mostInAMinute(play.arrivals)).toBe(120);
  for (const [n, { sentAt }] of runs.entries()) expect(sentAt).toBeLessThan((n / 120 + 1) * MINUTE * 1.1);
});

test("a tenant's backlog stays in its own line, even if it comes while the provider's quota is full", () => {
  const play = new Play();
  many(120, (n) => play.run(n, [PROVIDER]));
  const backlog = many(500, (n) => play.run(1000 + n, [PROVIDER, tenant("acme", 10)]));
  const others = many(100, (n) => play.run(2000 + n * 20_000, [PROVIDER, tenant(`t${n}`, 10)]));
  play.toEnd();
  expect(longestWait(others.slice(0, 4))).toBeLessThan(1.1 * MINUTE);
  expect(longestWait(others.slice(4))).toBe(0);
  expect(mostInAMinute(backlog.map(({ sentAt }) => sentAt))).toBe(10);
  expect(longestWait(backlog)).toBeLessThan(51 * MINUTE * 1.1);
});

test.each([
  ["a provider's hour", { ...PROVIDER, per: "hour", requests: 100 }, tenant("acme", 5), 62],
  ["a provider's tokens", { ...PROVIDER, requests: undefined, tokens: 12_000 }, tenant("acme", 10), 1.2],
  ["a quota as large as its own", PROVIDER, tenant("acme", 120), 2.2],
])("nor does it fill the line of %s", (_, shared, own, minutes) => {
  const play = new Play();
  many(100, (n) => play.run(n, [shared]));
  many(400, (n) => play.run(1000 + n, [shared, own]));
  const other = play.run(3000, [shared, { ...own, key: "other" }]);
  play.toEnd();
  expect(longestWait([other])).toBeLessThan(minutes * MINUTE);
});

test("a tenant that has used up its hour at one provider holds nothing of another, though it was alone there", () => {
  const play = new Play();
  const acme = { ...tenant("acme", 300), per: "hour" };
  const small = tenant("small provider", 2);
  many(300, (n) => play.run(n, [acme, tenant("large provider", 1000)]));
  const backlog = many(20, (n) => play.run(1000 + n, [acme, small]));
  const others = many(5, (n) => play.run((n + 1) * 5 * MINUTE, [small]));
  play.toEnd();
  expect(longestWait(others)).toBe(0);
  expect(longestWait(backlog)).toBeLessThan(75 * MINUTE);
});

test("tenants that are all at their limits share a full provider evenly", () => {
  const play = new Play();
  const byTenant = many(4, (t) => many(600, (n) => play.run(t * 1000 + n, [tenant(`t${t}`, 50), PROVIDER])));
  play.toEnd();
  expect(mostInAMinute(play.arrivals)).toBe(120);
  for (const runs of byTenant) {
    expect(runs[60].sentAt).toBeLessThan(4 * MINUTE);
    expect(longestWait(runs)).toBeLessThan(20 * MINUTE * 1.25);
  }
});

const budget = (key, requests = 1e6) => ({ key, per: "month", requests, onReach: "fail" });
const vanish = (_, run) => Object.assign(run, { isGone: true });

test.each([
  ["runs out of budget", budget("acme", 130), () => {}],
  ["is aborted", budget("acme"), (play, run) => run.places && play.abort(run)],
  ["is deleted", budget("acme"), vanish],
])("a tenant's backlog at the provider that %s costs the others no time", (_, own, end) => {
  const play = new Play();
  play.run(0, [PROVIDER, budget("first")]);
  const backlog = many(2000, (n) => play.run(1 + n, [PROVIDER, own]));
  const single = play.run(6000, [PROVIDER, budget("single")]);
  const busy = many(600, (n) => play.run(7000 + n, [PROVIDER, budget("busy")]));
  play.at(10_000, () => backlog.map((run) => end(play, run)));
  play.toEnd();
  expect(mostInAMinute(play.arrivals)).toBe(120);
  expect(longestWait([single])).toBeLessThan(1.1 * MINUTE);
  // Alone at a full provider, 600 runs take over five minutes.
  expect(longestWait(busy)).toBeLessThan(7 * MINUTE);
});

test.each([
  ["a budget", (key) => [PROVIDER, budget(key)]],
  ["a larger rate", (key) => [PROVIDER, tenant(key, 5000)]],
  ["a quota for each user", (key, n) => [PROVIDER, budget(key), budget(`${key}/${n % 3}`)]],
])("tenants with %s take turns at a full provider", (_, quotasOf) => {
  const play = new Play();
  play.run(0, quotasOf("first", 0));
  const backlog = many(1200, (n) => play.run(1 + n, quotasOf("acme", n)));
  const others = many(16, (n) => play.run(5000 + n * 30_000, quotasOf(`t${n}`, n)));
  play.toEnd();
  expect(mostInAMinute(play.arrivals)).toBe(120);
  expect(longestWait(others)).toBeLessThan(1.2 * MINUTE);
  expect(longestWait(backlog)).toBeLessThan((1216 / 120) * MINUTE * 1.1);
});

test("400 tenants that all wait keep the value small, the provider busy and the wakes few", () => {
  const play = new Play();
  const runs = many(1200, (n) => play.run(n, [PROVIDER, budget(`t${n % 400}`)]));
  play.toEnd();
  expect(play.mostLines).toBeLessThanOrEqual(48);
  expect(mostInAMinute(play.arrivals)).toBe(120);
  expect(longestWait(runs)).toBeLessThan(10 * MINUTE * 1.15);
  expect(play.vainWakes.length).toBeLessThan(6 * 1200);
});

test.each([
  ["aborted", (play, run) => run.places && play.abort(run)],
  ["deleted", vanish],
])("a run soon finds that those ahead in its own line were %s", (_, end) => {
  const play = new Play();
  const backlog = many(500, (n) => play.run(n, [tenant("acme", 10)]));
  const last = play.run(2000, [tenant("acme", 10)]);
  play.at(10_000, () => backlog.map((run) => end(play, run)));
  play.toEnd();
  expect(longestWait([last])).toBeLessThan(9 * MINUTE);
});

test.each([
  ["aborted", (play, run) => play.abort(run), 1.1],
  ["deleted", vanish, 5],
])("a backlog that is %s does not hold up the next run for long", (_, end, minutes) => {
  const play = new Play();
  const runs = many(3000, (n) => play.run(n, [PROVIDER]));
  play.at(10_000, () => runs.slice(120).map((run) => end(play, run)));
  const next = play.run(70_000, [PROVIDER]);
  play.toEnd();
  expect(longestWait([next])).toBeLessThan(minutes * MINUTE);
});

test("the gaps that deleted runs leave all along a line are closed", () => {
  const play = new Play();
  const runs = many(2400, (n) => play.run(n, [PROVIDER]));
  play.at(10_000, () => runs.map((run, n) => Object.assign(run, { isGone: n % 4 === 0 })));
  play.toEnd();
  expect(longestWait(runs.filter(({ isGone }) => !isGone))).toBeLessThan(20 * MINUTE * 1.1);
});

test("a backlog on tokens goes at the rate of the quota, and is not woken as a herd", () => {
  const play = new Play();
  const quotas = [{ key: "provider", per: "minute", tokens: 10_000, onReach: "wait" }];
  const runs = many(2000, (n) => play.run(n * 100, quotas, { tokens: 50 + (n % 101) }));
  play.toEnd();
  expect(longestWait(runs)).toBeLessThan(20 * MINUTE * 1.2);
  expect(mostInAMinute(play.arrivals)).toBeLessThan(200);
  expect(play.vainWakes.length).toBeLessThan(4 * 2000);
});

test.each(["minute", "hour", "month"])("the value of a quota per %s stays small at any rate", (per) => {
  const play = new Play();
  const quotas = [{ key: "k", per, requests: 1e9, onReach: "wait" }];
  many(1500, (n) => play.run(n < 750 ? n * 150 : n * 5000, quotas, { dies: n % 2 === 0 }));
  play.toEnd();
  expect(play.largestValue).toBeLessThanOrEqual(92);
});

test("a month ends with the calendar's, from its first moment to its last", () => {
  for (let month = 0; month < 12 * 9; month++) {
    const [start, end] = [Date.UTC(2024, month), Date.UTC(2024, month + 1)];
    expect([periodEnd("month", start), periodEnd("month", end - 1)]).toEqual([end, end]);
  }
});
