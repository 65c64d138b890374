import { messageText, newEntryId, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { BACKENDS, calls, expectUsable, history, results, tool, world } from "./support.ts";

const MIB = 1024 * 1024;
const nested = (depth) => JSON.parse(`${"[".repeat(depth)}${"]".repeat(depth)}`);
const refused = (message) => ({ error: { name: "InvalidInput", message: expect.stringMatching(message) } });

describe.each(BACKENDS)("input on %s", (backend) => {
  test("that is empty, malformed or too deep is refused, and nothing is written", async () => {
    const w = world(backend);
    const { harness } = await w.open();
    const commits = w.commits.length;
    expect(await harness.prompt(" \n")).toMatchObject(refused(/prompt is empty/));
    expect(await harness.steer("")).toMatchObject(refused(/message is empty/));
    expect(await harness.prompt(undefined)).toMatchObject(refused(/undefined/));
    expect(await harness.followUp({ role: "system", content: "x" })).toMatchObject(refused(/role/));
    expect(await harness.prompt("Go", [{ type: "image" }])).toMatchObject(refused(/not valid/));
    expect(await harness.prompt({ prompt: "Go", limits: { maxTurn: 1 } })).toMatchObject(
      refused(/"maxTurn" is not/),
    );
    expect(await harness.appendCustomEntry("note", nested(257))).toMatchObject(refused(/256 levels/));
    expect(await harness.appendCustomEntry("note", 1n)).toMatchObject(refused(/JSON/));
    expect(w.commits).toHaveLength(commits);
    await expectUsable(w);
  });

  test("at the depth limit is stored, though the runtime's records wrap it deeper", async () => {
    const w = world(backend);
    const first = (await w.open()).harness;
    await first.accept({ kind: "prompt", prompt: "Go" });
    const { entryId } = unwrap(await first.appendCustomEntry("note", nested(256)));
    const { harness, session } = await w.open(["Done"]);
    await harness.resume();
    expect((await session.getEntry(entryId)).data).toEqual(nested(256));
  });

  test("from the model that is too deep ends its run, and no tool sees it", async () => {
    const w = world(backend);
    let runs = 0;
    const { harness } = await w.open([{ toolCalls: [{ name: "take", args: { deep: nested(300) } }] }], {
      tools: [tool("take", () => runs++)],
    });
    expect(unwrap(await harness.prompt("Go")).error.message).toMatch(/256 levels/);
    expect(runs).toBe(0);
    await expectUsable(w);
  });

  test("under one operationId runs once, and another request under it is refused", async () => {
    const w = world(backend);
    const request = { prompt: "Go", operationId: "run" };
    const first = unwrap(await (await w.open(["Done"])).harness.prompt(request));
    await w.clock.advance(1000);
    const { harness } = await w.open();
    const side = await harness.lane("side");
    await harness.accept({ kind: "prompt", prompt: "Busy now" });
    const commits = w.commits.length;

    expect(unwrap(await harness.prompt(request))).toStrictEqual(first);
    expect((await harness.prompt({ ...request, prompt: "Other" })).error.name).toBe("OperationConflict");
    expect((await side.prompt(request)).error.name).toBe("OperationConflict");
    expect(w.commits).toHaveLength(commits);
  });
});

// These are refused before storage is reached, so one backend shows it.
describe("limits on size", () => {
  test("a message or result over 64 MiB is refused", async () => {
    const huge = "x".repeat(64 * MIB);
    const { harness } = await world().open([calls("dump"), "Done"], { tools: [tool("dump", () => huge)] });
    expect(await harness.prompt(huge)).toMatchObject(refused(/64 MiB/));
    expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
    expect(messageText((await results(harness))[0])).toMatch(/did run.*64 MiB/);
  });

  test("an inbox holds 128 MiB, and takes more once some is cancelled", async () => {
    const { harness } = await world().open();
    const large = "x".repeat(43 * MIB);
    const { entryId } = unwrap(await harness.steer(large));
    unwrap(await harness.followUp(large));
    expect(await harness.nextRun(large)).toMatchObject(refused(/is full/));
    await harness.cancelQueued(entryId);
    expect((await harness.nextRun(large)).ok).toBe(true);
  });

  test("an inbox holds 10,000 items, and a run takes them all", async () => {
    const w = world();
    const { entryId } = unwrap(await (await w.open()).harness.nextRun("x"));
    // Copies of one stored item fill the inbox far sooner than 9,998 more calls would.
    const stored = JSON.stringify(w.commits.at(-1));
    const copy = () => JSON.parse(stored.replaceAll(entryId, newEntryId(w.clock.now())));
    await (await w.session()).commit(Array.from({ length: 9998 }, copy).flat());

    const { harness } = await w.open(["Done"]);
    unwrap(await harness.nextRun("x"));
    expect(await harness.steer("x")).toMatchObject(refused(/is full/));
    await harness.prompt("Go");
    expect(await history(harness)).toHaveLength(10_002);
  });
});

test("stream options that cannot be stored are refused, and cause no fault", async () => {
  const { harness } = await world().open(["Done"]);
  await expect(harness.setStreamOptions({ maxTokens: 10n })).rejects.toMatchObject({ name: "InvalidInput" });
  expect(unwrap(await harness.prompt("Go")).kind).toBe("completed");
});
