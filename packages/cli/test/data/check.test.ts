import { existsSync, readFileSync } from "node:fs";
import { addresses } from "@keelson/core";
import { entryLabel, subagent, value, write } from "keelson";
import { laneHead } from "keelson/core";
import { expect, test } from "vitest";
import { calls, tool } from "../../../keelson/test/support.ts";
import { STORES, workspace } from "./support.ts";

const { pending, result, state, memo, frames, outbox, inboxItem, laneDue } = addresses;
const row = (key) => value("keelson.index", key);
const entry = { id: "bad", parentId: null, timestamp: 0, type: "message", message: { role: "user" } };

/** Each session has ended the operation `ended`, has `open` open, and then gets one wrong write, or one to its row with a prefix. */
const FAULTS = [
  [write.set(state("ended"), {}), "keelson.op.state/ended is left over"],
  [write.set(memo("call", "step"), {}), "keelson.op.memo/call/step is left over"],
  [write.append(frames("response"), []), "keelson.op.frames/response is left over"],
  [write.set(pending("side"), "ended"), "keelson.pending/lane/side is left over"],
  [write.delete(pending("main")), 'operation "open" of lane "main" is not marked as pending'],
  [write.set(result("open"), { tipId: null }), "is open, and has a result too"],
  [write.delete(state("open")), 'Lane "main" is corrupt: keelson.op.state/open is missing'],
  [write.set(laneHead("side"), { tipId: "gone" }), "keelson.lane/side leads to a missing entry"],
  [write.set(addresses.admission("lost"), {}), "keelson.admission/lost is neither open nor ended"],
  [write.set(result("old"), { tipId: "gone" }), "keelson.result/old names a missing entry"],
  [write.set(outbox("lost"), "lost"), "waits to deliver a missing result"],
  [write.set(inboxItem("side", "item"), {}), "is queued on no lane"],
  [write.set(addresses.schedule("main", "schedule/s"), {}), "no lane counts it among its timers"],
  [write.set(addresses.timersMark("main"), 5), "lane.timers/main does not match that lane's timers"],
  [write.set(entryLabel("gone"), "Label"), "keelson.label/gone labels a missing entry"],
  [write.delete(laneDue(0, "main")), "keelson.pending/lane/main has no row in the index"],
  [write.set(laneDue(5, "side"), 5), "keelson.index/due/0000000000000005/lane/side is left over"],
  [write.set(laneDue(0, "main"), 5), "holds another time than it names"],
  [write.set(row("run/failed/0000000000000005/lost"), {}), "is left over: there is no such run"],
  [write.set(row("upcoming/sleep/0000000000000005/lost"), {}), "there is no such timer or wait"],
  [write.set(row("failed"), "ended"), "keelson.index/failed is left over"],
  [write.set(row("operation/aborting/open"), 0), "operation/aborting/open is left over"],
  [write.set(row("spend/0000000000000005/1"), null), "spend/0000000000000005/1 does not match the ledger"],
  [
    write.usage({ id: "stray", timestamp: 5, lane: "main", source: "tool" }),
    "leaves out 1 of the ledger's rows",
  ],
  [["run/resumable/", write.delete], 'run "open" lacks a row in the index'],
  [["run/completed/", write.delete], 'run "ended" lacks a row in the index'],
  [["run/completed/", (at, was) => write.set(at, { ...was, costUsd: 5 })], "ended does not match its run"],
  [["spend/", write.delete], "so spend is too low"],
  [["spend/", (at, was) => write.set(at, { ...was, sums: {} })], "does not match the ledger"],
  [write.entry(entry), "is malformed: message.content"],
];

