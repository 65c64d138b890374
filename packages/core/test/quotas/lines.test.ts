// docs/quotas.md, "Who goes first".
import { admit, leaveLines, usageAt } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { ago, ask, counter, ESTIMATE, line, NOW, place, quota, SECOND, using } from "./support.ts";

const LOOKED = { looksAt: NOW + 30 * SECOND };

describe("turns", () => {
  /** How many go first, which is the most room that the run does not get. */
  function ahead(lines, ...places) {
    return [...Array(20).keys()].findLast(
      (requests) => ask({ requests }, counter({ lines }), ...places).result.kind === "held",
    );
  }
  const lines = [line("a", 3), line("b", 1), line("c", 5)];

  test("each line gets one in each round, and a new party comes last in the first", () => {
    const order = ["a0", "b0", "c0", "a1", "c1", "a2", "c2", "c3", "c4"];
    expect(order.map(([name, at]) => ahead(lines, place(name, 100 + Number(at))))).toEqual([...order.keys()]);
    expect(ahead(lines)).toBe(3);
    expect(usageAt(counter({ lines }), "minute", NOW).waiting).toBe(9);
  });

  test("a line whose runs have stopped coming has room kept for one, except before its own", () => {
    const stalled = lines.with(0, line("a", 3, { misses: 1 }));
    expect([ahead(stalled, place("c", 102)), ahead(stalled, place("a", 102))]).toEqual([4, 5]);
  });

  test("a line goes to the back after its turn, and is dropped once it is empty", () => {
    const [a, b] = [line("a", 3, { misses: 2 }), line("b", 1)];
    expect(ask({ requests: 9 }, using(1, a, b), place("a", 100)).lines).toEqual([
      b,
      line("a", 3, { served: 101 }),
    ]);
    expect(ask({ requests: 9 }, using(1, a, b), place("b", 100)).lines).toEqual([a]);
  });

  test("an aborted run gives up its place, if it has one", () => {
    const stored = [using(1, line("a", 1)), using(1, line("a", 1)), counter(), undefined];
    expect(
      leaveLines([place("a", 100), place("a", 99), place("a", 100), place("a", 100)], stored, NOW),
    ).toEqual([
      { value: using(1), expiresAt: NOW + 40 * SECOND },
      { value: stored[1], expiresAt: NOW + 3630 * SECOND },
      undefined,
      undefined,
    ]);
  });

  test.each([
    [107, false],
    [108, true],
    [119, true],
    [120, false],
  ])("from a period's worth before the front to the back, number %i keeps its place: %s", (number, keeps) => {
    const { result } = ask({ requests: 2 }, using(2, line("a", 20, { served: 110 })), place("a", number));
    expect(result.places).toEqual([keeps ? place("a", number) : place(expect.any(String), NOW)]);
  });
});

describe("gaps", () => {
  test.each([
    [
      "stays until it is time to look",
      { looksAt: NOW + 1, spare: 2, misses: 1 },
      { looksAt: NOW + 1, misses: 1 },
    ],
    ["stays if no room was unused", { looksAt: NOW, misses: 1 }, LOOKED],
    [
      "moves up by the room that was",
      { looksAt: NOW, spare: 2 },
      { ...LOOKED, served: 102, passed: 102, misses: 1 },
    ],
    [
      "twice as far after each miss",
      { looksAt: NOW, spare: 2, misses: 2 },
      { ...LOOKED, served: 108, passed: 108, misses: 3 },
    ],
  ])("a line %s", (_, before, after) => {
    const other = line("b", 1);
    const moved = line("a", 20, after);
    expect(ask({ requests: 2 }, using(2, line("a", 20, before), other), place("a", 119)).lines).toEqual(
      after.served ? [other, moved] : [moved, other],
    );
  });

  const spares = ({ lines }) => lines.map(({ spare }) => spare);

  test.each([
    [0, [0, 0, 0]],
    [1, [1, 0, 0]],
    [2, [1, 1, 0]],
    [3, [1, 1, 1]],
    [4, [2, 1, 1]],
    [5, [2, 1, 2]],
    [6, [3, 1, 2]],
    [8, [3, 1, 4]],
  ])("lines of 3, 1 and 5 share room for %i as %j", (room, shares) => {
    const lines = [3, 1, 5].map((length, at) => line("abc"[at], length, { looksAt: NOW }));
    expect(spares(ask({ requests: 10 }, using(10 - room, ...lines), place("c", 104)))).toEqual(shares);
  });

  test.each([
    ["does not grow between looks", 1, 119, 1],
    ["shrinks to the room that there is", 5, 119, 3],
    ["and by a request that is granted", 3, 100, 2],
    ["but does not grow by one", 1, 100, 1],
  ])("the unused room %s", (_, spare, number, left) => {
    expect(spares(ask({ requests: 4 }, using(1, line("a", 20, { spare })), place("a", number)))).toEqual([
      left,
    ]);
  });

  test("room that requests under way will fill is not unused", () => {
    const stored = counter({ open: [ago(1, { requests: 4 })], lines: [line("a", 20, { looksAt: NOW })] });
    expect(spares(ask({ tokens: 1000, requests: 11 }, stored, place("a", 119)))).toEqual([6]);
  });
});

describe("parties", () => {
  /** A newcomer that names these other quotas is held at the shared one. */
  function arrive(keys, lines = []) {
    const quotas = [quota({ requests: 1 }), ...keys.map((key) => quota({ requests: 9 }, key))];
    const { result, set } = admit(quotas, [using(1, ...lines)], NOW, ESTIMATE);
    return { ticket: result.places[0], lines: set[0].value.lines };
  }
  const nameOf = (...args) => arrive(...args).ticket.line;
  const others = (count, mark = "party ") =>
    Array.from({ length: count }, (_, at) => line(`${mark}${at}`, 1));

  test("runs that name the same other quotas share a line, in the order of arrival", () => {
    const name = nameOf(["x", "y"]);
    expect(arrive(["y", "x"], [line("b", 1), line(name, 2)])).toEqual({
      ticket: place(name, 102),
      lines: [line("b", 1), line(name, 3)],
    });
    expect(new Set([[], ["x"], ["y"], ["xy"], ["yx"], ["x", "y"]].map((keys) => nameOf(keys))).size).toBe(6);
  });

  test("32 parties have a line of their own, and keep it", () => {
    const name = nameOf(["x"]);
    expect(nameOf(["x"], [...others(31), ...others(5, "*")])).toBe(name);
    expect(nameOf(["x"], [...others(31), line(name, 1)])).toBe(name);
  });

  test("any more share 16 lines", () => {
    const names = Array.from({ length: 100 }, (_, at) => nameOf([`tenant/${at}`], others(32)));
    expect(new Set(names)).toEqual(new Set(others(16, "*").map(({ name }) => name)));
  });
});
