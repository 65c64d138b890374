// Each text file in transitions/ holds stories. A story is a heading and some inputs, and each input is followed by what it
// gives, indented. Inputs that are joined by `;` share a commit. A line that starts with `given` sets the scene, and
// shows only where it leaves things. The state, waits, inbox and index are shown when they change, and the branch when
// it does anything but grow. `npx vitest run packages/core -u` writes the outputs anew: read the difference.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { INPUTS } from "./stories/inputs.ts";
import { Story } from "./stories/story.ts";

const DIRECTORY = join(import.meta.dirname, "transitions");
const SCRIPTS = readdirSync(DIRECTORY)
  .filter((name) => name.endsWith(".txt"))
  .map((name) => [name, readFileSync(join(DIRECTORY, name), "utf8")]);

test.each(SCRIPTS)("%s", async (name, script) => {
  const played = [];
  let story = await Story.begin();
  for (const line of script.split("\n")) {
    if (line.startsWith("  ")) continue;
    played.push(line);
    if (line.startsWith("## ")) story = await Story.begin();
    else if (line && !line.startsWith("#"))
      played.push(...(await story.play(line)).map((text) => `  ${text}`));
  }
  await expect(played.join("\n")).toMatchFileSnapshot(join(DIRECTORY, name));
});

test("the stories give every input, and reach every state, status of a call and kind of wait", () => {
  const all = SCRIPTS.map(([, script]) => script).join("\n");
  const found = (pattern) => [...new Set([...all.matchAll(pattern)].map(([, name]) => name))].sort();
  expect(found(/(?:^given |^|; )(?:\w+: )?([a-z-]+)/gm)).toEqual(expect.arrayContaining(Object.keys(INPUTS)));
  expect(found(/^ {2}state +\w+ at ([a-z_.]+)/gm)).toHaveLength(13);
  expect(
    found(/\b\w+=(planned|awaiting_approval|awaiting_result|effect_pending|outcome_ready|completed)/g),
  ).toHaveLength(6);
  expect(found(/\bwait\/(\w+)\//g)).toEqual([
    "approval",
    "child",
    "deferred",
    "external",
    "quota",
    "retry",
    "signal",
    "sleep",
  ]);
});
