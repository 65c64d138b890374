import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { AgentHarness, jsonlRepo, unwrap } from "keelson";
import { fakeClock, scriptedModels } from "keelson/testing";
import { describe, expect, test } from "vitest";
import { gate } from "../../keelson/test/support.ts";
import { runInProcess } from "./in-process.ts";
import { calls, expectRefusal, inTurn, workspace } from "./support.ts";

const AGENT = fileURLToPath(new URL("fixtures/waiting-agent.mjs", import.meta.url));
const SESSION = ["--session", "s"];
const DAY = 86_400_000;
const TIME = String.raw`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d`;

async function waiting(respond) {
  const space = await workspace(respond);
  const texts = (index) => space.server.requests[index].messages.map(({ text }) => text);
  const quick = (args, options) => runInProcess(space.directory, args, options);
  async function json(args) {
    const { code, stdout, stderr } = await quick([...args, "--json"]);
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  }
  return { ...space, agent: [...SESSION, "--agent", AGENT, ...space.model], texts, quick, json };
}

const together = (...replies) => ({ toolCalls: replies.flatMap(({ toolCalls }) => toolCalls) });

test("a run says all that it waits for, and the commands that it prints end each wait", async () => {
  const name = "-paid/it's 7";
  const { keelson, quick, agent, paste, texts, effects, json } = await waiting(
    inTurn(
      together(
        calls("collect", { name, timeoutMs: DAY }),
        calls("ask", { question: "Why?" }),
        calls("ask", { question: "When?" }),
        calls("refund", { order: 7 }),
      ),
      "Settled.",
    ),
  );
  const run = await keelson(["run", "go", ...agent]);
  expect(run.code).toBe(3);
  const [ls, show, [{ waits }]] = [await quick(["ls"]), await quick(["show"]), await json(["ls"])];
  const [, why, when, refund] = waits.map(({ invocationId }) => invocationId);
  for (const output of [run.stderr, ls.stdout, show.stdout])
    expect(output).toMatch(new RegExp(`waiting for the signal "${name}" until ${TIME}\n`));
  expect(ls.stdout).toContain(`  ${why}  needs the result of ask {"question":"Why?"}\n`);
  expect(show.stdout).toContain(`waiting for the result of ${when}\n  ask {"question":"When?"}\n`);

  const signal = /add any value as JSON to: (.*)/.exec(run.stderr)[1];
  expect((await paste(`${signal} '{"cents":500}'`, /(.*)/)).stdout).toBe(`Sent the signal "${name}".\n`);
  const resolve = /add the result to: (.*)/.exec(run.stderr)[1];
  expect(await paste(`${resolve} It broke`, /(.*)/)).toMatchObject({
    stdout: 'Resolved ask {"question":"Why?"}\n',
    stderr: expect.stringContaining("Still waiting: 2 calls."),
  });
  await keelson(["resolve", when, "--error"], { input: "\ufeffNobody\r\nknows\r\n" });
  const misfit = await keelson(["approve", refund, "--args", '{"order":"x"}', "--agent", AGENT]);
  expectRefusal(misfit, /order/);
  const approved = await keelson(["approve", refund, "--args", "-"], { input: '\ufeff{"order": 8}\r\n' });
  expect(approved.stdout).toBe('Approved refund {"order":8}\n');

  expect(await keelson(["resume", ...agent])).toMatchObject({ code: 0, stdout: "Settled.\n" });
  expect(texts(1).slice(2, 5)).toEqual(['{"got":{"cents":500}}', "It broke", "Nobody\nknows"]);
  expect(effects()).toEqual(["refund 8"]);
  const after = (await quick(["show"])).stdout;
  expect(after).toMatch(/tool ask \(error, resolved by \S+\)/);
  expect(after).toMatch(/tool refund \(approved by \S+, edited to \{"order":8\}\)/);
});

