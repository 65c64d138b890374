import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { runInProcess } from "./in-process.ts";
import { workspace } from "./support.ts";

const from = (actor) => ["--actor", actor, "--metadata", JSON.stringify({ name: actor })];
const stored = (actor) => ({ actor, metadata: { name: actor } });

test("run, chat, send and schedule take an actor and metadata, and show names the actor", async () => {
  const { keelson, agent, directory } = await workspace();
  await keelson(["run", "One", ...agent, ...from("ann")]);
  const chat = await keelson(["chat", ...agent, ...from("bob")], { input: "Two\n" });
  expect(chat.stderr).toMatch(/add the run's --metadata to: .* --actor bob/);
  await keelson(["send", "Three", "--session", "s", ...from("cy")]);
  await keelson(["schedule", "daily", "Four", "--cron", "0 9 * * *", "--session", "s", ...from("di")]);

  const show = async (...flags) => (await runInProcess(directory, ["show", "s", ...flags])).stdout;
  expect(JSON.parse(await show("--json"))).toMatchObject({
    transcript: [stored("ann"), {}, stored("bob"), {}],
    queues: { followUp: [{ actor: "cy" }] },
    timers: [stored("di")],
  });
  expect(await show()).toMatch(/^user ann\n.*^user bob\n.*from user cy\n/ms);
});

test.each([
  [["--actor", "a".repeat(257)], /over 256 bytes/],
  [["--actor", "ann", "--actor", "bob"], /given twice/],
  [["--metadata", "{plan:1}"], /not JSON/],
  [["--metadata", "[1]"], /not an object/],
])("a bad actor or metadata is refused before a store is made (%#)", async (flags, problem) => {
  const { keelson, agent, path } = await workspace();
  const { code, stderr } = await keelson(["run", "Hi", ...agent, "--store", "new.db", ...flags]);
  expect([code, stderr, existsSync(path("new.db"))]).toEqual([1, expect.stringMatching(problem), false]);
});
