// How often and in what order the application's code is asked on the way to a request, and what is then committed.

import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { z } from "zod";
import { settle } from "../observe/helpers.ts";
import { calls, gate, never, results, tool, world } from "./support.ts";

test.each([undefined, "transform_context", "before_request"])(
  "a system prompt's function is asked once for each request, with the hook %s",
  async (hook) => {
    let asked = 0;
    const options = { systemPrompt: async () => `Prompt ${++asked}`, tools: [tool("t", () => "ok")] };
    const { harness, models } = await world().open([calls("t"), "Done"], options);
    if (hook) harness.hooks.on(hook, () => {});
    await harness.prompt("Go");
    expect(models.requests.map(({ systemPrompt }) => systemPrompt)).toEqual(["Prompt 1", "Prompt 2"]);
  },
);

test("one that throws is not asked again, and its run fails with its error", async () => {
  let asked = 0;
  const systemPrompt = () => Promise.reject(new Error(`Broke ${++asked}`));
  const { harness } = await world().open([], { systemPrompt });
  expect(unwrap(await harness.prompt("Go")).error).toEqual({
    code: "configuration_error",
    message: "Preparing the request failed: Broke 1",
  });
});

test.each([
  [" \n", ""],
  [" Half \ud83d", " Half \ufffd"],
])("the system prompt %j is sent as %j", async (given, sent) => {
  const { harness, models } = await world().open(["Done"], { systemPrompt: () => given });
  await harness.prompt("Go");
  expect(models.requests[0].systemPrompt).toBe(sent);
});

test("the small requests after a refusal are marked as probes, and the refused one is not", async () => {
  const { harness, models } = await world().open(scriptedModels([], { refuses: () => true }));
  await harness.prompt("Go");
  const probes = models.requests.map(({ probe }) => probe);
  expect(probes[0]).toBeUndefined();
  expect(probes).toContain(true);
});

test("a conversation's key at the provider is a hash that stays the same, and differs by conversation", async () => {
  const { harness, models } = await world().open(() => "Done");
  const other = await harness.lane("other");
  for (const lane of [harness, harness, other]) await lane.prompt("Go");
  const [first, second, third] = models.requests.map(({ sessionId }) => sessionId);
  expect(first).toMatch(/^[0-9a-f]{32}$/);
  expect([second === first, third === first]).toEqual([true, false]);
});

test.each([
  [128, 1],
  [129, 2],
])("prompts on %i lanes are accepted in %i commits", async (count, commits) => {
  const w = world();
  const { harness } = await w.open();
  const lanes = await Promise.all(Array.from({ length: count }, (_, at) => harness.lane(`lane-${at}`)));
  const before = w.commits.length;
  await Promise.all(lanes.map((lane) => lane.accept({ kind: "prompt", prompt: "Go" })));
  expect(w.commits.length - before).toBe(commits);
});

test("the frames of lanes that stream together are stored in one commit, after 40 ms", async () => {
  const w = world();
  const { harness } = await w.open(() => ({ text: "Half", hang: true }));
  const lanes = await Promise.all(["a", "b", "c"].map((name) => harness.lane(name)));
  const streaming = gate();
  let updates = 0;
  harness.events.on("message_update", () => void (++updates === lanes.length && streaming.resolve()));
  const runs = lanes.map((lane) => lane.prompt("Go"));
  await streaming;
  const before = w.commits.length;
  await w.clock.advance(39);
  expect(w.commits.length).toBe(before);
  const held = gate();
  const busy = harness.session.mutate(() => held);
  await w.clock.advance(1);
  held.resolve();
  await busy;
  await settle();
  expect(w.commits.slice(before).map((writes) => writes.length)).toEqual([3]);
  await Promise.all([...lanes.map((lane) => lane.abort()), ...runs]);
});

test.each([
  [
    "a tool's schema",
    (schema) => [[calls("t")], { tools: [tool("t", () => "ok", { parameters: schema })] }, {}],
  ],
  ["the output schema", (schema) => [["{}"], {}, { output: schema }]],
])("an abort ends a run whose check by %s hangs, and blames no check", async (_, arrange) => {
  const w = world();
  const checking = gate();
  const [script, options, request] = arrange(
    z.object({}).refine(async () => {
      checking.resolve();
      await never();
    }),
  );
  const { harness, models } = await w.open(script, { ...options, limits: { abortGraceMs: 100 } });
  const run = harness.prompt({ prompt: "Go", operationId: "run", ...request });
  await checking;
  unwrap(await harness.requestAbort("run"));
  await w.clock.advance(100);
  expect([unwrap(await run).kind, models.requests.length]).toEqual(["aborted", 1]);
  expect((await results(harness)).map(messageText)).toEqual(
    options.tools ? ["The tool did not run. The run was aborted before this call started."] : [],
  );
});
