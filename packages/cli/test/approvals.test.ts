import { expect, test } from "vitest";
import { calls, expectRefusal, inTurn, workspace } from "./support.ts";

test("calls wait with no process alive, and are decided with no agent or model", async () => {
  const long = `${"x".repeat(400)}\u200b`;
  const toolCalls = [{ order: 7, long }, { order: 8 }].map((args) => ({ name: "refund", arguments: args }));
  const { keelson, agent, paste, json, effects, server, model } = await workspace(
    inTurn({ toolCalls }, "One of two."),
  );
  const run = await keelson(["run", "go", ...agent]);
  expect(run.code).toBe(3);

  const [{ status, approvals }] = await json(["ls"]);
  const [first, second] = approvals.map(({ invocationId }) => invocationId);
  expect(status).toBe("waiting");
  expect((await keelson(["ls"])).stdout).toContain(
    `${first}  refund {"order":7,"long":"${"x".repeat(400)}\\u200b"}`,
  );

  expect(await paste(run.stderr, /^ +(.* approve .*)/m)).toMatchObject({ code: 0 });
  expectRefusal(await keelson(["deny", first, "--session", "s"]), /was approved already/);
  expectRefusal(await keelson(["approve", "no-such-call"]), /not waiting for approval\. ls lists/);
  const denied = await keelson(["deny", second, "--by", "auditor", "--reason", "Too old"]);
  expect(denied.stdout).toBe('Denied refund {"order":8}\n');
  expect(effects()).toEqual([]);

  const resumed = await paste(
    `${denied.stderr.trimEnd()} --base-url ${model[3]}`,
    /add the run's --base-url to: (.*)/,
  );
  expect(resumed).toMatchObject({ code: 0, stdout: "One of two.\n" });
  expect(effects()).toEqual(["refund 7"]);
  expect(server.requests[1].messages.at(-1).text).toContain("Too old");
  expect((await keelson(["show"])).stdout).toContain("tool refund (error, denied by auditor)");
});

const delegating = () =>
  inTurn(calls("clerk", { task: "Refund 7" }), calls("refund", { order: 7 }), "Clerk's words.", "Done.");

test("a subagent's call is listed once and approved, and its text is not the answer", async () => {
  const { keelson, agent, json, effects } = await workspace(delegating());
  await keelson(["run", "go", ...agent]);
  const [{ status, approvals }] = await json(["ls", "--pending"]);
  expect(status).toBe("waiting");
  expect(await json(["show"])).toMatchObject({ status: "waiting", operation: { status: "waiting" } });
  expect((await keelson(["show"])).stdout).toMatch(/^Session s: waiting.*\nAlso lane .*: waiting\n/);
  expect(approvals).toMatchObject([{ toolName: "refund" }]);
  expect(await json(["approve", approvals[0].invocationId])).toMatchObject({
    sessionId: "s",
    decision: "approved",
  });
  expect(await keelson(["resume", ...agent])).toMatchObject({ code: 0, stdout: "Done.\n" });
  expect(effects()).toEqual(["refund 7"]);
});

test("abort with no agent also ends a subagent's run", async () => {
  const { keelson, agent, json, effects } = await workspace(delegating());
  await keelson(["run", "go", ...agent]);
  expect((await json(["abort"])).results).toMatchObject([{ lane: "main", kind: "aborted" }]);
  expect(await json(["ls"])).toMatchObject([{ id: "s", status: "idle", pending: false }]);
  expect(effects()).toEqual([]);
});

test("show says what a subagent waits for", async () => {
  const limited = { status: 429, headers: { "retry-after": "3600" } };
  const { keelson, agent } = await workspace(inTurn(calls("clerk", { task: "Refund 7" }), limited));
  expect((await keelson(["run", "go", ...agent])).code).toBe(3);
  expect((await keelson(["show"])).stdout).toMatch(
    /^Session s: unfinished.*\nwaiting for a subagent, on lane (\S+)\nattempt 2 of \d+ is due at [^\n]+, on lane \1\n/s,
  );
});
