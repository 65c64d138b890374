import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, gate, history, nextEvent, tool, world } from "../support.ts";

const gated = (ran, more) => tool("pay", (args) => void ran.push(args), { approval: true, ...more });
const recordOf = async (harness, id) => (await harness.session.getEntry(id)).approval;

describe.each(BACKENDS)("approvals on %s", (backend) => {
  test("the first decision stands and is kept, through restarts", async () => {
    const [site, ran] = [world(backend), []];
    const options = { tools: [gated(ran)] };
    let { harness, open } = await site.open([calls("pay")], options);
    harness.hooks.on("before_tool", () => ({ args: { cents: 5 } }));
    const [{ invocationId, args }] = unwrap(await harness.prompt("go")).approvals;
    expect(args).toEqual({ cents: 5 });

    ({ harness, open } = await site.open([], options));
    expect(open).toMatchObject([{ status: "waiting" }]);
    const decision = unwrap(await harness.approve(invocationId, { by: "ops" }));
    ({ harness } = await site.open(["done"], options));
    harness.hooks.on("before_tool", () => ({ args: { cents: 5000 } }));
    expect((await harness.deny(invocationId)).error.name).toBe("ApprovalConflict");
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(ran).toEqual([{ cents: 5 }]);
    expect(unwrap(await harness.approve(invocationId, { by: "late" }))).toEqual(decision);
    expect(await recordOf(harness, invocationId)).toEqual({
      decision: "approved",
      by: "ops",
      decidedAt: site.clock.now(),
    });
  });

  test("expiry denies with no process alive, but not a call that was approved in time", async () => {
    const [site, ran] = [world(backend), []];
    const options = { tools: [gated(ran, { approvalTimeoutMs: 1000 })] };
    let { harness } = await site.open([calls("pay", "pay")], options);
    const [early, late] = unwrap(await harness.prompt("go")).approvals;
    await site.clock.advance(999);
    unwrap(await harness.approve(early.invocationId));
    await site.close();
    await site.clock.advance(1);
    ({ harness } = await site.open(["done"], options));
    expect((await harness.approve(late.invocationId)).error.approval.decision).toBe("expired");
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(ran).toHaveLength(1);
    expect(await recordOf(harness, late.invocationId)).toEqual({
      decision: "expired",
      decidedAt: late.expiresAt,
    });
  });

  test("a live drive picks a decision up while a sibling runs", async () => {
    const [ran, slow] = [[], gate()];
    const { harness } = await world(backend).open([calls("slow", "pay"), "done"], {
      tools: [tool("slow", () => slow), gated(ran)],
    });
    const [asked, ended] = [nextEvent(harness, "approval_requested"), nextEvent(harness, "tool_end")];
    const run = harness.prompt("go");
    unwrap(await harness.approve((await asked).invocationId));
    expect((await ended).toolName).toBe("pay");
    slow.resolve("slow");
    expect(unwrap(await run).kind).toBe("completed");
  });

  test("in a sequential batch a gated call holds those after it", async () => {
    const ran = [];
    const tools = [gated(ran), tool("next", () => void ran.push("next"))];
    const { harness } = await world(backend).open([calls("pay", "next"), "done"], {
      tools,
      toolExecution: "sequential",
    });
    const [{ invocationId }] = unwrap(await harness.prompt("go")).approvals;
    expect(ran).toEqual([]);
    unwrap(await harness.deny(invocationId, { reason: "over budget" }));
    unwrap(await harness.resume());
    expect(ran).toEqual(["next"]);
    expect((await history(harness))[2]).toMatch(/over budget/);
  });

  test("an abort withdraws the question, and an approved call that has not started never runs", async () => {
    const ran = [];
    const { harness } = await world(backend).open([calls("pay", "pay")], { tools: [gated(ran)] });
    const [approved, undecided] = unwrap(await harness.prompt("go")).approvals;
    unwrap(await harness.approve(approved.invocationId, { by: "ops" }));
    expect(unwrap(await harness.abort()).kind).toBe("aborted");
    expect((await harness.approve(undecided.invocationId)).error.name).toBe("ApprovalNotFound");
    expect(ran).toEqual([]);
    expect(await recordOf(harness, approved.invocationId)).toMatchObject({ by: "ops" });
  });

  test("a check that throws blocks the call, and one that says no lets it run", async () => {
    const ran = [];
    const approval = ({ cents }) => cents.valueOf() > 100;
    const toolCalls = [{ name: "pay" }, { name: "pay", args: { cents: 1 } }];
    const { harness } = await world(backend).open([{ toolCalls }, "done"], {
      tools: [gated(ran, { approval })],
    });
    expect(unwrap(await harness.prompt("go")).kind).toBe("completed");
    expect(ran).toEqual([{ cents: 1 }]);
  });

  test("an approved call that a crash cut short is not run again", async () => {
    const site = world(backend);
    let runs = 0;
    const started = gate();
    const pay = () => {
      started.resolve(runs++);
      return gate();
    };
    const options = { tools: [tool("pay", pay, { approval: true })] };
    let { harness } = await site.open([calls("pay")], options);
    const [{ invocationId }] = unwrap(await harness.prompt("go")).approvals;
    unwrap(await harness.approve(invocationId, { by: "ops" }));
    void harness.resume();
    await started;
    ({ harness } = await site.open(["done"], options));
    unwrap(await harness.resume());
    expect([runs, (await recordOf(harness, invocationId)).by]).toEqual([1, "ops"]);
  });
});
