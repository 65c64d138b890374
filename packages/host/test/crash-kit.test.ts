import { createHost } from "@keelson/host";
import { crashAtEveryCommit } from "@keelson/host/testing";
import { defineTool } from "@keelson/runtime";
import { fakeClock, scriptedModels } from "@keelson/runtime/testing";
import { memoryRepo, messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";

const DAY = 86_400_000;
const ONCE = { maxCrashes: 1 };
const echo = () => ({ models: scriptedModels(({ messages }) => `re: ${messageText(messages.at(-1))}`) });

test("a year on a fake clock plays few of a host's scans, and each timer at its time", async () => {
  const [clock, repo] = [fakeClock(), memoryRepo()];
  const start = clock.now();
  const scanIndex = repo.scanIndex.bind(repo);
  let scans = 0;
  repo.scanIndex = (...args) => (scans++ < 1000 ? scanIndex(...args) : expect.unreachable());
  const days = [];
  const host = createHost({
    repo,
    clock,
    agent: echo,
    onResult: () => days.push((clock.now() - start) / DAY),
  });
  for (const day of [3, 100, 365]) await host.send(`s${day}`, "Hi", { notBefore: start + day * DAY });
  // Whoever watches polls too.
  await host.watch("s3");
  await clock.advance(365 * DAY);
  expect(days).toEqual([3, 100, 365]);
  expect(scans).toBeLessThan(200);
  await host.close();
});

test("a fake clock lets a long run finish before it moves on", async () => {
  const clock = fakeClock();
  const models = scriptedModels((_, index) => (index < 40 ? { toolCalls: [{ name: "look" }] } : "Done"));
  const tools = [
    defineTool({ name: "look", description: "Look", parameters: { type: "object" }, execute() {} }),
  ];
  const host = createHost({ repo: memoryRepo(), clock, agent: () => ({ models, tools }) });
  const [receipt, start] = [unwrap(await host.send("s", "Go")), clock.now()];
  await clock.advance(DAY);
  expect(await receipt.answer()).toMatchObject({ kind: "completed", endedAt: start });
  await host.close();
  await expect(clock.advance("1 day")).rejects.toThrow("Pass a number of milliseconds");
});

test("a fake clock lets a tool replay many waits before it moves on", async () => {
  const clock = fakeClock();
  const days = [];
  const start = clock.now();
  const chase = defineTool({
    name: "chase",
    description: "Remind each day",
    parameters: { type: "object" },
    replay: "safe",
    timeoutMs: 1000,
    async execute(_args, call) {
      for (let day = 1; day <= 40; day++) {
        await call.sleep("day", DAY);
        await call.step(`remind/${day}`, () => days.push((clock.now() - start) / DAY));
      }
    },
  });
  const models = scriptedModels([{ toolCalls: [{ name: "chase" }] }, "Done"]);
  const host = createHost({ repo: memoryRepo(), clock, agent: () => ({ models, tools: [chase] }) });
  await host.send("s", "Go");
  await clock.advance(40 * DAY);
  expect(days).toEqual(Array.from({ length: 40 }, (_, index) => index + 1));
  await host.close();
});

test("a trial's host outlives a crash anywhere, which costs the scenario no time", async () => {
  const report = await crashAtEveryCommit(async ({ createHost, clock }) => {
    const heard = new Map();
    const models = scriptedModels(["One", "Two"]);
    const onResult = ({ runId, finalMessage }) => heard.set(runId, messageText(finalMessage));
    const host = createHost({ agent: () => ({ models }), onResult });
    // With no id of its own, and with a script that goes by position.
    expect((await unwrap(await host.send("s", "Now")).answer()).kind).toBe("completed");
    unwrap(await host.send("s", "Later", { notBefore: clock.now() + 3 * DAY }));
    await clock.advance(2 * DAY);
    expect([...heard.values()]).toEqual(["One"]);
    await clock.advance(DAY);
    expect([...heard.values()]).toEqual(["One", "Two"]);
    await host.close();
  }, ONCE);
  expect(report.states).toContain("assistant.effect_pending");
});

test("a trial's host outlives a second crash, and a call reaches the session that it has left suspected", async () => {
  const tools = [
    defineTool({ name: "ask", description: "Ask", parameters: { type: "object" }, external: true }),
  ];
  let suspected = 0;
  await crashAtEveryCommit(async ({ createHost, clock, crashes }) => {
    const models = scriptedModels(() => ({ toolCalls: [{ name: "ask" }] }));
    const host = createHost({ agent: () => ({ models, tools }) });
    await host.send("s", "Go");
    await clock.advance(DAY);
    const [earlier, calledAt] = [crashes.length, clock.now()];
    unwrap(await host.signal("s", "paid"));
    if (crashes.length === earlier && clock.now() > calledAt) suspected++;
  });
  expect(suspected).toBeGreaterThan(0);
});

test("a handler that is not safe to repeat fails the trial", async () => {
  const counting = async ({ createHost, clock }) => {
    let mails = 0;
    await createHost({ agent: echo, onResult: () => mails++ }).send("s", "Hi");
    await clock.advance(0);
    expect(mails).toBe(1);
  };
  await expect(crashAtEveryCommit(counting, ONCE)).rejects.toThrow(
    /a crash before commit .*expected 2 to be 1/,
  );
});

test("a schedule fires each slot once through a crash anywhere", async () => {
  await crashAtEveryCommit(async ({ createHost, clock }) => {
    const runs = new Set();
    const host = createHost({ agent: echo, onResult: ({ runId }) => runs.add(runId) });
    unwrap(await host.schedule("s", "daily", { cron: "0 9 * * *", message: "Report" }));
    await clock.advance(2 * DAY);
    expect(runs.size).toBe(2);
  }, ONCE);
});
