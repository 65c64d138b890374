import { mkdirSync } from "node:fs";
import { expect, test } from "vitest";
import { calls, expectRefusal, NEVER, workspace } from "./support.ts";

const DOWN = { status: 503, body: { error: { message: "Overloaded" } } };
const SPENT = { status: 429, body: { error: { code: "insufficient_quota", message: "No credit" } } };

test("a run that is killed while its second fallback answers goes on with the command that show prints", async () => {
  let isKilled = false;
  const w = await workspace(({ body, messages }) => {
    if (body.model !== "third") return body.model === "test" ? DOWN : SPENT;
    if (messages.length === 1) return calls("note", { text: "once" });
    return isKilled ? "Noted." : { text: ["Half", NEVER] };
  });
  const first = w.start(["run", "Go", ...w.agent, "--fallback", "local/second", "--fallback", "local/third"]);
  await expect.poll(() => w.server.requests.length, { timeout: 40_000 }).toBe(4);
  await first.sees("Asking local/third, since local/test has just failed.");
  expect((await first.kill("SIGKILL")).stderr).toMatch(/Falling back on local\/second, after: .*Overloaded/);
  isKilled = true;

  const { stdout } = await w.keelson(["show"]);
  expect(stdout).toMatch(
    /^assistant \(failed: .*^assistant \(local\/second, failed: .*^assistant \(local\/third\)$/ms,
  );
  const resumed = await w.paste(`${stdout.trimEnd()} --base-url ${w.server.url}/v1`, /--base-url to: (.*)/);
  expect(resumed).toMatchObject({ code: 0, stdout: "Noted.\n" });
  // A new process has no cool-down.
  const round = ["test", "second", "third"];
  expect(w.server.requests.map(({ body }) => body.model)).toEqual([...round, "third", ...round]);
  expect(w.effects()).toEqual(["once"]);
});

test("an unknown fallback is refused, with why the project's 0.x of the successor is no help", async () => {
  const w = await workspace();
  mkdirSync(w.path("node_modules/@earendil-works/pi-ai"), { recursive: true });
  w.write("node_modules/@earendil-works/pi-ai/package.json", '{ "version": "0.74.0" }');
  expectRefusal(
    await w.keelson(["run", "Go", ...w.model, "--fallback", "anthropic/claude-sonnet-5-6"]),
    /The fallback anthropic\/claude-sonnet-5-6 is unknown.*AI SDK.*pi-ai 0\.74\.0, which is too old/,
  );
});
