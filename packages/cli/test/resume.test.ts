import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { join as shellJoin } from "shlex";
import { expect, test } from "vitest";
import { AGENT, calls, expectRefusal, inTurn, NEVER, workspace } from "./support.ts";

const MCP_SERVER = fileURLToPath(new URL("fixtures/mcp-server.mjs", import.meta.url));

test.each([
  ["SIGINT", 130],
  ["SIGTERM", 143],
])("%s in mid-answer prints a command that finishes the run when pasted", async (signal, code) => {
  const { start, paste, model, server } = await workspace(inTurn({ text: ["Half", NEVER] }, "Whole."));
  const run = start([
    "run",
    "go",
    "--session",
    "-it's $HOME",
    "--store",
    "jsonl:my store",
    "--agent",
    AGENT,
    ...model,
  ]);
  await expect.poll(() => server.requests, { timeout: 40_000 }).toHaveLength(1);
  const stopped = await run.kill(signal);
  expect(stopped).toMatchObject({ code, stdout: "" });
  const resumed = await paste(stopped.stderr);
  expect(resumed, resumed.stderr).toMatchObject({ code: 0, stdout: "Whole.\n" });
});

test("after a kill in mid-tool, resume shows where it was and does not run the tool again", async () => {
  const { start, keelson, agent, effects, server } = await workspace(inTurn(calls("slow"), "I will check."));
  const run = start(["run", "go", ...agent]);
  await run.sees("half way");
  await expect.poll(async () => (await keelson(["show"])).stdout, { timeout: 40_000 }).toContain("half way");
  await run.kill("SIGKILL");

  expectRefusal(
    await keelson(["run", "other", ...agent]),
    /has an unfinished run.* abort --session s.* resume --session s/,
  );
  const resumed = await keelson(["resume", ...agent.slice(2)]);
  expect(resumed).toMatchObject({ code: 0, stdout: "I will check.\n" });
  expect(resumed.stderr).toMatch(/Where it stopped:\n {2}started slow \{\}\n.*half way/s);
  expect(effects()).toEqual(["slow"]);
  expect(server.requests[1].messages.at(-1).text).toMatch(/unknown/);
  expectRefusal(await keelson(["resume", ...agent]), /no unfinished run/);
});

async function interrupted(...replies) {
  const space = await workspace(inTurn(calls("stuck"), ...replies));
  const run = space.start(["run", "go", ...space.agent]);
  await run.sees("→ stuck");
  expect((await run.kill("SIGINT")).code).toBe(130);
  return space;
}

test("a run does not go on as another agent, or on another server", async () => {
  const { keelson, agent, model, write, json, server } = await interrupted();
  const before = await json(["show"]);
  write("other.mjs", "export default {}");
  expectRefusal(await keelson(["resume", ...model]), /started with --agent .*agent\.mjs\. Pass that again/);
  expectRefusal(
    await keelson(["resume", "--agent", "other.mjs", ...model]),
    /missing now: note, slow, refund/,
  );
  expectRefusal(
    await keelson(["resume", ...agent, "--model", "local/other"]),
    /local\/test, not local\/other/,
  );
  expectRefusal(await keelson(["resume", "--agent", AGENT]), /last ran with --base-url/);
  expect(await json(["show"])).toEqual(before);
  expect(server.requests).toHaveLength(1);
});

test("--force goes on with what there is, and the session can have its tools and model back", async () => {
  const { keelson, agent, model, server } = await interrupted("Forced.", "Back.");
  const forced = await keelson(["resume", "--force", ...model, "--model", "local/other"]);
  expect(forced).toMatchObject({ code: 0, stdout: "Forced.\n" });
  expect(forced.stderr).toMatch(/local\/other in place of local\/test\.\nGoing on without note, slow/);
  await keelson(["run", "again", ...agent]);
  const [first, second, third] = server.requests.map(({ body, tools }) => [body.model, tools]);
  expect([second, third]).toEqual([["other", []], first]);
});

