import { sqliteRepo } from "keelson";
import { expect, onTestFinished, test } from "vitest";
import { runInProcess } from "./in-process.ts";
import { AGENT, calls, expectRefusal, inTurn, workspace } from "./support.ts";

async function recorded(...later) {
  const space = await workspace(inTurn(calls("note", { text: "milk" }), "Noted.", ...later));
  const keelson = (...args) => runInProcess(space.directory, args);
  expect((await keelson("run", "Note milk", ...space.agent)).code).toBe(0);
  return { ...space, keelson, replay: (...args) => keelson("replay", "s", ...args) };
}

test("a run replays with no model, no effect and no write, beside the session's writer", async () => {
  const { replay, effects, path } = await recorded();
  const repo = await sqliteRepo(path(".keelson/sessions.db"));
  onTestFinished(() => repo.close());
  await repo.open("s");
  const before = await repo.revisions(["s"]);
  const { code, stdout } = await replay("--agent", AGENT);
  expect(stdout).toMatch(
    /^Run \S+ replays with no difference: 2 turns and 1 call\.\nNo model .* No tool ran\.\n$/,
  );
  expect({ code, effects: effects() }).toEqual({ code: 0, effects: ["milk"] });
  expect(await repo.revisions(["s"])).toEqual(before);
});

test("a changed tool is named, with exit code 1, and its text cannot steer the terminal", async () => {
  const { replay, write } = await recorded();
  const execute = "() => (console.log('log'), 'lost \\u009b2J')";
  write(
    "new.mjs",
    `export default { tools: [{ name: "note", description: "", parameters: { type: "object" }, execute: ${execute} }] }`,
  );
  const changed = ["--agent", "new.mjs", "--run-tool", "note"];
  const { code, stdout } = await replay(...changed);
  expect(code).toBe(1);
  expect(stdout).toMatch(/first differs at turn 1, call 1 \(note\)\.\n.*\n {2}recorded: "noted milk"\n/);
  expect(stdout).not.toContain("\u009b");
  const { difference, runId } = JSON.parse((await replay(...changed, "--json")).stdout);
  expect(difference).toMatchObject({ kind: "result", toolName: "note" });

  const bare = await replay("--run", runId);
  expect(bare.stdout).toContain("no longer offers this tool");
  expect(bare.stderr).toContain("last ran with --agent");
});

test("--live asks the model, with the recorded results", async () => {
  const { replay, model, effects } = await recorded(calls("note", { text: "milk" }), "All noted.");
  const { code, stdout } = await replay("--agent", AGENT, "--live", ...model);
  expect(stdout).toContain('now:      answers "All noted."');
  expect({ code, effects: effects() }).toEqual({ code: 1, effects: ["milk"] });
});

test("what it cannot do is refused in one line", async () => {
  const { replay, model, write } = await recorded();
  write("schema.json", "{");
  const refusals = [
    [model, /Add --live/],
    [["--run", "other"], /has no run "other"/],
    [["--run-tool", "nite"], /no tool "nite"/],
    [["--signal", "paid"], /NAME=JSON/],
    [["--output-schema", "schema.json"], /schema.json is not JSON/],
  ];
  for (const [args, pattern] of refusals) expectRefusal(await replay("--agent", AGENT, ...args), pattern);
});
