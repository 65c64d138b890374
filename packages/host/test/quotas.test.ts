import { createHost } from "@keelson/host";
import { quotaUsage } from "@keelson/runtime";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { Repo } from "@keelson/session";
import { describe, expect, onTestFinished, test } from "vitest";
import { HOUR, MINUTE, rate, START } from "../../runtime/test/quotas/support.ts";
import { BACKENDS, STORES, until } from "../../runtime/test/support.ts";
import { hosting, send } from "./support.ts";

async function site(backend) {
  const repo = new Repo(await STORES[backend]()());
  const clock = fakeClock(START);
  const [hosts, results, errors] = [[], [], []];
  /** The minute of each request. */
  const minutes = [];
  const models = scriptedModels(() => {
    minutes.push(Math.floor((clock.now() - START) / MINUTE));
    return "Done";
  });
  onTestFinished(async () => {
    for (const host of hosts) await host.close();
    await repo.close();
    expect(errors).toEqual([]);
  });
  function start(quotasOf) {
    const onResult = ({ kind }, sessionId) => results.push(`${sessionId} ${kind}`);
    const agent = (sessionId) => ({ models, quotas: quotasOf(sessionId) });
    hosts.push(
      createHost({ repo, clock, agent, onResult, onError: (error) => errors.push(error), concurrency: 2 }),
    );
    return hosts.at(-1);
  }
  /** Waits until so many runs have ended, and so many are stored as waiting. */
  const settled = (ended, waiting) =>
    until(async () => {
      await clock.advance(0);
      const { runs } = await repo.runs({ status: "waiting" });
      expect([results.length, runs.length]).toEqual([ended, waiting]);
    });
  return { repo, clock, results, minutes, start, settled };
}

describe.each(BACKENDS)("on %s", (backend) => {
  test("a host wakes a backlog in turn, across a restart, and it holds no place from another tenant", async () => {
    const { repo, clock, results, minutes, start, settled } = await site(backend);
    const quotasOf = (sessionId) => [rate(3), rate(2, sessionId.split("/")[0])];
    const first = start(quotasOf);
    for (let n = 0; n < 6; n++) await send(first, `acme/${n}`, "Hi");
    await settled(2, 4);
    await send(first, "other/1", "Hi");
    await settled(3, 4);
    expect(results.at(-1)).toBe("other/1 completed");

    await first.close();
    start(quotasOf);
    for (const [ended, waiting] of [
      [5, 2],
      [7, 0],
    ]) {
      await clock.advance(MINUTE);
      await settled(ended, waiting);
    }
    expect(minutes).toEqual([0, 0, 0, 1, 1, 2, 2]);
    expect(await quotaUsage(repo, rate(2, "acme"), { clock })).toMatchObject({ requests: 2, waiting: 0 });
  });

  test("a run that waits for the end of a day finds a limit that a deploy has raised, within an hour", async () => {
    const { clock, start, settled } = await site(backend);
    const daily = (requests) => () => [{ key: "acme", per: "day", requests, onReach: "wait" }];
    const first = start(daily(0));
    await send(first, "a", "Hi");
    await settled(0, 1);
    await first.close();
    start(daily(1));
    await clock.advance(HOUR);
    await settled(1, 0);
  });
});

test("a run that a quota holds sleeps until its turn, though another lane of its session stays due", async () => {
  const site = await hosting();
  let prepared = 0;
  const onOpen = ({ hooks }) => {
    hooks.on("before_drive", ({ lane }) => {
      if (lane === "stuck") throw new Error("Not now");
    });
    hooks.on("transform_context", () => {
      if (++prepared > 20) throw new Error("It asks again and again");
    });
  };
  const host = site.start({ repo: new Repo(site.store), onOpen, options: { quotas: [rate(1)] } });
  await (await send(host, "s", "Hi")).answer();
  await send(host, "s", "Hi", { lane: "stuck" });
  await site.timerIn(1000);
  await send(host, "s", "Again");
  await site.clock.advance(2 * MINUTE);
  expect(site.results.map(({ kind }) => kind)).toEqual(["completed", "completed"]);
});
