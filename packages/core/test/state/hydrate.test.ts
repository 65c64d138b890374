import { addresses, hydrateLanes, readTranscript } from "@keelson/core/internal";
import { jsonSize, write } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  AT,
  all,
  branch,
  CONTEXT,
  completed,
  corrupt,
  HANDLE,
  lane,
  laneAt,
  planned,
  polling,
  response,
  said,
  started,
  stored,
  tools,
  watched,
} from "./states.ts";

const user = said({ role: "user", content: "Hi" });
const note = { type: "custom", customType: "note" };
const FOUR = branch({ a: user, b: user, c: user, d: user });
const ids = (transcript) => transcript.map(({ id }) => id).join(" ");
const hydrate = (session, wanted = undefined, memory = {}) =>
  all(hydrateLanes(session, wanted, CONTEXT, () => memory));

describe("a transcript", () => {
  const read = async (reader, tipId, memory = {}, neededId = undefined) =>
    ids(
      await readTranscript(reader, tipId, { known: new Map(), projectors: {}, ...memory }, CONTEXT, neededId),
    );

  test("starts at the newest compaction, or else at the root", async () => {
    const compacted = branch({ summary: { type: "compaction", retainedTail: [] }, e: user }, "d");
    const session = await stored([], [...FOUR, ...compacted]);
    expect([await read(session, null), await read(session, "d")]).toEqual(["", "a b c d"]);
    expect(await read(session, "e")).toBe("summary e");
  });

  test("ends after `tail` entries or over `transcriptBytes`, but not before an entry that is needed", async () => {
    const session = await stored([], FOUR);
    const bytes = jsonSize(await session.getEntry("d"));
    expect(await read(session, "d", { tail: 2 })).toBe("c d");
    expect(await read(session, "d", { transcriptBytes: bytes - 1 })).toBe("d");
    expect(await read(session, "d", { transcriptBytes: bytes })).toBe("c d");
    expect(await read(session, "d", { tail: 1 }, "b")).toBe("b c d");
    expect(await read(session, "d", { tail: 2 }, "d")).toBe("c d");
  });

  test("shares the entries that are known, and makes its own known only if it is whole", async () => {
    const reader = watched(await stored([], FOUR));
    const known = new Map();
    await read(reader, "d", { known, tail: 1 });
    expect(known.size).toBe(0);
    await read(reader, "b", { known });
    const shared = { ...known.get("a"), timestamp: 2 };
    known.set("a", shared);
    expect([await read(reader, "d", { known }), await read(reader, "c", { known })]).toEqual([
      "a b c d",
      "a b c",
    ]);
    expect(known.get("a")).toBe(shared);
    expect(reader.reads).toEqual(["walkBranch d", "walkBranch b", "walkBranch d"]);
  });
});

describe("the lanes of a session", () => {
  const names = async (...args) => (await hydrate(...args)).map(({ state }) => state.name).join(" ");
  const budgets = {};
  const parent = (...background) => lane({ name: "a", background, budgets });
  const child = (name) => laneAt(AT.starting, { id: name, background: { lane: "a" } }, { name });
  const listed = (name) => ({ id: name, lane: name });

  test("are the open ones and those that are wanted by name, and then their background parents", async () => {
    const idle = [lane(), lane({ name: "b" })];
    const session = await stored([parent(listed("x"), listed("y")), ...idle, child("x"), child("y")]);
    expect(await names(session)).toBe("a b main x y");
    expect(await names(session, ["main", "absent"])).toBe("main x y a");
  });

  test.each([
    ["has ended", [parent(listed("x")), lane({ name: "x" })], "names a run that is not open"],
    ["is another", [parent({ id: "old", lane: "x" }), child("x")], "names a run that is not open"],
    ["is missing from its list", [parent(listed("x")), child("x"), child("y")], "lacks the subagent on y"],
    ["has a parent with no list", [lane({ name: "a" }), child("y")], "lacks the subagent on y"],
  ])("are corrupt if a background run %s", async (_, lanes, problem) => {
    await expect(hydrate(await stored(lanes))).rejects.toMatchObject(
      corrupt(`keelson.background/a ${problem}`, "a"),
    );
  });

  test("are corrupt unless exactly the open ones are marked", async () => {
    const session = await stored([laneAt(AT.starting), lane({ name: "idle" })]);
    for (const name of ["idle", "absent"]) {
      await session.setValue(addresses.pending(name), "op");
      await expect(hydrate(session)).rejects.toMatchObject(
        corrupt(`keelson.lane/${name} names no open operation`, name),
      );
      await session.deleteValue(addresses.pending(name));
    }
    await session.deleteValue(addresses.pending("main"));
    await expect(hydrate(session)).rejects.toMatchObject(corrupt("keelson.pending/lane/main is missing"));
  });

  test("are corrupt if a tip is lost, but not if the store fails", async () => {
    const session = await stored([lane({ tipId: "lost" })]);
    await expect(hydrate(session)).rejects.toMatchObject(
      corrupt("keelson.lane/main leads to a missing entry"),
    );
    const failure = new Error("The disk failed.");
    const walkBranch = () => {
      throw failure;
    };
    await expect(hydrate({ ...watched(session), walkBranch })).rejects.toBe(failure);
  });

  test.each([
    [7, ["walkBranch first", "walkBranch second"]],
    [8, ["walkBranch first", "walkBranch second", "walkBranch first"]],
  ])("share up to 16 MiB of entries, when two have %i each", async (mib, walks) => {
    const large = said({ role: "user", content: "x".repeat(mib * 2 ** 20) });
    const tips = { a: "first", b: "second", c: "first" };
    const lanes = Object.entries(tips).map(([name, tipId]) => lane({ name, tipId }));
    const reader = watched(await stored(lanes, [...branch({ first: large }), ...branch({ second: large })]));
    await hydrate(reader);
    expect(reader.reads.filter((read) => read.startsWith("walkBranch"))).toEqual(walks);
  });
});

