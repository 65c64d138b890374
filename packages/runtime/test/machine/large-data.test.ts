import { applyEvent, readSnapshots } from "@keelson/core";
import { readLanes } from "@keelson/core/read";
import { messageText, unwrap, write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { calls, gate, history, nextEvent, tool, until, world } from "../support.ts";

const KIB = 1024;
const MIB = 1024 * KIB;
const text = (bytes) => "x".repeat(bytes);
const withDetails = (name, bytes) => tool(name, () => ({ content: name, details: text(bytes) }));
const resultsIn = (entries) =>
  entries.flatMap(({ message }) => (message?.role === "toolResult" ? message : []));
const stored = async (lane) => resultsIn(await lane.findEntries({ order: "oldestFirst" }));
const snapshotOf = async (lane) => (await lane.watch()).snapshot;
const refused = (message) => ({ error: { name: "InvalidInput", message: expect.stringMatching(message) } });
const answers = (request) => (request.purpose === "turn" ? "Done" : "Notes");

describe("large details", () => {
  const tools = [withDetails("small", 100 * KIB), withDetails("large", 300 * KIB)];

  test("pass after_tool whole, are marked in events, snapshots and requests, and are whole in getEntry", async () => {
    const { harness, session, models } = await world().open([calls("small", "large"), "Done"], { tools });
    const [checked, ended] = [[], []];
    harness.hooks.on("after_tool", ({ result }) => void checked.push(result.details.length));
    harness.events.on("tool_end", ({ result }) => ended.push(result));
    unwrap(await harness.prompt("Go"));

    expect(checked).toEqual([100 * KIB, 300 * KIB]);
    const shown = resultsIn((await snapshotOf(harness)).transcript);
    expect(shown[0].details).toHaveLength(100 * KIB);
    expect(shown[1]).not.toHaveProperty("details");
    expect(shown[1].leftOut.bytes).toBeGreaterThanOrEqual(300 * KIB);
    expect(ended).toEqual(shown);
    expect(models.requests[1].messages.slice(-2)).toEqual(shown);
    const { message } = await session.getEntry(shown[1].leftOut.entryId);
    expect(message).toEqual({ ...shown[1], leftOut: undefined, details: text(300 * KIB) });
  });

  test("under the threshold add up to 8 MiB, and a watcher, a restart and another lane all hold the same", async () => {
    const w = world();
    const script = [...Array.from({ length: 45 }, () => calls("medium")), calls("tiny"), "Done"];
    const { harness } = await w.open(script, {
      tools: [withDetails("medium", 200 * KIB), withDetails("tiny", 9)],
    });
    const watch = await harness.watch();
    let followed = watch.snapshot;
    watch.start((event) => {
      followed = applyEvent(followed, event);
    });
    unwrap(await harness.prompt("Go"));
    await until(() => expect(followed.lastResult).not.toBeNull());

    const { transcript, tipId } = await snapshotOf(harness);
    const held = resultsIn(transcript).map((result) => "details" in result);
    expect(held).toEqual([...Array(40).fill(true), ...Array(5).fill(false), true]);
    expect(followed.transcript).toEqual(transcript);
    const { harness: reopened } = await w.open([calls("tiny", "medium"), "Done"], {
      tools: [withDetails("medium", 2 * KIB), withDetails("tiny", 9)],
    });
    expect((await snapshotOf(reopened)).transcript).toEqual(transcript);
    expect((await snapshotOf(await reopened.lane("side", { at: tipId }))).transcript).toEqual(transcript);
    unwrap(await reopened.prompt("More"));
    expect(resultsIn((await snapshotOf(reopened)).transcript).at(-1).leftOut).toBeDefined();
  });

  test("are named by a retained tail, in a fork too, and a cut copy cannot be stored", async () => {
    const w = world();
    const { harness, session } = await w.open(["First", calls("large"), "Done", "Notes"], { tools });
    unwrap(await harness.prompt("One"));
    unwrap(await harness.prompt("Two"));
    const entry = (await snapshotOf(harness)).transcript.at(-2);
    unwrap(await harness.compact());

    const fork = await w.repo.fork("s", { lane: "main" });
    const { retainedTail } = await fork.getEntry((await snapshotOf(harness)).tipId);
    const { leftOut } = retainedTail.find(({ role }) => role === "toolResult");
    expect((await fork.getEntry(leftOut.entryId)).message.details).toHaveLength(300 * KIB);

    expect(await harness.appendMessage(entry.message)).toMatchObject(refused(/getEntry/));
    await expect(session.commit([write.entry({ ...entry, id: "copy" })])).rejects.toThrow(/getEntry/);
    harness.hooks.on("before_run", () => ({ messages: [entry.message] }));
    expect(unwrap(await harness.prompt("Three")).error.message).toMatch(/getEntry/);
  });

  test("of a custom entry are held only if a projector reads them", async () => {
    const w = world();
    const entryProjectors = {
      seen: ({ data }) => [{ role: "user", content: `${data.length}`, timestamp: 0 }],
    };
    const { harness } = await w.open([], { entryProjectors });
    unwrap(await harness.appendCustomEntry("seen", text(MIB)));
    const { entryId } = unwrap(await harness.appendCustomEntry("log", text(MIB)));
    const { transcript } = await snapshotOf(harness);
    expect(transcript[1]).toMatchObject({ leftOut: { entryId } });
    expect(transcript[1]).not.toHaveProperty("data");

    const reopened = await w.open(["Done"], { entryProjectors });
    expect((await snapshotOf(reopened.harness)).transcript).toEqual(transcript);
    unwrap(await reopened.harness.prompt("Go"));
    expect(messageText(reopened.models.requests[0].messages[0])).toBe(`${MIB}`);
  });

  test("count two bytes for each character of a text that is not Latin-1", async () => {
    const wide = tool("wide", () => ({ content: "ok", details: "漢".repeat(200 * KIB) }));
    const latin = tool("latin", () => ({ content: "ok", details: "é".repeat(200 * KIB) }));
    const { harness } = await world().open([calls("wide", "latin"), "Done"], { tools: [wide, latin] });
    unwrap(await harness.prompt("Go"));
    const marks = resultsIn((await snapshotOf(harness)).transcript).map(({ leftOut }) => leftOut?.bytes);
    expect(marks).toEqual([400 * KIB + 3, undefined]);
  });

  test("never reach a projector cut, even one that was added to the options later", async () => {
    const [entryProjectors, seen] = [{}, []];
    const { harness } = await world().open(answers, { entryProjectors });
    unwrap(await harness.appendCustomEntry("log", text(MIB)));
    entryProjectors.log = ({ data }) => void seen.push(data);
    await harness.setTools([]);
    unwrap(await harness.prompt("Go"));
    expect(seen).toEqual([]);
  });

  describe("that wait for an earlier call", () => {
    /** Leaves a batch whose first call is under way, with two large results behind it. */
    async function staged() {
      const w = world();
      const first = tool("first", () => gate(), { replay: "safe" });
      const { harness } = await w.open([calls("first", "large", "large")], { tools: [first, ...tools] });
      void harness.prompt("Go");
      await until(async () => expect((await snapshotOf(harness)).operation.finishedTools).toHaveLength(2));
      const { finishedTools } = (await snapshotOf(harness)).operation;
      expect(finishedTools.map(({ result }) => "details" in result)).toEqual([false, false]);
      const reopen = async (options) => {
        const all = [tool("first", () => "ok", { replay: "safe" }), ...tools];
        return (await w.open(["Done"], { tools: all, ...options })).harness;
      };
      const sizes = async () => (await stored(w.harness)).map(({ details }) => details?.length);
      return { w, reopen, sizes };
    }
    const WHOLE = [undefined, 300 * KIB, 300 * KIB];

    test.each([1, 2, 3, 4])("are placed whole after a crash at commit %i", async (failing) => {
      const { w, reopen, sizes } = await staged();
      const harness = await reopen();
      w.before.commit = () => w.commits.length === failing && Promise.reject(new Error("Crash"));
      await expect(harness.resume()).rejects.toThrow(/Crash/);
      w.before.commit = undefined;
      expect(unwrap(await (await reopen()).resume()).kind).toBe("completed");
      expect(await sizes()).toEqual(WHOLE);
    });

    test("are placed whole before an abort ends the run", async () => {
      const { reopen, sizes } = await staged();
      expect(unwrap(await (await reopen()).abort()).kind).toBe("aborted");
      expect(await sizes()).toEqual(WHOLE);
    });

    test("are placed whole before a failed toolContext ends the run", async () => {
      const { reopen, sizes } = await staged();
      const harness = await reopen({ toolContext: () => Promise.reject(new Error("No database")) });
      expect(unwrap(await harness.resume()).error.code).toBe("configuration_error");
      expect(await sizes()).toEqual(WHOLE);
    });
  });
});

describe("limits.maxHistoryBytes", () => {
  const limits = { maxHistoryBytes: MIB };
  const image = (bytes) => [{ type: "image", data: text(bytes), mimeType: "image/png" }];
  const heldBytes = async (lane) => JSON.stringify((await snapshotOf(lane)).transcript).length;

  test("compacts images that take little of the window, and keeps the newest", async () => {
    const { harness, models } = await world().open(answers, { limits });
    for (let count = 0; count < 12; count++) {
      expect(unwrap(await harness.prompt("Look", image(200 * KIB))).kind).toBe("completed");
      expect(models.requests.at(-1).messages.at(-1).content[1].data).toHaveLength(200 * KIB);
      expect(await heldBytes(harness)).toBeLessThan(MIB / 2);
    }
    expect(await harness.prompt("Look", image(2 * MIB))).toMatchObject(refused(/maxHistoryBytes/));
  });

  test("with compaction off ends the run and refuses input, until the lane is compacted", async () => {
    const script = (request) => (request.purpose === "turn" ? calls("look") : "Notes");
    const tools = [tool("look", () => ({ content: image(300 * KIB) }))];
    const { harness } = await world().open(script, { tools, limits, compaction: { enabled: false } });
    const { error } = unwrap(await harness.prompt("Go"));
    expect(error).toEqual({
      code: "context_overflow",
      message: expect.stringMatching(/1\.2 MiB.*1 MiB\. Compact/),
    });
    expect((await stored(harness)).map(({ isError }) => isError)).toEqual([false, false, false, false]);

    const before = await history(harness);
    for (const call of ["prompt", "send", "appendMessage", "appendCustomEntry"])
      expect(await harness[call]("More")).toMatchObject(refused(/maxHistoryBytes/));
    expect(await history(harness)).toEqual(before);
    expect(unwrap(await harness.compact()).kind).toBe("completed");
    expect((await harness.appendMessage("More")).ok).toBe(true);
  });

  test("with compaction failing takes prompts up to twice the limit, and goes on once it works", async () => {
    const { harness } = await world().open(answers, { limits });
    const stop = harness.hooks.on("before_compaction", () => ({ decline: true }));
    const ends = [];
    for (let count = 0; count < 6; count++) {
      const { value, error } = await harness.prompt("Look", image(400 * KIB));
      ends.push(error?.name ?? value.error?.code ?? value.kind);
    }
    expect(ends).toEqual(["completed", "completed", ...Array(3).fill("context_overflow"), "InvalidInput"]);
    stop();
    expect(unwrap(await harness.continue()).kind).toBe("completed");
  });

  test("a turn that is larger than the limit is summarised, and its run goes on", async () => {
    const script = [{ toolCalls: [{ name: "save", args: { text: text(3 * MIB) } }] }, "Notes", "Done"];
    const { harness } = await world().open(script, { limits, tools: [tool("save", () => "Saved")] });
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(await heldBytes(harness)).toBeLessThan(10 * KIB);
  });

  test("a compaction that has kept too much can be compacted again", async () => {
    const { harness } = await world().open(answers, { limits });
    const { operationId } = unwrap(await harness.accept({ kind: "prompt", prompt: "Go" }));
    unwrap(await harness.steer(text(3 * MIB)));
    expect(unwrap(await harness.drive({ operationId })).error.message).toMatch(/Compact it/);
    expect((await history(harness)).at(-1)).toBe("compaction");
    expect(unwrap(await harness.compact()).kind).toBe("completed");
    expect(unwrap(await harness.prompt("Again")).kind).toBe("completed");
  });

  test("a session that is far past it opens, and its next prompt compacts it", async () => {
    const w = world();
    const { harness: writer } = await w.open();
    for (let count = 0; count < 8; count++)
      unwrap(await writer.appendMessage({ role: "user", content: image(MIB) }));
    const { harness, session } = await w.open(answers, { limits });
    const [shown] = await readSnapshots(session, { now: 0, transcriptBytes: 2 * MIB });
    expect(shown).toMatchObject({ transcriptCut: true, transcript: { length: 2 } });
    expect(await readSnapshots(session, { now: 0 })).not.toHaveProperty("0.transcriptCut");

    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(await heldBytes(harness)).toBeLessThan(10 * KIB);
  });

  test.each(["prompt", "compact"])(
    "%s sheds entries that the model never sees, with no summary",
    async (call) => {
      const { harness, models } = await world().open(answers, { limits });
      for (let count = 0; count < 5; count++) unwrap(await harness.appendCustomEntry("log", text(200 * KIB)));
      expect(await harness.appendCustomEntry("log", text(200 * KIB))).toMatchObject(refused(/Compact/));
      expect(unwrap(await (call === "prompt" ? harness.prompt("Go") : harness.compact())).kind).toBe(
        "completed",
      );
      expect(await heldBytes(harness)).toBeLessThan(10 * KIB);
      expect(models.requests.map(({ messages }) => messageText(messages[0]))).toEqual(
        call === "prompt" ? ["Go"] : [],
      );
    },
  );

  test("a result that its batch has no room for tells the model that the tool did run", async () => {
    const tools = [
      tool("read", () => ({ content: `start${text(200 * KIB)}end`, details: 7 })),
      tool("ls", () => "a"),
    ];
    const { harness } = await world().open([calls("read", "read", "read", "ls"), "Done"], { tools, limits });
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    const results = await stored(harness);
    expect(results.map(({ isError }) => isError)).toEqual([false, false, true, false]);
    expect(results[2].details).toBe(7);
    expect(messageText(results[2])).toMatch(/^The tool did run.*512 KiB.*\nstartx.*xend$/s);
  });
});

test("the status of a session is read without its inbox", async () => {
  const w = world();
  const { harness, session } = await w.open([calls("pay")], {
    tools: [tool("pay", () => "", { approval: true })],
  });
  unwrap(await harness.prompt("Go"));
  unwrap(await harness.followUp(text(MIB)));
  w.log.length = 0;
  expect(await readLanes(session, 0)).toMatchObject([{ status: "waiting" }]);
  expect(w.log.map(({ args }) => args[0])).not.toContain("keelson.inbox");
});

test("a stream that never ends is stopped, and not tried again", async () => {
  function* endless(signal) {
    while (!signal.aborted) yield text(64 * KIB);
  }
  const script = ({ signal }) => ({ text: endless(signal) });
  const { harness, models } = await world().open(script);
  const { error, finalMessage } = unwrap(await harness.prompt("Go"));
  expect(error).toMatchObject({ code: "provider_error", message: expect.stringMatching(/16 MiB/) });
  expect(messageText(finalMessage)).toHaveLength(255 * 64 * KIB);
  expect(models.requests).toHaveLength(1);
});

describe("a tool's updates", () => {
  test("that are too large are shown in part, and a checkpoint is stored whole", async () => {
    const w = world();
    const work = tool("work", (_, call) => {
      call.update({ content: "Half way", details: text(9 * MIB) }, { checkpoint: true });
      return gate();
    });
    const { harness } = await w.open([calls("work")], { tools: [work] });
    const updated = nextEvent(harness, "tool_update");
    void harness.prompt("Go");
    const { partialResult } = await updated;
    expect(partialResult).toEqual({
      content: [{ type: "text", text: expect.stringMatching(/too large.*Half way/s) }],
    });

    const { harness: reopened } = await w.open(["Done"], { tools: [work] });
    expect((await snapshotOf(reopened)).operation.runningTools[0].partialResult).toEqual(partialResult);
    unwrap(await reopened.resume());
    expect((await stored(reopened))[0].details).toHaveLength(9 * MIB);
  });

  test("do not pile up behind a direct listener, which still hears the last", async () => {
    const work = tool("work", (_, call) => {
      for (let number = 1; number <= 40; number++) call.update(`${number} ${text(MIB)}`);
    });
    const { harness } = await world().open([calls("work"), "Done"], { tools: [work] });
    const heard = [];
    harness.events.on("tool_update", ({ partialResult }) =>
      heard.push(Number.parseInt(messageText(partialResult), 10)),
    );
    harness.events.on("tool_end", () => heard.push("end"));
    unwrap(await harness.prompt("Go"));
    expect(heard).toEqual([...Array.from({ length: 16 }, (_, index) => index + 1), 40, "end"]);
  });
});

test("entries count towards a watcher's backlog, though one alone never drops it", async () => {
  const { harness } = await world().open();
  const [early, late] = [await harness.watch(), await harness.watch()];
  const heard = { early: [], late: [] };
  unwrap(await harness.appendMessage(text(17 * MIB)));
  early.start(({ type }) => void heard.early.push(type));
  await until(() => expect(heard.early).toEqual(["message_start", "message_end", "entry_added"]));
  unwrap(await harness.appendMessage(text(17 * MIB)));
  late.start(({ type }) => void heard.late.push(type));
  await until(() => expect(heard.late).toEqual(["resync"]));
});

test("a lane that the harness has let go is still the caller's lane, and is listed with its tip", async () => {
  const { harness } = await world().open(answers, { tools: [tool("pay", () => "Paid")] });
  await harness.lanes();
  const side = await harness.lane("side");
  const { entryId } = unwrap(await side.appendMessage({ role: "user", content: text(9 * MIB) }));
  expect((await harness.lanes())[1]).toEqual({ name: "side", tipId: entryId, operation: null });
  expect(await harness.lane("side")).toBe(side);

  const reconfigured = nextEvent(harness, "config_update", ({ lane }) => lane === "side");
  await harness.setTools([]);
  expect((await reconfigured).configuration.activeToolNames).toEqual([]);
  const { operationId } = unwrap(await side.accept({ kind: "prompt", prompt: "Go" }));
  expect((await harness.lanes())[1].operation.id).toBe(operationId);
});

describe("a waiting lane that has shelved its transcript", () => {
  const pay = tool("pay", () => "Paid", { approval: true });
  const script = ({ messages }) =>
    messages.length > 1 ? "Done" : { toolCalls: [{ name: "pay", args: { cents: 5 } }] };
  const photo = { type: "image", data: text(5 * MIB), mimeType: "image/png" };

  /** Two lanes of 5 MiB wait for approval, so the first has had to shelve. */
  async function waiting(restarts) {
    const w = world();
    let opened = await w.open(script, { tools: [pay] });
    const asked = [];
    for (const name of ["a", "b"])
      asked.push(unwrap(await (await opened.harness.lane(name)).prompt(name, [photo])).approvals[0]);
    if (restarts) opened = await w.open(script, { tools: [pay] });
    w.log.length = 0;
    const hasRead = () => w.log.splice(0).some(({ method }) => method === "scanBranch");
    return { ...opened, lane: await opened.harness.lane("a"), invocationId: asked[0].invocationId, hasRead };
  }

  test.each([false, true])("sends its whole history (after a restart: %s)", async (restarts) => {
    const { lane, models, invocationId, hasRead } = await waiting(restarts);
    unwrap(await lane.approve(invocationId));
    expect(hasRead()).toBe(false);
    expect(unwrap(await lane.resume()).kind).toBe("completed");
    expect(hasRead()).toBe(true);
    const { messages } = models.requests.at(-1);
    expect(messages.map(({ role }) => role)).toEqual(["user", "assistant", "toolResult"]);
    expect(messages[0].content[1].data).toHaveLength(5 * MIB);
  });

  test("is shown whole, is not shelved while it is watched, and can be aborted", async () => {
    const { harness, lane, hasRead } = await waiting(false);
    const watch = await lane.watch();
    expect([hasRead(), watch.snapshot.transcript.length]).toEqual([true, 2]);
    unwrap(await (await harness.lane("c")).prompt("c", [photo, photo]));
    const again = await lane.watch();
    expect([hasRead(), again.snapshot.transcript.length]).toEqual([false, 2]);

    for (const each of [watch, again]) each.unsubscribe();
    unwrap(await (await harness.lane("d")).prompt("d", [photo]));
    expect(unwrap(await lane.abort())).toMatchObject({
      kind: "aborted",
      finalMessage: { role: "assistant" },
    });
    expect(hasRead()).toBe(true);
  });

  test("gives a lane that starts at its tip the whole history", async () => {
    const { harness, lane } = await waiting(false);
    const side = await harness.lane("side", { at: (await lane.inspectExecution()).tipId });
    expect((await snapshotOf(side)).transcript).toHaveLength(2);
  });
});