test.each(STORES)("each fault in %s is reported once, with its session and place", async (store) => {
  const w = workspace();
  const idOf = (index) => `s${10 + index}`;
  for (const [index, [fault]] of [...FAULTS, []].entries()) {
    await w.agent(store, idOf(index), { script: ["Hi"] }, async (harness, { session }) => {
      await harness.prompt({ prompt: "One", operationId: "ended" });
      await harness.accept({ kind: "prompt", prompt: "Two", operationId: "open" });
      if (Array.isArray(fault)) {
        const [found] = await session.scanValues(row(fault[0]));
        await session.commit([fault[1](row(found.key), found.value)]);
      } else if (fault) await session.commit([fault]);
      else expect((await harness.schedule("sound", { cron: "@daily", message: "Tick" })).ok).toBe(true);
    });
  }
  const { code, stdout } = await w.run("check", "--store", store, "--json");
  expect(code).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject({
    sessions: FAULTS.length + 1,
    problems: FAULTS.map(([, text], index) => ({
      session: idOf(index),
      problem: expect.stringContaining(text),
    })),
  });
  expect(await w.ok("check", "--store", store, "--session", idOf(FAULTS.length))).toMatch(
    /^Checked 1 session and \d+ records: no problems\.\n$/,
  );
});

test("no state of a sound session is a problem", async () => {
  const w = workspace();
  const work = async (_, call) => {
    call.update("Halfway", { checkpoint: true });
    return call.step("a/b", () => "Done");
  };
  const tools = [tool("work", work), subagent({ name: "child", description: "Helps", systemPrompt: "Help" })];
  const script = [
    { error: { message: "Busy", retryable: true } },
    calls("work", "work"),
    { toolCalls: [{ name: "child", args: { task: "Task" } }] },
    ...["Found", "Done", "Summary", "Left"],
  ];
  let copies = 0;
  const options = { script, tools, drive: "manual", outbox: true, retry: { baseDelayMs: 0 } };
  await w.repo("store.db", async (repo) => {
    await w.agent("store.db", "s", options, async (harness) => {
      const starts = [
        () => harness.prompt({ prompt: "Go", operationId: "a/b" }),
        () => harness.compact(),
        () => harness.navigateTree(null, { summarize: true }),
      ];
      for (const start of starts) {
        let step = await start();
        await harness.nextRun("Queued");
        for (; step.value.kind === "action_required"; step = await harness.executeAction()) {
          await repo.import(`copy-${copies++}`, repo.export("s"));
        }
        expect(step.value.kind).toBe("completed");
      }
    });
  });
  expect(copies).toBeGreaterThan(15);
  expect(await w.ok("check", "--store", "store.db")).toContain(`Checked ${copies + 1} sessions`);
});

test("damage to a JSONL store is named by file and line, and left as it is", async () => {
  const w = workspace();
  for (const id of ["bad", "good"]) await w.chat("jsonl:store", id);
  const damaged = w.read("store/bad.jsonl").replace("Hello", "Jello");
  w.write("store/bad.jsonl", damaged);
  w.write("store/good copy.jsonl", w.read("store/good.jsonl"));
  const line = damaged.split("\n").findIndex((text) => text.includes("Jello")) + 1;

  const { code, stdout } = await w.run("check", "--store", "jsonl:store");
  expect(code).toBe(1);
  expect(stdout.trim().split("\n")).toEqual([
    expect.stringContaining("good copy.jsonl"),
    expect.stringMatching(new RegExp(`^Session "bad": .*bad\\.jsonl\\D+${line}\\b`)),
    expect.stringMatching(/^Checked 2 sessions .*: 2 problems/),
  ]);
  expect(w.read("store/bad.jsonl")).toBe(damaged);
});

test("a damaged SQLite page is a finding, and a missing store is an error", async () => {
  const w = workspace();
  expect(await w.refused("check", "--store", "store.db")).toContain("There is no Keelson store");
  expect(existsSync(w.path("store.db"))).toBe(false);

  await w.chat("store.db", "s");
  const bytes = readFileSync(w.path("store.db"));
  const pageBytes = bytes.readUInt16BE(16);
  const page = Math.floor(bytes.indexOf("Hello") / pageBytes) * pageBytes;
  w.write("store.db", bytes.fill(0xff, page, page + pageBytes));
  const { code, stdout } = await w.run("check", "--store", "store.db");
  expect(code).toBe(1);
  expect(stdout).toMatch(/^\S*store\.db/);
  expect(stdout).toContain('Session "s": ');
});
