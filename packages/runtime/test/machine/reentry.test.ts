import { setImmediate } from "node:timers/promises";
import { crashAtEveryCommit, scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { gate, obedient, until } from "../support.ts";
import { DAY, flow, safe, said, show } from "./waiting-flow.ts";

/** Starts the tool, and lets a day pass whenever it stops. */
async function afterDays(w, days) {
  let outcome = await w.start();
  for (let day = 0; day < days; day++) {
    expect(unwrap(outcome).kind).toBe("suspended");
    await w.clock.advance(DAY);
    outcome = await w.resume();
  }
  return said(outcome);
}

describe("an entry of a tool", () => {
  test("the loser of a race takes no signal, so a loop misses none", async () => {
    const w = await flow(async (call) => {
      const seen = [];
      while (seen.length < 4) {
        const tagged = call.waitFor("b").then((sent) => `b${sent}`);
        seen.push(
          await Promise.race([call.waitFor("a"), tagged, call.sleep("idle", DAY).then(() => "idle")]),
        );
        await call.sleep("rest", 1000);
      }
      return show(seen);
    });
    await w.start();
    const acts = [() => w.clock.advance(DAY), () => w.signal("b", 1), () => w.signal("a", "a2")];
    for (const act of acts) {
      await act();
      expect(unwrap(await w.resume()).waits).toMatchObject([{ name: "rest" }]);
      if (act === acts.at(-1)) await w.signal("b", 3);
      await w.clock.advance(1000);
      await w.resume();
    }
    await w.clock.advance(1000);
    expect(said(await w.resume())).toBe('["idle","b1","a2","b3"]');
  });

  test("a wait that lost one race can win the next, with a signal that came in between", async () => {
    const w = await flow(async (call) => {
      const paid = call.waitFor("paid");
      for (let day = 1; ; day++) if (await Promise.race([paid, call.sleep("day", DAY)])) return `day ${day}`;
    });
    await w.start();
    for (let day = 1; day <= 5; day++) {
      await w.clock.advance(DAY);
      if (day < 5) expect(unwrap(await w.resume()).waits).toHaveLength(2);
    }
    await w.signal("paid");
    expect(said(await w.resume())).toBe("day 6");
  });

  test("steps beside a wait finish first, and one that wins a race keeps it and leaves the signal", async () => {
    const [work, winners] = [gate(), []];
    const w = await flow(async (call) => {
      const signal = call.waitFor("a");
      winners.push(await Promise.race([signal, call.step("work", () => work)]));
      await call.sleep("nap", DAY);
      await signal;
      await call.sleep("nap", DAY);
    });
    const run = w.start();
    await w.clock.advance(1);
    await w.harness.signal("a", "signal");
    work.resolve("step");
    expect([unwrap(await run).waits, await w.kept()]).toMatchObject([[{ kind: "sleep" }], ["signal"]]);
    for (const kind of ["suspended", "completed"]) {
      await w.clock.advance(DAY);
      expect(unwrap(await w.resume()).kind).toBe(kind);
    }
    expect(winners).toEqual(["step", "step", "step"]);
  });

  test("a slow memo does not change a race's winner, and a step within a step is no deadlock", async () => {
    const winners = [];
    const w = await flow(async (call) => {
      const all = [call.setMemo("m", 1).then(() => call.waitFor("a")), call.waitFor("b")];
      winners.push(await Promise.race(all));
      await Promise.all(all);
      await call.sleep("nap", DAY);
      return call.step("outer", () => call.step("inner", () => "nested"));
    });
    await w.start();
    for (const name of ["a", "b"]) await w.signal(name, name);
    await w.resume();
    await w.clock.advance(DAY);
    w.before.sync = () => setImmediate();
    expect([said(await w.resume()), winners]).toEqual(["nested", ["a", "a"]]);
  });

  test("a wait that is put aside does not stop the tool, and its deadline runs from where it was made", async () => {
    const work = gate();
    const w = await flow(async (call) => {
      const later = call.sleep("later", DAY);
      later.catch(() => {});
      await work;
      await later;
    });
    const due = w.clock.now() + DAY;
    const run = w.start();
    await w.clock.advance(1000);
    expect((await w.harness.inspectExecution()).operation.status).toBe("running");
    work.resolve();
    expect([unwrap(await run).waits, w.errors]).toMatchObject([[{ until: due }], []]);
  });

  test("a tool that returns with a wait open ends, and takes no signal", async () => {
    const w = await flow((call) => {
      void call.waitFor("a");
      return "done";
    });
    await w.signal("a", 1);
    expect([said(await w.start()), await w.kept(), await w.leftovers()]).toEqual(["done", [1], []]);
  });

  test.each([
    ["returns", () => "late"],
    [
      "begins a step",
      (call, log) => call.step("late", () => log.push("step")).finally(() => log.push("finally")),
    ],
  ])("work outside a step that %s after the tool has stopped is dropped and reported", async (_, late) => {
    const [work, log] = [gate(), []];
    const w = await flow((call) => Promise.race([call.waitFor("a"), work.then(() => late(call, log))]));
    expect(unwrap(await w.start()).reason).toBe("waiting");
    const { lastSeq } = w.harness.session;
    work.resolve();
    await until(() => expect(w.errors).toMatchObject([{ error: expect.stringMatching(/call\.step/) }]));
    expect([log, w.harness.session.lastSeq]).toEqual([[], lastSeq]);
  });

  test("a step or a wait that a deploy adds shifts nothing, and a new length moves no deadline", async () => {
    let isDeployed = false;
    const w = await flow(async (call) => {
      if (isDeployed) await Promise.all([call.step("new", () => "new"), call.sleep("new", 0)]);
      const first = await call.step("x", () => (isDeployed ? "again" : "first"));
      const signal = await call.waitFor("x");
      await call.sleep("x", isDeployed ? 9 * DAY : DAY);
      return show([first, signal, await call.getMemo("x")]);
    });
    await w.signal("x", 1);
    await w.start();
    isDeployed = true;
    await w.clock.advance(DAY);
    expect(said(await w.resume())).toBe('["first",1,"first"]');
  });

  test("a sleep ends at its Date, and one that is past does not suspend", async () => {
    const w = await flow(async (call) => {
      await call.sleep("past", new Date(0));
      await call.sleep("then", new Date("2031-01-01"));
    });
    expect(unwrap(await w.start()).waits).toMatchObject([{ name: "then", until: Date.UTC(2031, 0, 1) }]);
  });

  test("each effect happens once and each signal is taken once, with a crash at every commit", async () => {
    await crashAtEveryCommit(
      async ({ run }) => {
        const billed = new Set();
        const t = safe("t", async (call) => {
          await call.step("bill", () => void billed.add(call.invocationId));
          const first = await Promise.race([call.waitFor("b"), call.waitFor("a", { schema: z.number() })]);
          return show([first, await call.waitFor("a"), await call.waitFor("b")]);
        });
        const agent = { models: scriptedModels(obedient), tools: [t] };
        const go = (harness) => harness.prompt({ prompt: "call t", operationId: "run" });
        await run(agent, go);
        for (const [id, name, sent] of [
          ["1", "a", "text"],
          ["2", "a", 2],
          ["3", "b", 3],
        ]) {
          await run(agent, (harness) => harness.signal(name, sent, { id }));
          if (id !== "3") await run(agent, go);
        }
        expect([said(await run(agent, go)), billed.size]).toEqual(['[2,"text",3]', 1]);
      },
      { maxCrashes: 1 },
    );
  });
});

describe("a wait counts as awaited", () => {
  test("in an async function that a compiler has lowered, which gives each await the same callbacks", async () => {
    const w = await flow((call) => {
      const body = (function* () {
        for (const name of ["a", "b"]) yield call.sleep(name, DAY);
        return "done";
      })();
      return new Promise((resolve, reject) => {
        const next = () => {
          const { done, value } = body.next();
          if (done) resolve(value);
          else Promise.resolve(value).then(next, reject);
        };
        next();
      });
    });
    expect(await afterDays(w, 2)).toBe("done");
  });

  test("through a then that is followed only by a catch", async () => {
    const w = await flow(
      (call) =>
        new Promise((resolve, reject) => {
          call
            .sleep("a", DAY)
            .then(() => resolve("done"))
            .catch(reject);
        }),
    );
    expect(await afterDays(w, 1)).toBe("done");
  });
});

describe("a loser that cannot be seen to have lost", () => {
  const nap = async (call) => void (await call.sleep("day", DAY));
  const paid = async (call) => await call.waitFor("paid");

  test.each([
    ["is in an async function", (call) => [paid(call), call.sleep("day", DAY)]],
    ["is in a Promise.all", (call) => [Promise.all([call.waitFor("paid")]), call.sleep("day", DAY)]],
    ["lost to an async function", (call) => [call.waitFor("paid"), nap(call)]],
  ])("and %s swallows no signal of the next wait, which is refused", async (_, contestants) => {
    const w = await flow(async (call) => {
      for (;;) await Promise.race(contestants(call));
    });
    expect(await afterDays(w, 1)).toMatch(/waitFor\("paid"\).*still awaited.*race that again/);
    expect(await w.leftovers()).toEqual([]);
  });

  test("can be raced again", async () => {
    const w = await flow(async (call) => {
      const payment = paid(call);
      for (let day = 1; ; day++) if (await Promise.race([payment, nap(call)])) return `day ${day}`;
    });
    await w.start();
    await w.clock.advance(DAY);
    await w.resume();
    await w.signal("paid");
    expect(said(await w.resume())).toBe("day 2");
  });

  test("is not mistaken for workers that share a name", async () => {
    const w = await flow(async (call) => {
      const work = async (worker) => {
        const jobs = [];
        for (const turn of [1, 2]) {
          await call.step(`${worker}/${turn}`, () => {});
          jobs.push(await call.waitFor("job"));
        }
        return jobs;
      };
      return show(await Promise.all(["a", "b"].map(work)));
    });
    await w.start();
    for (const job of [1, 2, 3]) await w.signal("job", job).then(() => w.resume());
    await w.signal("job", 4);
    expect(said(await w.resume())).toBe("[[1,3],[2,4]]");
  });
});

describe("a step that threw before a wait", () => {
  test("is not run again, so a retry loop makes one attempt after each sleep", async () => {
    let attempts = 0;
    const w = await flow(async (call) => {
      const errors = [];
      for (;;) {
        try {
          const result = await call.step("try", () => {
            if (++attempts > 3) return "done";
            throw Object.assign(new RangeError(`No ${attempts}`), { status: 429, socket: new Map() });
          });
          await call.sleep("rest", DAY);
          return show([...errors, result]);
        } catch (error) {
          errors.push(`${error} ${error.status}`);
          await call.sleep("backoff", DAY);
        }
      }
    });
    expect(JSON.parse(await afterDays(w, 4))).toEqual([
      ...[1, 2, 3].map((attempt) => `RangeError: No ${attempt} 429`),
      "done",
    ]);
    expect([attempts, await w.leftovers()]).toEqual([4, []]);
  });

  test.each(["bad", "good"])("keeps its place in a race that the %s step won", async (first) => {
    const [gates, winners] = [{ bad: gate(), good: gate() }, []];
    const w = await flow(async (call) => {
      const good = call.step("good", () => gates.good);
      const bad = call.step("bad", () => gates.bad.then(() => Promise.reject("bad")));
      gates[first].resolve("good");
      winners.push(await Promise.race([good, bad]).catch((error) => error.message ?? error));
      for (const each of Object.values(gates)) each.resolve("good");
      await Promise.allSettled([good, bad]);
      await call.sleep("nap", DAY);
    });
    await afterDays(w, 1);
    expect(winners).toEqual([first, first]);
  });

  test("within a step that caught it does not fail a later step of its name", async () => {
    const w = await flow(async (call) => {
      await call.step("outer", () => call.step("x", () => Promise.reject(new Error("No"))).catch(() => {}));
      await call.sleep("nap", DAY);
      return call.step("x", () => "done");
    });
    expect(await afterDays(w, 1)).toBe("done");
  });
});

test("a wait that has ended is one memo, and a long replay leaves room for other work", async () => {
  const POLLS = 1100;
  let hasYielded = false;
  const w = await flow(async (call) => {
    let isLater = false;
    for (let poll = 0; poll < POLLS; poll++) {
      await call.sleep("poll", 0);
      if (poll === 0) void setImmediate().then(() => (isLater = true));
    }
    hasYielded = isLater;
    await call.sleep("nap", DAY);
  });
  await w.start();
  expect((await w.leftovers()).filter(({ key }) => key.includes("/poll"))).toHaveLength(POLLS);
  await w.clock.advance(DAY);
  hasYielded = false;
  expect([unwrap(await w.resume()).kind, hasYielded]).toEqual(["completed", true]);
});
