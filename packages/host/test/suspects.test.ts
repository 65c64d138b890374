import { NotNow, Suspects } from "@keelson/host";
import { fakeClock } from "@keelson/runtime/testing";
import { Closed } from "@keelson/session";
import { expect, test } from "vitest";

const CLOSED = new Closed("The host is closed. Unfinished work is stored, and the next host resumes it.");

function lineUp() {
  const clock = fakeClock(0);
  const suspects = new Suspects(clock);
  /** When each suspect was called, in that order. */
  const called = [];
  const accompanied = [];
  const refusalOf = (id, exits) => {
    try {
      return suspects.requireTurn(id, { alone: 0, ...exits });
    } catch (error) {
      return error;
    }
  };
  const enter = (id) => suspects.enter(id, async () => void accompanied.push(id));
  /** Puts a suspect in line, which does `then` when it is called. */
  const come = (id, exits, then = enter) =>
    refusalOf(id, exits).turn.then(() => {
      called.push(`${id} at ${clock.now()}`);
      return then(id);
    });
  return { clock, suspects, called, accompanied, refusalOf, enter, come };
}

test("a suspect is refused until its turn, and keeps its place when it asks again", async () => {
  const { clock, refusalOf } = lineUp();
  const refusal = refusalOf("a", { count: 2 });
  expect(refusal).toBeInstanceOf(NotNow);
  expect(String(refusal)).toBe(
    "NotNow: The session is suspected of killing a process, and is opened in its turn.",
  );
  await clock.advance(199);
  expect(refusalOf("a", { count: 2 }).turn).toBe(refusal.turn);
  await clock.advance(1);
  expect(refusalOf("a", { count: 2 })).toBeUndefined();
});

test("nobody is let in until no suspect has come for a while", async () => {
  const { clock, suspects, called, come } = lineUp();
  for (const [id, count] of Object.entries({ a: 2, b: 3, c: 4 })) {
    come(id, { count }, () => suspects.leave(id));
    await clock.advance(150);
  }
  await clock.advance(1000);
  expect(called).toEqual(["c at 600", "b at 600", "a at 600"]);
});

test("the highest count goes first, and among equals the one that was let in last", async () => {
  const { clock, suspects, called, come } = lineUp();
  const exits = {
    never: { count: 2 },
    early: { count: 2, letInAt: 10 },
    worst: { count: 3, letInAt: 5 },
    late: { count: 2, letInAt: 20 },
  };
  for (const id in exits) come(id, exits[id], () => suspects.leave(id));
  await clock.advance(400);
  expect(called).toEqual(["worst at 400", "late at 400", "early at 400", "never at 400"]);
});

test.each([
  [2, 500],
  [3, 2000],
  [4, 8000],
  [6, 128_000],
  [7, 300_000],
])("after %i exits, a suspect that finishes no turn holds the line for %i ms", async (count, roundMs) => {
  const { clock, called, come } = lineUp();
  come("slow", { count });
  come("next", { count: 2 });
  await clock.advance(1_000_000);
  expect(called).toEqual(["slow at 400", `next at ${400 + roundMs}`]);
});

test.each(["clear", "leave"])("%s ends a round at once, and leaves no timer", async (end) => {
  const { clock, suspects, called, come } = lineUp();
  for (const id of ["a", "b"]) come(id, { count: 3 });
  for (const id of ["a", "b"]) {
    await clock.advance(450);
    suspects[end](id);
  }
  await clock.advance(0);
  expect([called, clock.timers]).toEqual([["a at 400", "b at 450"], []]);
});

test("eight go singly, and the rest in rounds of eight that wait for their slowest", async () => {
  const { clock, suspects, called, come, enter } = lineUp();
  const work = (id) => enter(id).then(() => id === "9" && suspects.clear(id));
  for (let id = 0; id < 17; id++) come(String(id), { count: 2 }, work);
  await clock.advance(10_000);
  const times = [400, 900, 1400, 1900, 2400, 2900, 3400, 3900, ...Array(8).fill(4400), 4900];
  expect(called).toEqual(times.map((at, id) => `${id} at ${at}`));
});

test("the wait for a slot is no part of a round's time", async () => {
  const { clock, called, come, enter } = lineUp();
  come("a", { count: 2 }, () => {});
  come("b", { count: 2 });
  await clock.advance(5000);
  await enter("a");
  await clock.advance(5000);
  expect(called).toEqual(["a at 400", "b at 5500"]);
});

test.each([
  [3, "stays", 400],
  [4, "stays", 8400],
  [4, "leaves", 1000],
])(
  "after %i exits, beside one that has finished a turn and %s, it starts at %i",
  async (count, other, at) => {
    const { clock, suspects, called, come, enter } = lineUp();
    come("a", { count: 5 }, (id) => enter(id).then(() => suspects.clear(id)));
    come("b", { count });
    await clock.advance(1000);
    if (other === "leaves") suspects.leave("a");
    await clock.advance(10_000);
    expect(called).toEqual(["a at 400", `b at ${at}`]);
  },
);

test("all who are at work store that they have company, though one of them fails to", async () => {
  const { clock, suspects, accompanied, come } = lineUp();
  come("a", { count: 2 });
  const entered = come("b", { count: 2 }, (id) =>
    suspects.enter(id, () => Promise.reject(new Error("full"))),
  );
  come("c", { count: 2 });
  await clock.advance(400);
  expect(accompanied).toEqual([]);
  await clock.advance(500);
  await entered;
  expect(accompanied).toEqual(["a"]);
  suspects.leave("a");
  await clock.advance(500);
  expect(accompanied).toEqual(["a", "c"]);
});

test("a suspect whose count has changed gives up its place, and takes a new one", async () => {
  const { clock, called, come } = lineUp();
  come("a", { count: 2 }, () => {});
  come("b", { count: 2 });
  come("a", { count: 3 });
  await clock.advance(5000);
  expect(called).toEqual(["a at 0", "a at 400", "b at 2400"]);
});

test("one that comes after the line has emptied is called too", async () => {
  const { clock, suspects, called, come } = lineUp();
  for (const id of ["a", "b"]) {
    come(id, { count: 2 }, () => suspects.leave(id));
    await clock.advance(1000);
  }
  suspects.clear("unknown");
  expect(called).toEqual(["a at 200", "b at 1200"]);
});

test("stop frees those that wait or are held back, and lets nobody in", async () => {
  const { clock, suspects, called, come, refusalOf } = lineUp();
  const outcomes = Promise.allSettled([come("a", { count: 2 }), suspects.holdBack(3000)]);
  suspects.stop();
  expect((await outcomes).map(({ reason }) => reason)).toEqual([CLOSED, CLOSED]);
  expect([called, clock.timers, refusalOf("b", { count: 2 })]).toEqual([["a at 0"], [], CLOSED]);
});
