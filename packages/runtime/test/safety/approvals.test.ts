// What is approved is what runs, and a replay runs as the same call.
import { randomUUID } from "node:crypto";
import { applyEvent } from "@keelson/core";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { BACKENDS, gate, results, snapshotOf, tool, world } from "../machine/support.ts";

const callWith = (args) => ({ toolCalls: [{ name: "refund", args }] });
const asJson = (value) => JSON.parse(JSON.stringify(value));
const lastResult = async (harness) => messageText((await results(harness)).at(-1));

/** JSON shows a part of it, and not the part that matters. */
class Account {
  kind = "account";
  #id;
  constructor(id) {
    this.#id = id;
  }
  toString() {
    return this.#id;
  }
}

/** A session whose `refund` tool each deploy can replace. `ran` has the arguments of each run. */
function shop(backend) {
  const w = world(backend);
  const ran = [];
  const deploy = async (parameters, script = ["Done"], more = {}) => {
    const refund = tool("refund", (args) => void ran.push(args), { parameters, approval: true, ...more });
    return (await w.open(script, { tools: [refund] })).harness;
  };
  const ask = async (parameters, args, more) => {
    const harness = await deploy(parameters, [callWith(args)], more);
    return unwrap(await harness.prompt("Refund")).approvals[0];
  };
  return { ran, deploy, ask };
}

describe.each(BACKENDS)("on %s", (backend) => {
  const cents = z.object({ cents: z.number() });

  test.each([
    ["renames the field", z.object({ amount: z.string().default("full") }), { amount: "full" }],
    ["drops the field", z.object({}), {}],
    ["adds a default", cents.extend({ notify: z.boolean().default(true) }), { cents: 500, notify: true }],
    ["changes the unit", z.object({ cents: z.number().transform((n) => n * 100) }), { cents: 50_000 }],
  ])("a deploy that %s voids the decision, and the call asks again", async (_, schema, args) => {
    const { ran, deploy, ask } = shop(backend);
    const first = await ask(cents, { cents: 500 });
    expect(first.args).toEqual({ cents: 500 });

    // The new code would not ask for these arguments, but nobody has seen them.
    let harness = await deploy(schema, [], { approval: () => false });
    const watch = await harness.watch();
    let folded = watch.snapshot;
    watch.start((event) => {
      folded = applyEvent(folded, event);
    });
    unwrap(await harness.approve(first.invocationId, { by: "first" }));
    const { reason, approvals } = unwrap(await harness.resume());
    expect([reason, approvals.map((approval) => approval.args), ran]).toEqual(["approval", [args], []]);
    await expect.poll(() => folded).toEqual(await snapshotOf(harness));

    // A second click or a retry of the first answer decides nothing.
    expect((await harness.approve(first.invocationId)).error.name).toBe("ApprovalNotFound");

    harness = await deploy(schema);
    unwrap(await harness.approve(approvals[0].invocationId, { by: "second" }));
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(ran).toEqual([args]);
    expect(await harness.session.getEntry(approvals[0].invocationId)).toMatchObject({
      args,
      approval: { by: "second" },
    });
  });

  let ticks = 0;
  const now = () => new Date(Date.UTC(2030, 0, 1) + ticks).toISOString();
  const key = z.string().default(randomUUID);
  const prefixed = key.transform((id) => `key-${id}`);
  const Node = z.object({
    id: prefixed,
    get next() {
      return Node.optional();
    },
  });
  const SCHEMAS = [
    [
      "a transform",
      z.object({ dollars: z.number() }).transform((a) => ({ cents: a.dollars * 100 })),
      { dollars: 5 },
    ],
    [
      "a transform of a strict object",
      z.strictObject({ a: z.number() }).transform(({ a }) => ({ b: a })),
      { a: 5 },
    ],
    ["a field that is stripped", z.object({}), { dryRun: true }],
    ["a random default", z.object({ key }), {}],
    [
      "random defaults in a list",
      z.object({ rows: z.array(z.object({ key })) }),
      { rows: [{}, { key: "k" }, {}] },
    ],
    ["a timed default", z.object({ at: z.string().default(now) }), {}],
    [
      "a timed Date",
      z.object({
        at: z
          .string()
          .transform((at) => new Date(at))
          .default(() => new Date(now())),
      }),
      {},
    ],
    [
      "a timed default under a transform",
      z.object({ at: z.string().default(now).transform(Date.parse) }),
      {},
    ],
    [
      "a random default beside a transform",
      z.object({
        key,
        cents: z
          .number()
          .default(5)
          .transform((n) => n * 100),
      }),
      {},
    ],
    [
      "transformed random defaults at depth",
      z.object({ rows: z.array(Node.nullable()) }),
      { rows: [{ next: {} }, {}] },
    ],
  ];

  test.each(SCHEMAS)("with %s, one question shows what runs", async (_, schema, given) => {
    const { ran, deploy, ask } = shop(backend);
    const { invocationId, args } = await ask(schema, given);
    expect(args).not.toEqual(given);
    ticks += 86_400_000;
    const harness = await deploy(schema);
    expect((await snapshotOf(harness)).operation.approvals).toMatchObject([{ args }]);
    unwrap(await harness.approve(invocationId));
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(asJson(ran)).toEqual([args]);
    const ids = JSON.stringify(args).match(/[\da-f-]{36}/g) ?? [];
    expect(new Set(ids).size).toBe(ids.length);
  });

  /** Crashes a safe tool in mid-call, and resumes under the schema `after`. */
  async function replay(before, after, given) {
    const { ran, deploy } = shop(backend);
    const started = gate();
    const safe = { approval: undefined, replay: "safe" };
    const execute = (args) => new Promise(() => started.resolve(args));
    void (await deploy(before, [callWith(given)], { ...safe, execute })).prompt("Refund");
    const first = await started;
    ticks += 86_400_000;
    const harness = await deploy(after, ["Done"], safe);
    unwrap(await harness.resume());
    return { first, ran, harness };
  }

  test.each(SCHEMAS)("with %s, a replay has the same arguments", async (_, schema, given) => {
    const { first, ran } = await replay(schema, schema, given);
    expect(ran).toEqual([first]);
  });

  test.each([cents, { type: "object" }])(
    "a call that a deploy would change is not replayed",
    async (before) => {
      const { ran, harness } = await replay(before, z.object({ amount: z.string().default("full") }), {
        cents: 500,
      });
      expect([ran, await lastResult(harness)]).toEqual([
        [],
        expect.stringMatching(/outcome of this call is unknown/),
      ]);
    },
  );

  test("a call whose schema gives another key each time is not replayed", async () => {
    const schema = cents.transform((args) => ({ ...args, key: randomUUID() }));
    expect((await replay(schema, schema, { cents: 500 })).ran).toEqual([]);
  });

  test("a call with a value that JSON cannot show is replayed, unless a deploy changes the rest", async () => {
    const to = z.string().transform((id) => new Account(id));
    const [before, after] = [cents.extend({ to }), z.object({ to, amount: z.string().default("full") })];
    expect((await replay(before, before, { cents: 500, to: "a" })).ran).toMatchObject([{ cents: 500 }]);
    expect((await replay(before, after, { cents: 500, to: "a" })).ran).toEqual([]);
  });

  test.each([
    ["blocks", () => ({ block: "The tenant is suspended" }), /did not run.*suspended/],
    ["throws", () => JSON.parse("{"), /did not run.*blocked/],
  ])("a before_tool that %s after the wait stops an approved call", async (_, handler, text) => {
    const { ran, deploy, ask } = shop(backend);
    const { invocationId } = await ask(cents, { cents: 500 });
    const harness = await deploy(cents);
    harness.hooks.on("before_tool", handler);
    unwrap(await harness.approve(invocationId, { by: "desk" }));
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect([ran, await lastResult(harness)]).toEqual([[], expect.stringMatching(text)]);
    expect((await harness.session.getEntry(invocationId)).approval).toMatchObject({
      decision: "approved",
      by: "desk",
    });
  });

  test("before_tool cannot rewrite an approved call", async () => {
    const { ran, deploy } = shop(backend);
    const harness = await deploy(cents, [callWith({ cents: 5 }), "Done"]);
    const seen = [];
    harness.hooks.on("before_tool", ({ args }) => {
      return { args: { cents: args.cents * 10 * seen.push(args.cents) } };
    });
    const [{ invocationId, args }] = unwrap(await harness.prompt("Refund")).approvals;
    await harness.approve(invocationId);
    await harness.resume();
    expect([seen, args, ran]).toEqual([[5, 5], { cents: 50 }, [{ cents: 50 }]]);
  });
});

