import { standIn } from "@keelson/runtime";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { workRows } from "../../../session/test/work-rows.ts";
import { BACKENDS } from "../support.ts";
import { DAY, flow, said, show } from "./waiting-flow.ts";

describe.each(BACKENDS)("sleeps and signals on %s", (backend) => {
  test("a tool bills once, waits for its signal, sleeps, and leaves nothing behind", async () => {
    const log = [];
    const w = await flow(
      async (call) => {
        try {
          await call.step("bill", () => void log.push("bill"));
          const paid = await call.waitFor("paid", { timeoutMs: 3 * DAY });
          await call.sleep("settle", DAY);
          return show(paid);
        } finally {
          log.push("finally");
        }
      },
      { backend, timeoutMs: 1000 },
    );
    const start = w.clock.now();
    const waits = [{ kind: "signal", name: "paid", until: start + 3 * DAY }];
    expect(unwrap(await w.start())).toMatchObject({ kind: "suspended", reason: "waiting", waits });
    expect((await w.harness.watch()).snapshot.operation).toMatchObject({ status: "waiting", waits });
    expect(await w.repo.scanIndex({ prefix: "due/" })).toMatchObject([{ value: start + 3 * DAY }]);
    expect(w.clock.timers).toEqual([]);

    await w.clock.advance(DAY);
    expect([unwrap(await w.resume()).waits, w.commits]).toMatchObject([waits, []]);
    await w.signal("paid", { cents: 500 });
    expect(await workRows(w.repo)).toMatchObject([{ value: 0 }]);
    expect(unwrap(await w.resume()).waits).toMatchObject([{ kind: "sleep", until: start + 2 * DAY }]);
    await w.clock.advance(DAY);
    expect(said(await w.resume())).toBe('{"cents":500}');
    expect([log, await w.kept(), await w.leftovers()]).toEqual([["bill", "finally"], [], []]);
  });

  test("signals that come before their waits are kept, and taken oldest first, whatever their name", async () => {
    const name = `a/"\u0000\n${"long".repeat(2000)}`;
    const w = await flow(
      async (call) =>
        show([await call.waitFor(name), ...(await Promise.all([1, 2].map(() => call.waitFor(name))))]),
      { backend },
    );
    for (const sent of [undefined, null, 0, "spare"]) await w.signal(name, sent);
    await w.signal("a", "other");
    expect(said(await w.start())).toBe("[true,null,0]");
    expect(await w.kept()).toEqual(["other", "spare"]);
  });

  test("a race keeps its winner in every later entry, even when the others have ended since", async () => {
    const winners = [];
    const w = await flow(
      async (call) => {
        const all = [call.waitFor("a"), call.sleep("nap", DAY).then(() => "nap"), call.waitFor("b")];
        winners.push(await Promise.race(all));
        await Promise.all(all);
        await call.sleep("after", DAY);
        return "done";
      },
      { backend },
    );
    await w.start();
    await w.signal("b", "b");
    await w.signal("a", "a");
    await w.clock.advance(2 * DAY);
    await w.resume();
    await w.clock.advance(DAY);
    expect([said(await w.resume()), winners]).toEqual(["done", ["b", "b"]]);
  });

  test("a stand-in stores a signal, and an export carries it with the waits and their order", async () => {
    const w = await flow(
      async (call) => {
        const first = await Promise.race([call.waitFor("a"), call.waitFor("b")]);
        return show([first, await call.waitFor("c"), await call.waitFor("a"), await call.waitFor("a")]);
      },
      { backend },
    );
    await w.start();
    await w.signal("b", "b");
    await w.signal("a", "a1");
    await w.resume();
    const lane = await standIn(await w.session(), { clock: w.clock });
    unwrap(await lane.signal("c", "c", { id: "hook" }));
    await lane.close();

    const records = [];
    for await (const record of w.repo.export("s")) records.push(record);
    await w.repo.delete("s");
    expect(await workRows(w.repo)).toEqual([]);
    await w.repo.import("s", records);
    expect((await w.signal("c", "c", { id: "hook" })).duplicate).toBe(true);
    await w.signal("a", "a2");
    expect(said(await w.resume())).toBe('["b","c","a1","a2"]');
  });
});
