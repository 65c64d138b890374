import { subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { answerText, BACKENDS, gate, lastText, obedient, tool, until } from "../../runtime/test/support.ts";
import { approvalOf, hosting, send } from "./support.ts";

const HOUR_MS = 3_600_000;
const busy = (delayMs) => ({ error: { message: "busy", retryable: true, retryAfter: { delayMs } } });
const helper = (name, ...tools) => subagent({ name, description: name, systemPrompt: name, tools });
/** No scan and no idle time: only the session's own timer can wake it, and it is closed meanwhile. */
const EVICTING = { idleMs: 0, scanMs: 1e12 };

async function wakesAfter(site, waitMs) {
  await site.timerIn(waitMs);
  await site.allClosed();
  const opens = site.opened.length;
  await site.clock.advance(waitMs - 1);
  expect(site.opened).toHaveLength(opens);
  await site.clock.advance(1);
  await until(() => expect(site.opened).toHaveLength(opens + 1));
}

describe.each(BACKENDS)("a closed session on %s is woken", (backend) => {
  test("for a retry, also by the next host", async () => {
    const site = await hosting(backend);
    const first = site.start({ script: [busy(30_000)], ...EVICTING });
    await send(first, "s", "hi", { id: "m" });
    await site.timerIn(30_000);
    await first.close();
    await site.clock.advance(10_000);
    const second = site.start(EVICTING);
    await wakesAfter(site, 20_000);
    await until(() => expect(site.results).toMatchObject([{ kind: "completed" }]));
    expect(second.models.requests).toHaveLength(1);
  });

  test("for each poll of a deferred response, and no sooner for a message", async () => {
    const site = await hosting(backend);
    const models = scriptedModels([{ deferred: "d" }, "second"], { polls: [{ deferred: "d" }, "first"] });
    const host = site.start({ models, ...EVICTING });
    await send(host, "s", "hi");
    await wakesAfter(site, 30_000);
    await site.timerIn(30_000);
    await site.clock.advance(10_000);
    const receipt = await send(host, "s", "more");
    await wakesAfter(site, 20_000);
    expect([await answerText(receipt), models.polled.length]).toEqual(["second", 2]);
  });

  test("when an approval expires", async () => {
    const site = await hosting(backend);
    const pay = tool("pay", () => "paid", { approval: true, approvalTimeoutMs: 72 * HOUR_MS });
    const host = site.start({ options: { tools: [pay] }, ...EVICTING });
    const receipt = await send(host, "s", "call pay");
    const { invocationId } = await approvalOf(host, "s");
    await wakesAfter(site, 72 * HOUR_MS);
    expect(await answerText(receipt)).not.toMatch(/paid/);
    expect((await host.approve("s", invocationId)).error.approval.decision).toBe("expired");
  });

  test("for the earliest of its subagents' waits, whichever comes first in the batch", async () => {
    const site = await hosting(backend);
    const gated = tool("b_tool", () => "ran", { approval: true, approvalTimeoutMs: HOUR_MS });
    let refused = false;
    const script = (request) => {
      if (lastText(request) !== "call a_tool") return obedient(request);
      if (refused) return "a is done";
      refused = true;
      return busy(2 * HOUR_MS);
    };
    const host = site.start({ script, options: { tools: [helper("a"), helper("b", gated)] }, ...EVICTING });
    const receipt = await send(host, "s", "call a b");
    await wakesAfter(site, HOUR_MS);
    await wakesAfter(site, HOUR_MS);
    expect((await receipt.answer()).kind).toBe("completed");
    await until(() => expect(site.results).toMatchObject([{ lane: "main" }]));
  });

  test("by a decision on a subagent's call", async () => {
    const site = await hosting(backend);
    const tools = [
      helper(
        "a",
        tool("a_tool", () => "ran", { approval: true }),
      ),
    ];
    const asked = gate();
    const onOpen = (harness) => harness.events.on("approval_requested", asked.resolve);
    const host = site.start({ options: { tools }, onOpen, ...EVICTING });
    const receipt = await send(host, "s", "call a");
    const { invocationId } = await asked;
    await site.allClosed();
    unwrap(await host.approve("s", invocationId));
    expect(await answerText(receipt)).toBe("re: re: ran");
  });
});

test("a lane's retry comes on time while another lane of its session works", async () => {
  const site = await hosting();
  const script = [{ toolCalls: [{ name: "hang" }] }, busy(7000), "done"];
  const host = site.start({ script, options: { tools: [tool("hang", () => gate())] } });
  await send(host, "s", "work");
  await until(() => expect(host.models.requests).toHaveLength(1));
  const receipt = await send(host, "s", "hi", { lane: "side" });
  await site.timerIn(7000);
  await site.clock.advance(7000);
  expect(await answerText(receipt)).toBe("done");
});

test("a before_drive that throws is reported, and tried again", async () => {
  const site = await hosting();
  const opens = site.clock.now() + 3000;
  const onOpen = (harness) =>
    harness.hooks.on("before_drive", () => {
      if (site.clock.now() < opens) throw new Error("not yet");
    });
  const host = site.start({ onOpen, ...EVICTING });
  const receipt = await send(host, "s", "hi");
  await wakesAfter(site, 1000);
  await wakesAfter(site, 2000);
  expect([await answerText(receipt), site.errors.length]).toEqual(["re: hi", 2]);
});

test.each([10_000, 0])(
  "a run that host.use resumes into a long retry is woken, with idleMs %i",
  async (idleMs) => {
    const site = await hosting();
    const pay = tool("pay", () => "paid", { approval: true });
    const script = [{ toolCalls: [{ name: "pay" }] }, busy(120_000), "done"];
    const host = site.start({ script, options: { tools: [pay] }, idleMs, scanMs: 1e12 });
    const receipt = await send(host, "s", "hi");
    const { invocationId } = await approvalOf(host, "s");
    const resumed = await host.use("s", async (harness) => {
      await harness.approve(invocationId);
      return harness.resume();
    });
    expect(unwrap(resumed).reason).toBe("retry");
    await site.clock.advance(119_999);
    expect(host.models.requests).toHaveLength(2);
    await site.clock.advance(1);
    expect(await answerText(receipt)).toBe("done");
  },
);

test("a run that host.use resumes, and that then meets a 429, is woken", async () => {
  const site = await hosting();
  const script = [{ toolCalls: [{ name: "wait" }] }, busy(120_000), "done"];
  const host = site.start({
    script,
    options: { tools: [tool("wait", () => "ready", { approval: true })] },
    scanMs: 1e12,
  });
  const receipt = await send(host, "s", "hi");
  await site.allClosed();
  const resumed = await host.use("s", async (harness) => {
    await site.clock.advance(1);
    // The host is done with the run before it is resumed behind its back.
    await until(async () => expect((await harness.inspectExecution()).operation.status).not.toBe("running"));
    await site.clock.advance(1);
    const [{ invocationId }] = (await harness.watch()).snapshot.operation.approvals;
    const [, outcome] = await Promise.all([harness.approve(invocationId), harness.resume()]);
    return outcome;
  });
  expect(unwrap(resumed).reason).toBe("retry");
  await site.timerIn(120_000);
  await site.clock.advance(120_000);
  expect(await answerText(receipt)).toBe("done");
});

test("a poll that host.use makes, and that meets a 429, is woken at its new time", async () => {
  const site = await hosting();
  const models = scriptedModels([{ deferred: "d" }, "done"], { polls: [busy(120_000), "done"] });
  const host = site.start({ models, scanMs: 1e12 });
  const receipt = await send(host, "s", "hi");
  await site.timerIn(30_000);
  expect(unwrap(await host.use("s", (harness) => harness.resume())).kind).toBe("suspended");
  await site.clock.advance(120_000);
  expect(await answerText(receipt)).toBe("done");
});

test("a run that is still due after each drive backs off, until a new opening can move it", async () => {
  const site = await hosting();
  const start = site.clock.now();
  const drives = [];
  const onOpen = (harness) =>
    harness.events.on("run_resume", () => void drives.push(site.clock.now() - start));
  const host = site.start({ onOpen });
  await host.use("s", async (harness) => {
    // A harness that drains refuses every drive.
    await harness.drain();
    await harness.send("hi", { drive: false });
    await site.timerIn(1000);
  });
  // The end of `use` gave it an early try, so it has failed twice by now.
  await site.clock.advance(29_999);
  expect([drives, site.results]).toEqual([[0, 2000, 6000, 14_000], []]);
  await site.clock.advance(1);
  await until(() => expect(site.results).toMatchObject([{ kind: "completed" }]));
});
