import { subagent } from "@keelson/runtime";
import { BACKGROUND_CONTEXT, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { family, helper, start, stop, wait } from "../background.ts";
import { answerText, gate, history, lastText, obedient, tool, until, world } from "../support.ts";

const ANN = { actor: "ann", metadata: { plan: "free" } };
const ADMIN = { actor: "admin", metadata: { plan: "staff" } };
const who = ({ actor, metadata }) => ({ actor, metadata });
const NO_CREDIT = { error: { status: 402, message: "No credit" } };

/** A session whose tool `note` records who called it, and whose tool `hold` runs until `release`. */
async function office(options = {}, script = obedient) {
  const place = world();
  const [acted, runs, held, release] = [[], [], gate(), gate()];
  const note = (_, call) => `${acted.push(who(call))}`;
  const tools = [
    tool("note", note),
    tool("refund", note, { approval: true }),
    tool("hold", () => held.resolve() ?? release),
    tool("nap", (_, call) => call.sleep("nap", 1000), { replay: "safe", interruptible: true }),
  ];
  const open = async () => {
    const opened = await place.open(script, { tools, ...options });
    opened.harness.events.on("run_end", ({ result }) => void runs.push(result));
    return opened;
  };
  const opened = await open();
  const { harness } = opened;
  const send = async (...args) => unwrap(await harness.send(...args));
  const busy = async (from) => {
    const receipt = await send("call hold", from);
    await held;
    return receipt;
  };
  const finish = async () => {
    release.resolve("held");
    await place.harness.waitForIdle();
    return runs.map(({ actor }) => actor);
  };
  return { ...opened, place, open, acted, runs, send, busy, finish };
}

const said = async (lane) => (await history(lane)).filter((line) => line.startsWith("user"));

describe("who a run acts for", () => {
  test("reaches tools, hooks and callbacks after a restart and an approval, and never the model", async () => {
    const told = {};
    const tell = (name, answer) => (run) => {
      told[name] = who(run);
      return answer;
    };
    const options = {
      systemPrompt: tell("systemPrompt", "Help."),
      toolContext: tell("toolContext", {}),
      tools: [
        tool("refund", (_, call) => tell("execute", "ok")(call), {
          approval: (_, call) => tell("approval", true)(call),
        }),
      ],
    };
    const place = world();
    const first = await place.open(obedient, options);
    const asked = unwrap(await first.harness.prompt({ prompt: "call refund", ...ANN }));
    expect(told.approval).toEqual(ANN);
    for (const name of ["systemPrompt", "toolContext"]) delete told[name];

    const { harness, models } = await place.open(obedient, options);
    for (const hook of ["before_drive", "after_tool", "before_run_end"]) harness.hooks.on(hook, tell(hook));
    unwrap(await harness.approve(asked.approvals[0].invocationId, { by: "admin" }));
    expect(unwrap(await harness.resume())).toMatchObject({ kind: "completed", ...ANN });
    expect(Object.values(told)).toEqual(Array(7).fill(ANN));
    expect((await harness.findEntries({ order: "oldestFirst" }))[0]).toMatchObject(ANN);
    expect(JSON.stringify([first.models.requests, models.requests])).not.toMatch(/"ann"|free/);
  });

  test("is kept by a subagent", async () => {
    const acted = [];
    const tools = [tool("clerk_tool", (_, call) => `${acted.push(who(call))}`)];
    const clerk = subagent({ name: "clerk", description: "Helps", systemPrompt: "child", tools });
    const { harness } = await world().open(obedient, { tools: [clerk] });
    unwrap(await harness.prompt({ prompt: "call clerk", ...ANN }));
    expect(acted).toEqual([ANN]);
  });

  test("is kept by a delayed message and a schedule, through a restart", async () => {
    const { harness, place, open, send, acted, finish } = await office();
    await send("call note", { ...ANN, notBefore: place.clock.now() + 1000 });
    const daily = { cron: "0 9 * * *", message: "call note", actor: "admin" };
    unwrap(await harness.schedule("daily", { ...daily, metadata: { plan: "old" } }));
    unwrap(await harness.schedule("daily", { ...daily, ...ADMIN }));
    await open();
    await place.clock.advance(86_400_000);
    unwrap(await place.harness.resume());
    await finish();
    expect(acted).toEqual([ANN, ADMIN]);
  });

  test("is kept by continue: after a failure, at an earlier entry, and past a compaction", async () => {
    const script = (request) => (lastText(request) === "fail" ? NO_CREDIT : "Done.");
    const { harness, send } = await office({ compaction: { keepRecentTokens: 1 } }, script);
    const again = async (options) => who(unwrap(await harness.continue(options)));
    const first = await send("Hello ".repeat(500), ADMIN);
    await first.answer();
    expect(await (await send("fail", ANN)).answer()).toMatchObject({ kind: "failed" });
    expect(await again()).toEqual(ANN);
    expect((await harness.accept({ kind: "continue", ifActor: null })).error.name).toBe("ActorMismatch");
    expect(unwrap(await harness.compact()).kind).toBe("completed");
    expect(await again()).toEqual(ANN);
    expect(await again({ at: first.entryId })).toEqual(ADMIN);
    expect(await again({ actor: "bob" })).toEqual({ actor: "bob" });
    expect(await again()).toEqual({ actor: "bob" });
    await harness.appendMessage("From nobody");
    expect(await again()).toEqual({});
  });

  test.each([
    [{ actor: "" }, /actor is empty/],
    [{ actor: 7 }, /not text/],
    [{ actor: "é".repeat(129) }, /over 256 bytes/],
    [{ actor: "a\0b" }, /control character/],
    [{ metadata: [] }, /not an object/],
    [{ metadata: { big: 1n } }, /cannot be stored/],
    [{ metadata: { text: "é".repeat(8192) } }, /over 16 KiB/],
  ])("is refused when it is bad (%#)", async (from, problem) => {
    const { harness, place } = await office();
    const commits = place.commits.length;
    for (const { error } of [
      await harness.prompt({ prompt: "Hi", ...from }),
      await harness.send("Hi", from),
      await harness.steer("Hi", from),
      await harness.schedule("daily", { cron: "0 9 * * *", message: "Hi", ...from }),
    ])
      expect(error).toMatchObject({ name: "InvalidInput", message: expect.stringMatching(problem) });
    expect(place.commits).toHaveLength(commits);
  });
});

describe("a message of another actor", () => {
  const WAYS = {
    send: (lane, from) => lane.send("call note", from),
    "send as a steer": (lane, from) => lane.send("call note", { ...from, whenBusy: "steer" }),
    steer: (lane, from) => lane.steer("call note", from, BACKGROUND_CONTEXT),
    followUp: (lane, from) => lane.followUp("call note", from),
  };

  test.each(Object.keys(WAYS))("by %s gets the next run, and having none is being another", async (way) => {
    for (const [owner, other] of [
      [ADMIN, ANN],
      [ADMIN, {}],
      [{}, ANN],
    ]) {
      const { harness, busy, finish, acted } = await office();
      await busy(owner);
      unwrap(await WAYS[way](harness, other));
      expect([await finish(), acted]).toEqual([[owner.actor, other.actor], [other]]);
    }
  });

  test("is passed by the run's own steer, but not by its follow-up", async () => {
    const { harness, send, busy, finish } = await office();
    await busy(ADMIN);
    await send("a1", ADMIN);
    await send("b1", ANN);
    await harness.followUp("a2", ADMIN);
    await send("b2", ANN);
    await send("a3", { ...ADMIN, whenBusy: "steer" });
    expect(await finish()).toEqual(["admin", "ann", "admin"]);
    expect((await said(harness)).join().replaceAll("user: ", "")).toBe("call hold,a3,a1,b1,b2,a2");
  });

  test("is not placed before a prompt: a follow-up gets the next run, and a nextRun its actor's next", async () => {
    const { harness, finish } = await office();
    await harness.nextRun("for ann", ANN);
    await harness.nextRun("for bob", { actor: "bob" });
    await harness.followUp("ann", ANN);
    unwrap(await harness.prompt({ prompt: "admin", ...ADMIN }));
    expect(await finish()).toEqual(["admin", "ann"]);
    expect(await said(harness)).toEqual(["user: admin", "user: for ann", "user: ann"]);
    expect((await harness.watch()).snapshot.queues.nextRun).toMatchObject([{ actor: "bob" }]);
  });

  test("interrupts no wait, and is not drained by an abort", async () => {
    const { harness, send, runs } = await office();
    unwrap(await harness.prompt({ prompt: "call nap", ...ADMIN }));
    const anns = await send("Hello", { ...ANN, whenBusy: "steer" });
    expect(unwrap(await harness.resume())).toMatchObject({ kind: "suspended" });
    await send("call refund", ADMIN);
    expect(unwrap(await harness.resume())).toMatchObject({ kind: "suspended", reason: "approval" });
    await send("More", ADMIN);
    const { drained } = unwrap(await harness.abort());
    expect(drained).toMatchObject({ steer: [], followUp: [{ actor: "admin" }] });
    expect([await answerText(anns), runs.length]).toEqual(["re: Hello", 2]);
  });

  test("is no repeat of a send or a prompt, wherever the first one is", async () => {
    const { harness, send, busy, finish, place } = await office();
    await busy({ ...ANN, id: "placed" });
    await send("call hold", { ...ANN, id: "queued" });
    await send("call hold", { ...ANN, id: "delayed", notBefore: place.clock.now() + 1000 });
    await harness.cancelQueued((await send("call hold", { ...ANN, id: "cancelled" })).entryId);
    for (const id of ["placed", "queued", "delayed", "cancelled"]) {
      expect((await send("call hold", { id, actor: "ann" })).duplicate).toBe(true);
      for (const actor of ["admin", undefined])
        expect((await harness.send("call hold", { id, actor })).error.name).toBe("SendConflict");
    }
    await finish();
    unwrap(await harness.prompt({ prompt: "Hi", operationId: "once", ...ANN }));
    expect((await harness.prompt({ prompt: "Hi", operationId: "once" })).error.name).toBe(
      "OperationConflict",
    );
  });

  test("is what a background subagent's report is, and another's run cannot stop it or wait for it", async () => {
    const [work, hold, acted] = [gate(), gate(), []];
    const tools = [
      helper([tool("work", (_, call) => acted.push(who(call)) && work)]),
      tool("hold", () => hold),
    ];
    const script = family([
      start("call work"),
      "Started.",
      stop,
      wait,
      { toolCalls: [{ name: "hold" }] },
      "Done.",
    ]);
    const { harness, runs, send, finish } = await office({ tools }, script);
    unwrap(await harness.prompt({ prompt: "Go", ...ANN }));
    await send("Meanwhile", ADMIN);
    const refusals = async () => (await history(harness)).filter((line) => line.includes("no background"));
    await until(async () => expect(await refusals()).toHaveLength(2));
    work.resolve("worked");
    await until(() => expect(runs).toHaveLength(2));
    hold.resolve("held");
    await finish();
    expect(runs.map(who)).toEqual([ANN, ANN, ADMIN, ANN]);
    expect(acted).toEqual([ANN]);
    expect((await history(harness)).at(-1)).toBe("assistant: heard: re: worked");
  });
});

describe("a message with other metadata", () => {
  const inThread = (thread, actor) => ({ actor, metadata: { thread, plan: "free" } });

  test.each(["ann", undefined])(
    "gets the next run as a follow-up, in its order (actor %s)",
    async (actor) => {
      const { harness, send, busy, finish, runs, acted } = await office({ followUpMode: "all" });
      await busy(inThread(1, actor));
      await send("a", { actor, metadata: { plan: "free", thread: 1 } });
      await send("b", inThread(2, actor));
      await send("c", inThread(1, actor));
      await send("d", inThread(2, actor));
      unwrap(await harness.followUp("call note", inThread(3, actor)));
      await finish();
      expect(runs.map(({ metadata }) => metadata.thread)).toEqual([1, 2, 1, 2, 3]);
      expect((await said(harness)).join().replaceAll("user: ", "")).toBe("call hold,a,b,c,d,call note");
      expect(acted).toEqual([inThread(3, actor)]);
    },
  );

  test("still steers and interrupts its actor's run, which a follow-up with none joins too", async () => {
    const { harness, send, finish } = await office();
    unwrap(await harness.prompt({ prompt: "call nap", ...inThread(1, "ann") }));
    await send("Wake up", { ...inThread(2, "ann"), drive: false });
    await send("This way", { ...inThread(3, "ann"), drive: false, whenBusy: "steer" });
    await send("And then", { actor: "ann" });
    expect([await finish(), (await said(harness)).length]).toEqual([["ann"], 4]);
  });

  test("steers no run when there are no actors, since nothing says that one person sent both", async () => {
    for (const guest of [{ metadata: { role: "guest" } }, {}]) {
      const { harness, busy, finish, acted } = await office();
      await busy({ metadata: { role: "admin" } });
      unwrap(await harness.steer("call note", guest));
      await finish();
      expect(acted).toEqual([guest]);
    }
  });
});

describe("an abort with ifActor", () => {
  test("leaves another actor's run alone", async () => {
    const { harness, busy, finish, runs } = await office();
    await busy(ADMIN);
    for (const ifActor of ["ann", null])
      expect((await harness.requestAbort({ ifActor })).error.name).toBe("ActorMismatch");
    await finish();
    expect(runs).toMatchObject([{ kind: "completed" }]);
  });

  test.each([
    ["ann", ["aborted", "completed"]],
    ["admin", ["completed", "aborted"]],
  ])("stops only the run or the background subagents of %s", async (ifActor, endings) => {
    const [work, hold, held] = [gate(), gate(), gate()];
    const tools = [helper([tool("work", () => work)]), tool("hold", () => held.resolve() ?? hold)];
    const script = family([start("call work"), "Started.", { toolCalls: [{ name: "hold" }] }, "Done."]);
    const { harness, runs, send } = await office({ tools }, script);
    unwrap(await harness.prompt({ prompt: "Go", ...ANN }));
    await send("Meanwhile", ADMIN);
    await held;
    unwrap(await harness.requestAbort({ ifActor }));
    work.resolve("worked");
    hold.resolve("held");
    const ended = () => [runs.find((run) => run.reportsTo), runs.find((run) => run.actor === "admin")];
    await until(() => expect(ended().map((run) => run?.kind)).toEqual(endings));
  });
});

describe("a queued message's way to its entry", () => {
  /** A restart finds the lane in the navigation that goes before the run of "edited". */
  async function navigating() {
    const { harness, place, open, send } = await office({ drive: "manual" });
    const answer = async (text) => {
      await harness.prompt({ prompt: text, ...ANN });
      return unwrap(await harness.runToCompletion());
    };
    const { tipId } = await answer("one");
    await harness.prompt({ prompt: "two", ...ANN });
    const { entryId } = await send("edited", { ...ANN, at: tipId });
    await harness.runToCompletion();
    const reopened = (await open()).harness;
    expect((await reopened.watch()).snapshot.operation.kind).toBe("navigation");
    const finish = async () => {
      while ((await reopened.runToCompletion()).ok);
      return said(reopened);
    };
    return { harness: reopened, place, entryId, finish };
  }

  test("keeps what is appended meanwhile on the branch", async () => {
    const { harness, finish } = await navigating();
    unwrap(await harness.appendMessage("note"));
    expect(await finish()).toEqual(["user: one", "user: note", "user: edited"]);
  });

  test("is not taken if the message is cancelled or aborted meanwhile", async () => {
    for (const stop of ["cancelQueued", "requestAbort"]) {
      const { harness, entryId, finish } = await navigating();
      unwrap(await harness[stop](stop === "cancelQueued" ? entryId : {}));
      expect(await finish()).toEqual(["user: one", "user: two"]);
    }
  });
});

describe("a message with a run of its own", () => {
  test.each(["idle", "busy", "delayed"])("has its limits, and no other message has (%s)", async (when) => {
    const { harness, place, send, busy, finish, runs } = await office();
    if (when === "busy") await busy(ANN);
    const notBefore = when === "delayed" ? place.clock.now() + 1000 : undefined;
    const capped = await send("call note", {
      ...ANN,
      notBefore,
      limits: { maxTurns: 1, maxTokens: Infinity },
    });
    if (notBefore) await place.clock.advance(1000).then(() => harness.resume());
    await send("call note", ANN);
    await finish();
    expect((await capped.answer()).error.code).toBe("limit_reached");
    expect(runs.slice(-2).map(({ kind }) => kind)).toEqual(["failed", "completed"]);
  });

  test("follows its entry, on an idle lane, and from the queue after a restart", async () => {
    const { harness, place, open, send, finish } = await office();
    const { tipId } = await (await send("one", ANN)).answer();
    await (await send("two", ANN)).answer();
    await (await send("new", { ...ANN, at: null })).answer();
    expect(await said(harness)).toEqual(["user: new"]);

    const { approvals } = unwrap(await harness.prompt({ prompt: "call refund", ...ANN }));
    await send("edited", { ...ANN, at: tipId });
    await send("after", ANN);
    await open();
    await place.harness.deny(approvals[0].invocationId);
    await place.harness.resume();
    expect(await finish()).toEqual(Array(6).fill("ann"));
    expect(await said(place.harness)).toEqual(["user: one", "user: edited", "user: after"]);
  });

  test("is refused at once for an entry or a limit that does not exist", async () => {
    const { harness, busy, finish } = await office();
    await busy(ANN);
    expect((await harness.send("Hi", { at: "gone" })).error.name).toBe("EntryNotFound");
    expect((await harness.send("Hi", { limits: { turns: 1 } })).error.message).toMatch(
      /"turns" is not an option/,
    );
    expect(await finish()).toEqual(["ann"]);
  });
});