test("abort needs no agent, and the session takes the next prompt", async () => {
  const { keelson, agent } = await interrupted("Next.");
  expect(await keelson(["abort", "s"])).toMatchObject({
    code: 0,
    stdout: "Aborted the run of session s, lane main.\n",
  });
  expectRefusal(await keelson(["abort", "s"]), /nothing to abort/);
  expect(await keelson(["run", "next", ...agent])).toMatchObject({ code: 0, stdout: "Next.\n" });
});

test("an outage suspends the run after five attempts, and ls and show say until when", async () => {
  const longer = { status: 503, headers: { "retry-after": "50" } };
  const { keelson, model, path } = await workspace((_, index) => (index < 4 ? { status: 503 } : longer));
  writeFileSync(path("hasty.mjs"), "export default { retry: { baseDelayMs: 1 } };");
  const { code, stderr } = await keelson(["run", "go", "--session", "s", "--agent", "hasty.mjs", ...model]);
  expect(code).toBe(3);
  const [, time] = /down or busy, so the run waits until (.{19})\. It gives up at \d{4}-/.exec(stderr);
  expect((await keelson(["ls"])).stdout).toContain(`waits for its provider until ${time}`);
  expect((await keelson(["show", "s"])).stdout).toContain(`attempt 6 is due at ${time}`);
});

test("a long Retry-After suspends the run, with the time to come back", async () => {
  const { keelson, agent } = await workspace(() => ({ status: 429, headers: { "retry-after": "3600" } }));
  const { code, stderr } = await keelson(["run", "go", ...agent]);
  expect(code).toBe(3);
  expect(stderr).toMatch(/asked to wait until \d{4}-.*\nThe run is saved/);
});

test.each([
  ["a password", "--base-url", (url) => url.replace("//", "//me:made-up@")],
  ["a query", "--base-url", (url) => `${url}/v1?key=made-up`],
  ["a path", "--base-url", (url) => `${url}/made-up/v1`],
  ["an argument", "--mcp", () => shellJoin([process.execPath, MCP_SERVER, "--key", "made-up"])],
])("a key in %s of %s is not printed in the command to paste", async (_where, flag, valueFor) => {
  const { keelson, agent, server } = await workspace();
  const { stderr } = await keelson(["run", "go", "--step", ...agent, flag, valueFor(server.url)]);
  expect(stderr).toContain(`To go on, add the run's ${flag} to: `);
  expect(stderr).not.toContain("made-up");
});

test("compact summarises, and show --all still has what it replaced", async () => {
  const { keelson, agent, server } = await workspace(inTurn("First.", "Second.", "The summary."));
  for (const prompt of ["one", "two"]) await keelson(["run", prompt, ...agent]);
  expect(await keelson(["compact", "--instructions", "Keep the numbers", ...agent])).toMatchObject({
    code: 0,
  });
  expect(JSON.stringify(server.requests[2].body)).toContain("Keep the numbers");
  const { stdout } = await keelson(["show"]);
  expect(stdout).toMatch(/summary of \d+ earlier tokens\n {2}The summary\./);
  expect(stdout).not.toContain("First.");
  expect((await keelson(["show", "--all"])).stdout).toMatch(/First\..*The summary\./s);
});

test("a compaction that was interrupted resumes with its model alone", async () => {
  const { keelson, start, paste, agent, model, server, json } = await workspace(
    inTurn("First.", "Second.", { text: [NEVER] }, "The summary."),
  );
  for (const prompt of ["one", "two"]) await keelson(["run", prompt, ...agent]);
  const compact = start(["compact", "s", ...model]);
  await expect.poll(() => server.requests, { timeout: 40_000 }).toHaveLength(3);
  expect(await paste((await compact.kill("SIGINT")).stderr)).toMatchObject({ code: 0 });
  expect((await json(["show"])).transcript[0]).toMatchObject({ type: "compaction", summary: "The summary." });
});
