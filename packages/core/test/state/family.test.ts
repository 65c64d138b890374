import { ancestorsOf, childrenOf, classified, findCall, isDelegated } from "@keelson/core/internal";
import { expect, test } from "vitest";
import { AT, CONFIGURATION, item, lane, laneAt, ready, started, tools } from "./states.ts";

const configured = (state) => ({ state, configuration: CONFIGURATION });
const run = (name, meta, phase = AT.starting, fields = {}) =>
  configured(laneAt(phase, { id: name, ...meta }, { name, ...fields }));
const under = (name, invocationId) => ({ parent: { lane: name, invocationId } });
const behind = (name) => ({ background: { lane: name } });

const main = run("main", {}, tools({ a: started, b: started, c: ready }), {
  background: [{ id: "alone" }, { id: "awaited", awaitedBy: "b" }, { id: "late", awaitedBy: "c" }],
});
const LANES = [
  main,
  run("child", under("main", "a"), tools({ x: started })),
  run("twin", under("main", "a")),
  run("grandchild", under("child", "x")),
  run("dismissed", under("main", "c")),
  run("alone", behind("main")),
  run("awaited", behind("main")),
  run("late", behind("main")),
  run("unlisted", behind("main")),
  run("orphan", under("gone", "a")),
  run("stray", behind("gone")),
  run("forgotten", behind("idle")),
  configured(lane({ name: "idle" })),
];
const named = (name) => LANES.find(({ state }) => state.name === name);
const names = (lanes) => lanes.map(({ state }) => state.name);

test("a run is delegated if it has a parent, or is in the background", () => {
  expect(names(LANES.filter(({ state }) => !isDelegated(state)))).toEqual(["main", "idle"]);
});

test("a call is found only in an open batch", () => {
  expect(findCall(main.state, "b")).toBe(main.state.operation.state.batch.calls[1]);
  for (const name of ["child", "twin", "idle"]) expect(findCall(named(name).state, "b")).toBeUndefined();
});

test("a run's ancestors are the running calls that wait for it, nearest first", () => {
  const found = LANES.flatMap((each) =>
    ancestorsOf(each, named).map(
      (above) => `${each.state.name}: ${above.lane.state.name} ${above.invocationId}`,
    ),
  );
  expect(found).toEqual([
    "child: main a",
    "twin: main a",
    "grandchild: child x",
    "grandchild: main a",
    "awaited: main b",
  ]);
});

test("the children of a lane, or of one of its calls, leave out those in the background", () => {
  expect(names(childrenOf("main", LANES))).toEqual(["child", "twin", "dismissed"]);
  expect(names(childrenOf("main", LANES, "a"))).toEqual(["child", "twin"]);
});

test("the classifier gets each call's runs, and a background run only while a call waits for it", () => {
  const shown = (name, children = undefined) => ({
    lane: name,
    ...named(name).state.operation,
    configuration: CONFIGURATION,
    inbox: [],
    children,
  });
  expect(classified(main, LANES).children).toEqual({
    a: [shown("child", { x: [shown("grandchild")] }), shown("twin")],
    b: [shown("awaited")],
    c: [shown("dismissed")],
  });
});

test("it gets the lane's inbox and profile, and no children outside a batch", () => {
  const inbox = [item("a")];
  const between = run("main", {}, AT.checkpoint, { inbox, pins: { profile: "helper" } });
  expect(classified(between, LANES)).toEqual({
    ...between.state.operation,
    configuration: CONFIGURATION,
    inbox,
    profile: "helper",
  });
  expect(classified(named("idle"), LANES)).toBeUndefined();
});
