import { messageText, unwrap, withAbortSignal } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  calls,
  expectUsable,
  heldTool,
  history,
  lines,
  NO_BACKOFF,
  snapshotOf,
  stepUntil,
  texts,
  tool,
  world,
} from "./support.ts";

const echo = ({ messages }) => `re ${messageText(messages.at(-1))}`;
const ONE_AT_A_TIME = { steeringMode: "one-at-a-time", followUpMode: "one-at-a-time" };

async function queueTwoOfEach(harness) {
  for (const count of [1, 2]) {
    await harness.followUp(`f${count}`);
    await harness.steer(`s${count}`);
    await harness.nextRun(`n${count}`);
  }
}

/** The user messages between one good response and the next. */
async function turns(lane) {
  const groups = [[]];
  for (const { message } of await lane.findEntries({ order: "oldestFirst" })) {
    if (message.role === "user") groups.at(-1).push(messageText(message));
    if (message.role === "assistant" && message.stopReason !== "error") groups.push([]);
  }
  return groups.slice(0, -1).map((group) => group.join(" "));
}

/** Closes the harness once this many more commits have landed. */
function crashAfter(w, count) {
  let left = count;
  w.after.commit = () => {
    if (--left === 0) void w.harness.close();
  };
}

describe.each(BACKENDS)("the inbox on %s", (backend) => {
  test("queueing on an idle lane starts nothing, and survives a restart in order", async () => {
    const w = world(backend);
    const first = await w.open();
    await queueTwoOfEach(first.harness);
    const { harness, open } = await w.open();
    const { queues, transcript } = await snapshotOf(harness);

    expect([open, transcript, first.models.requests]).toEqual([[], [], []]);
    expect([queues.steer, queues.followUp, queues.nextRun].flatMap(texts).join(" ")).toBe(
      "s1 s2 f1 f2 n1 n2",
    );
  });

  test.each([
    ["all", {}, ["f1 s1 n1 f2 s2 n2 Go"]],
    ["one-at-a-time", ONE_AT_A_TIME, ["f1 s1 n1 n2 Go", "s2", "f2"]],
  ])("acceptance places queued input before the prompt, in mode %s", async (_, options, expected) => {
    const { harness } = await world(backend).open(echo, options);
    await queueTwoOfEach(harness);
    await harness.prompt("Go");
    expect(await turns(harness)).toEqual(expected);
  });

  test.each([
    ["all", {}, ["Go", "s1 s2", "f1 f2"]],
    ["one-at-a-time", ONE_AT_A_TIME, ["Go", "s1", "s2", "f1", "f2"]],
  ])("mode %s holds through a crash at every commit, and nextRun waits", async (_, modes, expected) => {
    const options = { retry: NO_BACKOFF };
    for (let count = 1, crashed = true; crashed; count++) {
      const w = world(backend);
      const first = await w.open(echo, { ...options, ...modes, drive: "manual" });
      // A listener keeps the steps after a response out of its commit, so that each can be crashed at.
      first.harness.events.on("turn_end", () => {});
      await first.harness.prompt("Go");
      await stepUntil(first.harness, (action) => action?.kind === "request");
      await queueTwoOfEach(first.harness);
      await first.harness.executeAction();
      await first.harness.executeAction();
      crashAfter(w, count);
      crashed = !(await first.harness.runToCompletion()).ok;
      expect(crashed || count > 5).toBe(true);
      w.after.commit = undefined;

      // The modes were captured at acceptance, so the new harness's defaults do not apply.
      const { harness } = await w.open(echo, options);
      await harness.resume();
      expect(await turns(harness), `crash at commit ${count}`).toEqual(expected);
      expect(texts((await snapshotOf(harness)).queues.nextRun)).toEqual(["n1", "n2"]);
      await w.close();
    }
  });

  test("a steer follows the batch's results, and a follow-up waits for the answer", async () => {
    const look = tool("look", async (_, { harness }) => {
      await harness.followUp("Later");
      await harness.steer("Now");
      await harness.appendCustomEntry("note", { page: 1 });
      return "Seen";
    });
    const { harness } = await world(backend).open([calls("look"), echo, echo], { tools: [look] });
    await harness.prompt("Go");
    expect((await history(harness)).slice(2)).toEqual([
      "toolResult: Seen",
      "user: Now",
      "custom",
      "assistant: re Now",
      "user: Later",
      "assistant: re Later",
    ]);
  });

  test.each([
    ["a user message", (lane) => lane.appendMessage("More"), 2],
    ["a projected entry", (lane) => lane.appendCustomEntry("note", "More"), 2],
    ["an entry with no projector", (lane) => lane.appendCustomEntry("audit", "More"), 1],
    ["an entry that its projector hides", (lane) => lane.appendCustomEntry("note"), 1],
  ])("%s written during the last response is answered only if the model sees it", async (_, write, count) => {
    const entryProjectors = { note: ({ data }) => (data ? [data] : undefined) };
    const { harness, models } = await world(backend).open(echo, { entryProjectors });
    let entryId = "";
    harness.hooks.on("after_response", async () => {
      entryId ||= unwrap(await write(harness)).entryId;
    });
    await harness.prompt("Go");

    expect((await harness.findEntries({ order: "oldestFirst" }))[2].id).toBe(entryId);
    expect(models.requests).toHaveLength(count);
  });

  test("abort drains steers and follow-ups, places writes, and keeps nextRun and later input", async () => {
    const w = world(backend);
    const slow = heldTool("slow");
    const { harness } = await w.open([calls("slow")], { tools: [slow.tool] });
    const run = harness.prompt({ prompt: "Go", operationId: "run" });
    await slow.started;
    await queueTwoOfEach(harness);
    await harness.appendMessage("Written");
    const { drained } = unwrap(await harness.requestAbort("run"));
    await harness.steer("Late");
    expect(unwrap(await harness.requestAbort("run")).drained).toEqual(drained);
    slow.result.resolve("Slow");

    expect([...texts(drained.steer), ...texts(drained.followUp)]).toEqual(["s1", "s2", "f1", "f2"]);
    expect(unwrap(await run).drained).toEqual(drained);
    const reopened = (await w.open(echo)).harness;
    expect((await reopened.getResult("run")).drained).toEqual(drained);
    await reopened.prompt("Next");
    expect(await turns(reopened)).toEqual(["Go", "Written n1 n2 Late Next"]);
  });

  test.each(["resume", "abort"])(
    "a steer during a tool is in exactly one place after a crash at each commit and a %s",
    async (next) => {
      const seen = new Set();
      for (let count = 1, crashed = true; crashed; count++) {
        const w = world(backend);
        const slow = heldTool("slow");
        const options = { tools: [slow.tool], retry: NO_BACKOFF };
        const first = await w.open([calls("slow"), "Done"], options);
        const run = first.harness.prompt("Go");
        await slow.started;
        crashAfter(w, count);
        await first.harness.steer("X");
        slow.result.resolve("Slow");
        crashed = !(await run).ok;
        w.after.commit = undefined;

        const { harness } = await w.open(echo, options);
        const places = async () => {
          const { queues, operation, lastResult } = await snapshotOf(harness);
          return [
            ...(await history(harness)).filter((line) => line === "user: X").map(() => "history"),
            ...queues.steer.map(() => "queue"),
            ...((operation ?? lastResult).drained?.steer ?? []).map(() => "drained"),
          ];
        };
        expect(await places(), `crash at commit ${count}`).toHaveLength(1);
        await harness[next]();
        expect(await places(), `crash at commit ${count}`).toHaveLength(1);
        seen.add((await places())[0]);
        await w.close();
      }
      expect([...seen]).toEqual(next === "abort" ? ["drained", "history"] : ["history"]);
    },
  );

  test("a failed run leaves its queued input for the next", async () => {
    const { harness, models } = await world(backend).open([
      async () => {
        await harness.steer("X");
        return { error: { message: "No" } };
      },
      "Done",
    ]);
    expect(unwrap(await harness.prompt("Go")).kind).toBe("failed");
    await harness.continue();
    expect(lines(models.requests[1].messages)).toEqual(["user: Go", "user: X"]);
  });

  test("cancelQueued says what it found", async () => {
    const w = world(backend);
    const first = (await w.open()).harness;
    const kept = unwrap(await first.steer("Kept")).entryId;
    const dropped = unwrap(await first.nextRun("Dropped")).entryId;
    expect(unwrap(await first.cancelQueued(dropped))).toBe("cancelled");

    const { harness } = await w.open(echo);
    await harness.accept({ kind: "prompt", prompt: "Go" });
    const write = unwrap(await harness.appendMessage("Unwritten")).entryId;
    expect((await snapshotOf(harness)).pendingWrites).toMatchObject([{ entryId: write }]);
    expect(unwrap(await harness.cancelQueued(write))).toBe("cancelled");
    await harness.resume();

    expect(await turns(harness)).toEqual(["Kept Go"]);
    expect(unwrap(await harness.cancelQueued(kept))).toBe("already_consumed");
    expect(unwrap(await harness.cancelQueued(dropped))).toBe("not_found");
  });

  test("a steer with an aborted context rejects, and writes nothing", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const commits = w.commits.length;
    const reason = new Error("The caller left");
    await expect(harness.steer("X", withAbortSignal(AbortSignal.abort(reason)))).rejects.toBe(reason);
    expect(w.commits).toHaveLength(commits);
    await expectUsable(w);
  });
});