test.each([
  ["differs each time", z.object({ id: z.string().transform((id) => id + randomUUID()) })],
  ["JSON cannot show", z.object({ id: z.string().transform((id) => new Account(id)) })],
])("a schema whose output %s blocks a call that needs approval, and no other", async (_, schema) => {
  const { ran, deploy } = shop();
  const script = [callWith({ id: "big" }), callWith({ id: "small" }), "Done"];
  const harness = await deploy(schema, script, { approval: ({ id }) => String(id).includes("big") });
  expect(unwrap(await harness.prompt("Refund")).kind).toBe("completed");
  expect(messageText((await results(harness))[0])).toMatch(/did not run.*cannot be put up for approval/);
  expect(ran.map(({ id }) => String(id))).toEqual([expect.stringContaining("small")]);
});

test("an approval function that forgets to answer asks", async () => {
  const { ran, ask } = shop();
  expect([await ask({ type: "object" }, {}, { approval: () => {} }), ran]).toMatchObject([
    { toolName: "refund" },
    [],
  ]);
});

test("a call that asks again keeps its place in its batch", async () => {
  const { deploy } = shop();
  const toolCalls = [1, 2, 3].map((n) => ({ name: "refund", args: { n } }));
  const first = await deploy(z.object({ n: z.number() }), [{ toolCalls }]);
  const { approvals } = unwrap(await first.prompt("Refund"));
  const harness = await deploy(z.object({ n: z.number(), all: z.boolean().default(true) }));
  await harness.approve(approvals[1].invocationId);
  const again = unwrap(await harness.resume()).approvals;
  expect(again.map(({ args }) => args)).toEqual([{ n: 1 }, { n: 2, all: true }, { n: 3 }]);
  const ids = again.map(({ invocationId }) => invocationId);
  expect(ids.toSorted()).toEqual(ids);
});
