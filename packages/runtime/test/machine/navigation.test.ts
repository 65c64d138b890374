import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import {
  BACKENDS,
  calls,
  eventually,
  expectUsable,
  history,
  lines,
  requestText,
  snapshotOf,
  tool,
  world,
} from "./support.ts";

const echo = ({ purpose, messages }) => (purpose === "turn" ? `re ${messageText(messages.at(-1))}` : "Notes");
const FIRST = ["user: One", "assistant: re One"];

describe.each(BACKENDS)("navigation on %s", (backend) => {
  /** Two exchanges, and the ids of their four entries. */
  async function talked(summary = "Notes") {
    const w = world(backend);
    const { harness, models } = await w.open((request) =>
      request.purpose === "turn" ? echo(request) : summary,
    );
    await harness.prompt("One");
    await harness.prompt("Two");
    const ids = (await harness.findEntries({ order: "oldestFirst" })).map(({ id }) => id);
    return { w, harness, models, ids };
  }

  test("moves the tip and labels it with no request, and the old branch can be taken up again", async () => {
    const { w, harness, models, ids } = await talked();
    const outcome = unwrap(await harness.navigateTree(ids[1], { label: "fork" }));
    expect(outcome).toMatchObject({ operation: "navigation", fromTipId: ids[3], tipId: ids[1] });
    expect(models.requests).toHaveLength(2);
    await harness.prompt("Other");
    expect(lines(models.requests[2].messages)).toEqual([...FIRST, "user: Other"]);

    const reopened = (await w.open()).harness;
    expect(await reopened.getLabel(ids[1])).toBe("fork");
    await reopened.navigateTree(ids[3]);
    expect(await history(reopened)).toEqual([...FIRST, "user: Two", "assistant: re Two"]);
    await reopened.navigateTree(null);
    expect(await history(reopened)).toEqual([]);
  });

  test("summarises back to the common ancestor, under the target", async () => {
    const { harness, models, ids } = await talked();
    const left = unwrap(await harness.prompt({ prompt: "Other", at: ids[1] })).tipId;
    const options = { summarize: true, label: "back", customInstructions: "Be brief." };
    const { tipId } = unwrap(await harness.navigateTree(ids[3], options));

    const request = models.requests.at(-1);
    expect(request.purpose).toBe("branch_summary");
    expect(requestText(request)).toMatch(
      /<record>\nUser: Other\s+Agent: re Other\s+<\/record>.*Be brief\.$/s,
    );
    expect((await harness.findEntries())[0]).toMatchObject({ id: tipId, parentId: ids[3], fromId: left });
    expect(await harness.getLabel(tipId)).toBe("back");
    await harness.prompt("Three");
    expect(lines(models.requests.at(-1).messages)[4]).toContain("Notes");
  });

  test("going back past a compaction brings the whole history back", async () => {
    const { harness, models, ids } = await talked();
    await harness.compact();
    await harness.navigateTree(ids[1]);
    expect((await snapshotOf(harness)).transcript.map(({ id }) => id)).toEqual(ids.slice(0, 2));
    await harness.prompt("Other");
    expect(lines(models.requests.at(-1).messages)).toEqual([...FIRST, "user: Other"]);
  });

  test("makes no summary when nothing is left behind", async () => {
    const { harness, models, ids } = await talked();
    await harness.navigateTree(ids[1]);
    expect(unwrap(await harness.navigateTree(ids[3], { summarize: true })).tipId).toBe(ids[3]);
    expect(models.requests).toHaveLength(2);
  });

  test("takes a hook's summary", async () => {
    const { harness, models, ids } = await talked();
    harness.hooks.on("before_navigation", ({ messages }) => ({ summary: lines(messages).join() }));
    await harness.navigateTree(ids[1], { summarize: true });
    expect((await harness.findEntries())[0].summary).toBe("user: Two,assistant: re Two");
    expect(models.requests).toHaveLength(2);
  });

  test.each([
    ["declined", "Notes"],
    ["failed", { error: { message: "No" } }],
    ["aborted", { hang: true }],
  ])("one that is %s leaves the tip, and sets no label", async (kind, summary) => {
    const { w, harness, models, ids } = await talked(summary);
    harness.hooks.on("before_navigation", () => ({ decline: kind === "declined" }));
    const moving = harness.navigateTree(ids[1], { summarize: true, label: "fork" });
    if (kind === "aborted") {
      await eventually(() => expect(models.requests).toHaveLength(3));
      await harness.abort();
    }
    expect(unwrap(await moving)).toMatchObject({ kind, tipId: ids[3] });
    expect(await harness.getLabel(ids[1])).toBeUndefined();
    await expectUsable(w);
  });

  test("an unknown target is refused, and nothing is written", async () => {
    const { w, harness } = await talked();
    const commits = w.commits.length;
    expect((await harness.navigateTree("nope")).error.name).toBe("EntryNotFound");
    expect((await harness.prompt({ prompt: "Go", at: "nope" })).error.name).toBe("EntryNotFound");
    await expect(harness.setLabel("nope", "x")).rejects.toMatchObject({ name: "EntryNotFound" });
    expect(w.commits).toHaveLength(commits);
  });

  test("a prompt with `at` moves the tip in its accepting commit, and only once", async () => {
    const { w, harness, ids } = await talked();
    const request = { prompt: "Edited", at: ids[1], operationId: "edit" };
    const commits = w.commits.length;
    await harness.accept({ kind: "prompt", ...request });
    expect(w.commits).toHaveLength(commits + 1);

    const reopened = (await w.open(echo)).harness;
    expect(unwrap(await reopened.prompt(request)).fromTipId).toBe(ids[3]);
    await reopened.prompt(request);
    expect(await history(reopened)).toEqual([...FIRST, "user: Edited", "assistant: re Edited"]);
  });

  test("continue with `at` regenerates an answer", async () => {
    const { harness, ids } = await talked();
    const { tipId } = unwrap(await harness.continue({ at: ids[2] }));
    expect(tipId).not.toBe(ids[3]);
    expect((await harness.findEntries())[0]).toMatchObject({ id: tipId, parentId: ids[2] });
  });

  test("continue is refused when the model would see nothing", async () => {
    const { harness, models } = await world(backend).open(echo);
    expect((await harness.continue()).error.name).toBe("InvalidInput");
    await harness.appendCustomEntry("audit");
    expect((await harness.continue()).error?.name).toBe("InvalidInput");
    expect(models.requests).toEqual([]);
  });

  test("a strict model accepts a prompt at every entry of a batch", async () => {
    const { harness } = await world(backend).open(
      (request, index) => (index === 0 ? calls("look", "look") : echo(request)),
      { tools: [tool("look", () => "Seen")] },
    );
    await harness.prompt("Go");
    const entries = await harness.findEntries();
    expect(entries).toHaveLength(5);
    for (const { id } of entries) {
      expect(unwrap(await harness.prompt({ prompt: "Other", at: id })).kind).toBe("completed");
    }
  });

  test("a lane that starts at an entry shares the history above it, and nothing else", async () => {
    const { harness, ids } = await talked();
    const side = await harness.lane("side", { at: ids[1] });
    await harness.steer("Main only");
    await side.prompt("Aside");
    expect(await history(side)).toEqual([...FIRST, "user: Aside", "assistant: re Aside"]);
    expect((await snapshotOf(harness)).tipId).toBe(ids[3]);
  });
});
