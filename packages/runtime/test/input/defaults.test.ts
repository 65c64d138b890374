import { messageText, unwrap } from "@keelson/session";
import { expect, test } from "vitest";
import { z } from "zod";
import { results, tool, world } from "../machine/support.ts";

/** Has a call approved after a restart. It gives the arguments that were asked about, and those that ran. */
async function approved(parameters, args) {
  const [site, ran] = [world(), []];
  const options = { tools: [tool("pay", (given) => void ran.push(given), { parameters, approval: true })] };
  const first = await site.open([{ toolCalls: [{ name: "pay", args }] }], options);
  const [question] = unwrap(await first.harness.prompt("Go")).approvals;
  const { harness } = await site.open(["Done"], options);
  unwrap(await harness.approve(question.invocationId));
  await harness.resume();
  return { asked: question.args, ran };
}

let count = 0;
/** Its default is new each time. */
const fresh = z.string().default(() => `key${count++}`);
/** Its transform changes the default on its way out, so what comes out cannot be put in again. */
const marked = z.object({ key: fresh.transform((key) => `${key}!`) });
const tree = z.object({
  key: fresh.transform((key) => `${key}!`),
  get next() {
    return tree.optional();
  },
});
const KEY = { key: expect.stringMatching(/^key\d+$/) };
const MARKED = { key: expect.stringMatching(/^key\d+!$/) };

test.each([
  [
    "a list",
    z.object({ rows: z.array(z.object({ key: fresh })) }),
    { rows: [{}, { key: "own" }] },
    { rows: [KEY, { key: "own" }] },
  ],
  ["a transform", marked, {}, MARKED],
  ["a list of transforms", z.object({ rows: z.array(marked) }), { rows: [{}] }, { rows: [MARKED] }],
  ["a tuple", z.object({ pair: z.tuple([z.int(), marked]) }), { pair: [1, {}] }, { pair: [1, MARKED] }],
  ["a record", z.record(z.string(), marked), { a: {} }, { a: MARKED }],
  ["a union", z.object({ a: z.union([z.int(), marked]) }), { a: {} }, { a: MARKED }],
  ["a named type", z.object({ a: marked.meta({ id: "Marked" }) }), { a: {} }, { a: MARKED }],
  ["a recursive type", tree, { next: {} }, { ...MARKED, next: MARKED }],
])("a default that is new each time is filled in once, within %s", async (_, schema, args, shown) => {
  const { asked, ran } = await approved(schema, args);
  expect(asked).toEqual(shown);
  expect(ran).toEqual([asked]);
});

test("where the branches of a union declare different defaults, the call gets its own branch's", async () => {
  const branch = (kind) =>
    z.object({
      kind: z.literal(kind),
      key: z
        .string()
        .default(kind)
        .transform((key) => `${key}!`),
    });
  const shown = { kind: "b", key: "b!" };
  expect(await approved(z.union([branch("a"), branch("b")]), { kind: "b" })).toEqual({
    asked: shown,
    ran: [shown],
  });
});

const giving = (made) => z.object({ cents: z.int() }).transform(() => made);

test.each([
  ["plain data", { to: [null, Object.assign(Object.create(null), { a: 1 })] }, { to: [null, { a: 1 }] }],
  ["a date", { at: new Date(0) }, { at: "1970-01-01T00:00:00.000Z" }],
  ["a set", { ids: new Set([1]) }, { ids: [1] }],
  ["no object", 5, { value: 5 }],
])("a question shows what a transform gives, as JSON: %s", async (_, made, asked) => {
  expect(await approved(giving(made), { cents: 5 })).toEqual({ asked, ran: [made] });
});

class Money {}
const circular = {};
Object.assign(circular, { self: circular });

test.each([
  ["an instance with no toJSON", giving({ sum: new Money() })],
  ["a function", giving({ sum: () => 5 })],
  ["a cycle", giving(circular)],
  ["another value each time", z.object({ cents: z.int().transform(() => count++) })],
])("a call that needs approval is blocked if its schema gives %s", async (_, parameters) => {
  const { harness } = await world().open([{ toolCalls: [{ name: "pay", args: { cents: 5 } }] }, "Done"], {
    tools: [tool("pay", () => "Paid", { parameters, approval: true })],
  });
  await harness.prompt("Go");
  expect((await results(harness)).map(messageText)).toEqual([expect.stringMatching(/did not run.*schema/)]);
});