describe("the entries that a state names", () => {
  const prompted = [AT.starting, { promptEntryIds: ["prompt", "second"] }];
  const batch = [tools({ result: completed, b: planned })];
  const result = said({ role: "toolResult", content: [] });
  const calls = said(response("pay", "pay"));
  const deferred = (id, role = "assistant") => said({ role, content: [], deferred: id && { ...HANDLE, id } });
  const open = ([phase, meta], entries) =>
    stored([laneAt(phase, meta, { tipId: "tip" })], branch({ root: user, ...entries, tip: note }));

  test.each([
    ["a prompt", prompted, { prompt: user, second: user }, "prompt second tip"],
    ["a batch", batch, { response: calls, result }, "response result tip"],
    ["a deferred response", [polling()], { response: deferred("job") }, "response tip"],
    ["a run with no prompt", [AT.starting], {}, "tip"],
    ["a run that is past its prompt", [AT.checkpoint, prompted[1]], {}, "tip"],
  ])("are read for %s, however short the tail", async (_, state, entries, read) => {
    const [{ transcript }] = await hydrate(await open(state, entries), undefined, { tail: 1 });
    expect(ids(transcript)).toBe(read);
  });

  const NO_HANDLE = "response does not carry the deferred handle";
  const NO_CALL = "response lacks the call to pay";
  const asText = said({ role: "assistant", content: [{ type: "text", name: "pay" }] });

  test.each([
    ["second is not a message of its branch", prompted, { prompt: user }],
    ["second is not a message of its branch", prompted, { prompt: user, second: note }],
    [NO_HANDLE, [polling()], { response: deferred("other") }],
    [NO_HANDLE, [polling()], { response: deferred(undefined) }],
    [NO_HANDLE, [polling()], { response: deferred("job", "user") }],
    [NO_CALL, batch, { response: said(response("pay")), result }],
    [NO_CALL, batch, { response: said(response("pay", "look")), result }],
    [NO_CALL, batch, { response: said({ ...calls.message, role: "user" }), result }],
    [NO_CALL, [AT.tools], { response: asText }],
    ["result is not a tool result", batch, { response: calls, result: user }],
  ])("are corrupt if the entry %s (%#)", async (problem, state, entries) => {
    await expect(hydrate(await open(state, entries))).rejects.toMatchObject(corrupt(`entry ${problem}`));
  });
});

test("a response that never settled comes with its frames, merged", async () => {
  const state = laneAt(AT["assistant.effect_pending"]);
  const session = await stored([state]);
  const frame = (delta) => ({ type: "text_delta", contentIndex: 0, delta });
  await session.commit(
    ["He", "llo"].map((text) => write.append(addresses.frames("response"), [frame(text)])),
  );
  expect(await hydrate(session)).toEqual([
    { state, transcript: [], frames: [frame("Hello")], toolUpdates: new Map() },
  ]);
});

test("only the calls that are running come with their checkpoints", async () => {
  const state = laneAt(tools({ a: started, b: started, c: planned }), {}, { tipId: "response" });
  const session = await stored([state], branch({ response: said(response("pay", "pay", "pay")) }));
  const output = { content: [{ type: "text", text: "Half done" }] };
  await session.commit(["b", "c"].map((id) => write.set(addresses.toolCheckpoint(id), output)));
  const [{ frames, toolUpdates }] = await hydrate(session);
  expect([frames, toolUpdates]).toEqual([[], new Map([["b", output]])]);
});
