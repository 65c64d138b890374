import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { history, world } from "./support.ts";

const fail = () => {
  throw new Error("Broke");
};

async function talked(options) {
  const { harness, models } = await world().open(["Notes"], options);
  await harness.appendCustomEntry("note", "Remember");
  await harness.appendMessage("Hi");
  return { harness, models };
}

describe.each([
  ["a compaction", "before_compaction", "compaction", (harness) => harness.compact()],
  [
    "a navigation",
    "before_navigation",
    "branch_summary",
    (harness) => harness.navigateTree(null, { summarize: true }),
  ],
])("the summary of %s", (_, hook, purpose, summarise) => {
  test("fails with nothing sent or changed, if toProviderMessages throws", async () => {
    const { harness, models } = await talked({ toProviderMessages: fail });
    const { error } = unwrap(await summarise(harness));
    expect(error).toEqual({ code: "summary_failed", message: "toProviderMessages failed: Broke" });
    expect([models.requests, await history(harness)]).toEqual([[], ["custom", "user: Hi"]]);
  });

  test("is asked for with its purpose, and without tools, thinking or caching", async () => {
    const { harness, models } = await talked();
    const told = [];
    harness.hooks.on("transform_context", (event) => void told.push([event.purpose, event.systemPrompt]));
    harness.hooks.on("before_request", (event) => void told.push(event.purpose));
    unwrap(await summarise(harness));
    expect(told).toEqual([[purpose, ""], purpose]);
    expect(models.requests).toMatchObject([
      { purpose, tools: [], thinkingLevel: "off", options: { cacheRetention: "none" } },
    ]);
  });

  test.each([
    [[{}, { decline: false }], "completed", ["Notes"]],
    [[{}, { summary: "Mine" }, { decline: true }], "completed", ["Mine"]],
    [[{ decline: true }, { summary: "Mine" }], "declined", []],
    [[{ decline: true, summary: "" }], "declined", []],
  ])("is decided by the first of %j that says anything", async (answers, kind, summaries) => {
    const { harness } = await talked();
    for (const answer of answers) harness.hooks.on(hook, () => answer);
    expect(unwrap(await summarise(harness)).kind).toBe(kind);
    expect((await harness.findEntries()).flatMap(({ summary }) => summary ?? [])).toEqual(summaries);
  });
});

test("a projector that throws refuses a compaction, and fails a navigation's summary", async () => {
  const { harness, models } = await talked({ entryProjectors: { note: fail } });
  expect((await harness.compact()).error.message).toBe(
    "An entry projector failed (Broke). Mend it, then compact.",
  );
  const { error } = unwrap(await harness.navigateTree(null, { summarize: true }));
  expect(error).toEqual({ code: "summary_failed", message: "An entry projector failed: Broke" });
  expect([models.requests, await history(harness)]).toEqual([[], ["custom", "user: Hi"]]);
});