test("a typo in an edit that nobody could check costs no call", async () => {
  const { keelson, quick, agent, effects, json } = await waiting(
    inTurn(calls("refund", { order: 7 }), "Done."),
  );
  const approve = async (args) => {
    const [{ waits }] = await json(["ls"]);
    await keelson(["approve", waits[0].invocationId, "--args", args]);
    return quick(["resume", ...agent]);
  };
  await quick(["run", "go", ...agent]);
  expect((await approve('{"order":"8"}')).stderr).toMatch(
    /refund \{"order":7\} \(the last edit was refused: .*order/,
  );
  expect((await approve('{"order":8}')).stdout).toBe("Done.\n");
  expect(effects()).toEqual(["refund 8"]);
});

test("a signal that comes early is kept, once for its id, and a sleep is left to a later resume", async () => {
  const { keelson, quick, agent, texts } = await waiting(
    inTurn("Hello.", calls("collect", { name: "paid" }), calls("nap", { ms: DAY })),
  );
  await quick(["run", "hello", ...agent]);
  const signal = () => quick(["signal", "paid", "1", "--id", "hook", ...SESSION]);
  expect((await signal()).stdout).toContain("Nothing waits for it, so it is kept.");
  expect((await signal()).stdout).toBe("That signal was sent already.\n");
  const run = await keelson(["run", "go", ...agent]);
  expect(texts(2).at(-1)).toBe('{"got":1}');
  expect(run.code).toBe(3);
  expect(run.stderr).toMatch(new RegExp(`sleeping \\("nap"\\) until ${TIME}\nThe run is saved.* resume`));
});

test("the name of a signal or a session cannot forge a command, and the true one can be pasted", async () => {
  const name = "a\n  keelson rm s\n";
  const session = `it's\\\u001b\u202e\u{e0041}é${name}`;
  const { keelson, quick, model, paste } = await waiting(inTurn(calls("collect", { name })));
  const { stderr } = await keelson(["run", "go", "--session", session, "--agent", AGENT, ...model]);
  expect(stderr).toContain(String.raw`waiting for the signal "a\n  keelson rm s\n"`);
  expect(stderr + (await quick(["show"])).stdout).not.toMatch(/^ *keelson rm/m);
  const { stdout } = await paste(stderr, /as JSON to: (.*)/, "bash");
  expect(stdout).toBe(`Sent the signal ${JSON.stringify(name)}.\n`);
});

test("messages are left for now, for later and on a schedule, and can be taken back", async () => {
  const { quick, agent, paste, json, texts, server } = await waiting(() => "Read.");
  const env = { TZ: "Asia/Tokyo" };
  const later = await quick(["send", "Later", "--at", "2100-01-31 09:00", ...SESSION], { env });
  await quick(["schedule", "daily", "Report", "--cron", "0 9 1 1 *", "--timezone", "Asia/Tokyo", ...SESSION]);
  const [[row], ls, show] = [
    await json(["ls"]),
    await quick(["ls"], { env }),
    await quick(["show"], { env }),
  ];
  expect(row).toMatchObject({ status: "scheduled", delayed: { count: 1, nextAt: Date.UTC(2100, 0, 31) } });
  expect(ls.stdout).toContain("1 delayed message, next due at 2100-01-31 09:00:00\n");
  expect(ls.stdout).toMatch(/schedule "daily" \(0 9 1 1 \*, Asia\/Tokyo\) is next due at \d+-01-01 09:00:00/);
  expect(show.stdout).toMatch(/09:00:00\n {2}Report\nmessage \S+ is due at 2100-01-31 09:00:00\n {2}Later\n/);
  expect(await quick(["resume", ...agent])).toMatchObject({
    code: 3,
    stderr: expect.stringContaining("next message is due at"),
  });

  await quick(["send", "Now", "--in", "0h0m", ...SESSION]);
  expect(await quick(["resume", ...agent])).toMatchObject({ code: 0, stdout: "Read.\n" });
  expect([server.requests.length, texts(0)]).toEqual([1, ["Now"]]);
  expect((await paste(later.stderr, /To take it back: (.*)/)).stdout).toMatch(/^Cancelled message/);
  expect((await quick(["unschedule", "daily", ...SESSION])).stdout).toBe('Removed the schedule "daily".\n');
  expect(await json(["ls"])).toMatchObject([{ status: "idle", pending: false }]);
});

test("resume delivers what fell due while no process ran, on any lane", async () => {
  const { quick, path, model, texts } = await waiting(() => "Read.");
  const repo = await jsonlRepo(path("store"));
  const clock = fakeClock(Date.now() - 2 * DAY);
  const session = await repo.create({ id: "s" });
  const { harness } = await AgentHarness.create({ session, clock, models: scriptedModels([]) });
  unwrap(await (await harness.lane("side")).send("Follow up", { notBefore: clock.now() + DAY }));
  await repo.close();
  expect(await quick(["resume", "--store", "jsonl:store", ...model])).toMatchObject({
    code: 0,
    stdout: "Read.\n",
  });
  expect(texts(0)).toEqual(["Follow up"]);
});

test("a bad schedule is refused by its cause, and makes no store", async () => {
  const { quick, path } = await waiting();
  expectRefusal(await quick(["schedule", "a", "Hi", "--cron", "61 * * * *", ...SESSION]), /cron/);
  expect(existsSync(path(".keelson"))).toBe(false);
});

test("a queued message comes before a prompt, and only what is there can be taken back or answered", async () => {
  const { quick, json, agent } = await waiting();
  const { entryId } = await json(["send", "Hi", ...SESSION]);
  expectRefusal(await quick(["run", "go", ...agent]), /has a queued message.* resume /);
  await quick(["cancel", entryId, ...SESSION]);
  expect(await json(["ls"])).toMatchObject([{ status: "idle", pending: false }]);
  expectRefusal(await quick(["cancel", entryId, ...SESSION]), /No message .* waits/);
  expectRefusal(await quick(["unschedule", "none", ...SESSION]), /no schedule "none"/);
  expectRefusal(await quick(["resolve", "none", "Yes"]), /not waiting for a result\. ls lists/);
});

describe("a background subagent", () => {
  /** The clerk asks to refund. The parent starts it, does `next`, and passes its report on. */
  const delegating = (next) => (request) => {
    const last = request.messages.at(-1);
    if (request.messages[0].text === "Refund 7")
      return last.role === "user" ? calls("refund", { order: 7 }) : "Paid.";
    if (last.text === "go") return calls("clerk", { task: "Refund 7" });
    return last.text.includes("Paid.") ? "The clerk has paid." : next;
  };

  test("is shown and answered while its parent is idle, and resume stays for the run that it wakes", async () => {
    const { quick, agent, paste, effects } = await waiting(delegating("Started."));
    const run = await quick(["run", "go", ...agent]);
    expect(run).toMatchObject({ code: 3, stdout: "Started.\n" });
    const [ls, show] = [await quick(["ls"]), await quick(["show"])];
    expect(ls.stdout).toMatch(
      /background, on lane clerk\/\S+: waiting, and times out at [\d :-]{19}\n {2}\S+ {2}refund \{"order":7\}\n/,
    );
    expect(show.stdout).toMatch(/subagent clerk is in the background.*\n {2}Refund 7\nwaiting for approval /);

    await paste(run.stderr, /^ +(.* approve .*)/m);
    expect(await quick(["resume", ...agent])).toMatchObject({ code: 0, stdout: "The clerk has paid.\n" });
    expect(effects()).toEqual(["refund 7"]);
    expect((await quick(["show"])).stdout.match(/^(?:user|subagent clerk)$/gm)).toEqual([
      "user",
      "subagent clerk",
    ]);
  });

  test("goes on beside the others, when resume has reopened them", async () => {
    const clerk = calls("clerk", { task: "Refund 7" });
    const both = gate();
    let asking = 0;
    const { quick, json, agent } = await waiting(({ messages }) => {
      if (messages[0].text === "go") return messages.length === 1 ? together(clerk, clerk) : "Noted.";
      if (messages.length === 1) return calls("refund", { order: 7 });
      // Neither is answered until both have asked.
      if (++asking === 2) both.resolve();
      return both.then(() => "Paid.");
    });
    await quick(["run", "go", ...agent]);
    const [{ approvals }] = await json(["ls"]);
    for (const { invocationId } of approvals) await quick(["approve", invocationId]);
    expect(await quick(["resume", ...agent])).toMatchObject({ code: 0 });
    expect((await quick(["show"])).stdout.match(/^subagent clerk$/gm)).toHaveLength(2);
  });

  test("is asked about in a chat", async () => {
    const { keelson, agent } = await waiting(delegating("Started."));
    expect(await keelson(["chat", ...agent], { input: "go\ny\n" })).toMatchObject({
      code: 0,
      stdout: "Started.\nThe clerk has paid.\n",
    });
  });

  test("outlives abort --keep-background, and ends with an abort of its idle parent", async () => {
    const { quick, agent, json } = await waiting(delegating(calls("nap", { ms: DAY })));
    await quick(["run", "go", ...agent]);
    expect(await quick(["resume", ...agent])).toMatchObject({
      code: 3,
      stderr: expect.stringMatching(/sleeping.*In the background.* approve /s),
    });
    expect((await json(["abort", "--keep-background"])).results).toMatchObject([{ lane: "main" }]);
    expect((await json(["abort"])).results).toMatchObject([{ reportsTo: "main", kind: "aborted" }]);
    expect(await json(["ls"])).toMatchObject([{ status: "idle", pending: false }]);
  });
});

describe("chat", () => {
  test("answers a call, edits an approval and sends a signal, and a bad line loses no question", async () => {
    const { keelson, agent, texts, effects } = await waiting(
      inTurn(calls("ask"), calls("refund", { order: 7 }), calls("collect", { name: "paid" }), "Settled."),
    );
    const lines = [
      "go",
      "/say Hurry",
      "no",
      "e {order",
      'e {"order":"x"}',
      'e {"order":8}',
      "/signal paid [1]",
    ];
    const chat = await keelson(["chat", ...agent], { input: `${lines.join("\n")}\n` });
    expect(chat).toMatchObject({ code: 0, stdout: "Settled.\n" });
    expect(chat.stderr).toMatch(/Needs an answer: ask.*not JSON.*order.*To send it: \/signal "paid"/s);
    expect(texts(1).slice(-2)).toEqual(["no", "Hurry"]);
    expect(texts(3).at(-1)).toBe('{"got":[1]}');
    expect(effects()).toEqual(["refund 8"]);
  });

  test.runIf(process.platform === "linux")(
    "at a terminal, offers arguments to edit and wakes a sleep",
    async () => {
      const { atTerminal, agent, effects } = await waiting(
        inTurn(calls("refund", { order: 7 }), calls("nap", { ms: 100 }), "Over."),
      );
      const chat = atTerminal(["chat", ...agent]);
      await chat.sees("Ctrl-C leaves");
      chat.type("go\r");
      await chat.sees("Approve refund");
      chat.type("e\r");
      await chat.sees('e {"order":7}');
      chat.type("\u007f");
      chat.type("0}\r");
      await chat.sees("Over.");
      expect(effects()).toEqual(["refund 70"]);
    },
  );
});
