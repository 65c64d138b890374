import { describe, expect, test } from "vitest";
import { custom, operation, pinned, prompt, response } from "../records.ts";
import { IDLE, queued, redact, report, run } from "./redactions.ts";

describe("metadata", () => {
  const metadata = { tenant: "acme", tags: ["a"], none: null };
  const same = { metadata: { none: null, tags: ["a"], tenant: "acme" } };
  const subagent = [
    ...run("a", [prompt("task", 3, "", { parentId: null, ...same }), prompt("nudge", 3, "", same)], same),
    pinned("helper/a"),
  ];
  const own = run(
    "own",
    [prompt("x", 1, "", { metadata }), prompt("second", 1, "", same), response("reply", 2)],
    same,
  );
  const OWN = ["x", "result/own"];

  /** The entries and values that no longer have metadata. */
  async function losersOf(records, id = "x") {
    const { entries, values } = await redact(records, id);
    const changed = Object.entries({ ...entries, ...values }).filter(
      ([name]) => !name.startsWith("admission/"),
    );
    return changed.flatMap(([name, value]) => ((value.body ?? value).metadata ? [] : name)).sort();
  }

  test.each([
    ["a subagent", subagent, ["task", "nudge", "result/a"]],
    [
      "a report and its run",
      run("next", [report("report", 3, "", "helper/a", same), response("more", 4)], same),
      ["report", "result/next"],
    ],
    ["a queued report", [queued(report("report", 3, "", "helper/a", same))], ['inbox/"main"/report']],
    [
      "a run with no prompt",
      run("next", [response("more", 3), prompt("steer", 4, "", same), response("end", 5)], same),
      ["steer", "result/next"],
    ],
    ["what no person said", run("next", [prompt("plain", 3), response("more", 4, [], same)]), ["more"]],
  ])("goes from its run, and from %s", async (_, heirs, losers) => {
    expect(await losersOf([...own, ...heirs])).toEqual([...OWN, "second", ...losers].sort());
  });

  test.each([
    ["has ended", run("next", [custom("note", 3), prompt("y", 3, "", same), response("more", 4)], same)],
    ["had no response", run("next", [prompt("y", 3, "", same)], same)],
    ["is open", [prompt("y", 3, "", same)]],
  ])("stays on its heirs if it is also on the message of a run that %s", async (_, other) => {
    const late = queued(report("report", 3, "", "helper/a", same));
    expect(await losersOf([...own, ...other, ...subagent, late])).toEqual(OWN.toSorted());
  });

  test.each([
    [{ tenant: "other" }],
    [{ tags: { 0: "a" } }],
    [{ tags: "a" }],
    [{ none: {} }],
    [{ more: 1 }],
    [{ none: undefined }],
  ])("stays where it differs by %j", async (difference) => {
    const other = { metadata: { ...metadata, ...difference } };
    const heir = [
      ...run("next", [report("report", 3, "", "helper/a", other)], other),
      queued(report("late", 3, "", "helper/a", other)),
    ];
    expect(await losersOf([...own, ...heir])).toEqual([...OWN, "second"].sort());
  });

  test.each([
    [
      "task",
      [...subagent, ...run("next", [response("more", 4, [], { parentId: null })], same)],
      ["result/a", "task"],
    ],
    [
      "report",
      [...run("a", [report("report", 3, "", "helper/a", same)], same), ...run("next", [], same)],
      ["report", "result/a"],
    ],
  ])("stays elsewhere when a %s goes, which only inherited it", async (id, records, losers) => {
    expect(await losersOf(records, id)).toEqual(losers);
  });

  test("touches an open run that has inherited it, and no other", async () => {
    const having = (meta) => ({ ...IDLE, operation: operation({}, meta) });
    const [alone, shared] = [await redact(own, "x"), await redact([...own, prompt("y", 3, "", same)], "x")];
    expect([alone.touches(having(same)), alone.touches(having({})), shared.touches(having(same))]).toEqual([
      true,
      false,
      false,
    ]);
  });
});
