import { messageText, unwrap } from "@keelson/session";
import { Type } from "typebox";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { results, tool, world } from "./support.ts";

const object = (properties, more) => ({ type: "object", properties, ...more });
const string = { type: "string" };
const integer = { type: "integer" };

/** Calls a tool with each of these arguments. `got` has what it was given, or null where it did not run. */
async function call(parameters, ...all) {
  const script = all.length > 0 ? [{ toolCalls: all.map((args) => ({ name: "take", args })) }] : [];
  const tools = [tool("take", (args) => JSON.stringify(args), { parameters })];
  const { harness, models } = await world().open([...script, "Done"], { tools });
  await harness.prompt("Go");
  const stored = await results(harness);
  for (const result of stored.filter(({ isError }) => isError))
    expect(messageText(result)).toMatch(/did not run.*not valid/);
  const got = stored.map((result) => (result.isError ? null : JSON.parse(messageText(result))));
  return { got, ...models.requests[0].tools[0] };
}

describe("what the model is shown", () => {
  const open = object(
    { action: { ...string, const: "open" }, title: string },
    { required: ["action", "title"] },
  );
  const close = object(
    { action: { ...string, const: "close" }, id: string, why: string },
    { required: ["action", "id"] },
  );

  test.each(
    Object.entries({
      Zod: z.discriminatedUnion("action", [
        z.object({ action: z.literal("open"), title: z.string() }),
        z.object({ action: z.literal("close"), id: z.string(), why: z.string().optional() }),
      ]),
      TypeBox: Type.Union([
        Type.Object({ action: Type.Literal("open"), title: Type.String() }),
        Type.Object({ action: Type.Literal("close"), id: Type.String(), why: Type.Optional(Type.String()) }),
      ]),
      "oneOf under a type": { type: "object", oneOf: [open, close], additionalProperties: true },
      "a union with null": { anyOf: [open, close, { type: "null" }] },
      references: {
        oneOf: [{ $ref: "#/$defs/open" }, { $ref: "#/definitions/close" }],
        $defs: { open },
        definitions: { close },
      },
    }),
  )("a union from %s is one object with every field, and is still enforced", async (_, schema) => {
    const good = { action: "close", id: "7" };
    const { got, parameters, description } = await call(schema, good, { action: "close", title: "x" });
    expect(parameters).toEqual(
      object(
        { action: { ...string, enum: ["open", "close"] }, title: string, id: string, why: string },
        { required: ["action"] },
      ),
    );
    expect(description).toContain('- { action: "open", title }\n- { action: "close", id, why? }');
    expect(got).toEqual([good, null]);
  });

  const [a, b] = [object({ a: string }, { required: ["a"] }), object({ b: string })];
  const ab = object({ a: string, b: string }, { required: ["a"] });
  test.each([
    [{}, object({})],
    [z.any(), object({})],
    [{ type: "object" }, object({})],
    [{ type: ["object", "null"] }, object({})],
    [{ type: "object", additionalProperties: string }, object({}, { additionalProperties: string })],
    [{ properties: { a: string } }, object({ a: string })],
    [{ type: "object", required: ["a"] }, object({ a: {} }, { required: ["a"] })],
    [{ allOf: [a, b] }, ab],
    [
      Type.Intersect([Type.Object({ a: Type.String() }), Type.Object({ b: Type.Optional(Type.String()) })]),
      ab,
    ],
    [{ $ref: "#/$defs/a", ...b, $defs: { a } }, ab],
    [{ ...ab, not: { required: ["b"] } }, ab],
    [z.object({ a: z.string() }).nullable(), a],
    [{ anyOf: [a, object({ a: integer })] }, object({ a: { anyOf: [string, integer] } })],
    [{ anyOf: [a, object({ b: { $ref: "#/anyOf/0/properties/a" } })] }, object({ a: string, b: string })],
    [
      object({ to: { $ref: "#/$defs/a", description: "To" } }, { $defs: { a } }),
      object({ to: { ...a, description: "To" } }),
    ],
    [object({ a: { pattern: "^\\p{L}$" } }), object({ a: { description: "Must match ^\\p{L}$" } })],
    [
      { type: "object", patternProperties: { "\\p{L}": string }, additionalProperties: false },
      object({}, { description: expect.stringContaining("p{L}") }),
    ],
    [object({ list: { type: "array" } }), object({ list: { type: "array", items: {} } })],
    [
      object({ $ref: string, anyOf: { default: { $ref: "x" } } }),
      object({ $ref: string, anyOf: { default: { $ref: "x" } } }),
    ],
  ])("schema %# is an object with its fields", async (schema, shown) => {
    expect((await call(schema)).parameters).toEqual(shown);
  });

  test("a recursive schema keeps a reference that resolves", async () => {
    const tree = Type.Cyclic({ Tree: Type.Object({ below: Type.Array(Type.Ref("Tree")) }) }, "Tree");
    const { parameters, got } = await call(tree, { below: [{ below: [] }] }, { below: [{}] });
    const shown = object(
      { below: { type: "array", items: { $ref: "#/$defs/shape1" } } },
      { required: ["below"] },
    );
    expect(parameters).toEqual({ ...shown, $defs: { shape1: shown } });
    expect(got).toEqual([{ below: [{ below: [] }] }, null]);
  });

  test("Zod's named and recursive types are shown, and their slips are read", async () => {
    const place = z.object({ zip: z.int() }).meta({ id: "Place" });
    const person = z
      .object({
        home: place,
        get boss() {
          return person.optional();
        },
      })
      .meta({ id: "Person" });
    const nest = (zip) => ({ home: { zip }, boss: { home: { zip } } });
    const { parameters, got } = await call(person, nest("1"));
    expect([Object.keys(parameters.properties.home.properties), got]).toEqual([["zip"], [nest(1)]]);
  });

  test("a reference within a definition that has an id is found from the root", async () => {
    const $defs = { home: object({ zip: { $ref: "#/$defs/zip" } }, { id: "Home" }), zip: integer };
    const { got } = await call(
      object({ home: { $ref: "#/$defs/home" } }, { $defs }),
      { home: { zip: "1" } },
      { home: { zip: "x" } },
    );
    expect(got).toEqual([{ home: { zip: 1 } }, null]);
  });

  test("a union of many named forms that share a large one shows the fields of each", async () => {
    const names = Array.from({ length: 30 }, (_, n) => `f${n}`);
    const forms = names.map((name) => [name, object({ [name]: { $ref: "#/$defs/large" } })]);
    const $defs = { ...Object.fromEntries(forms), large: { ...string, description: "x".repeat(2000) } };
    const { parameters } = await call({ oneOf: names.map((name) => ({ $ref: `#/$defs/${name}` })), $defs });
    expect(Object.keys(parameters.properties)).toEqual(names);
  });

  test("references that double at each of 40 levels do not swell the request", async () => {
    const level = (n) => ({ $ref: `#/$defs/${n}` });
    const $defs = Object.fromEntries(
      Array.from({ length: 41 }, (_, n) => [
        n,
        n < 40 ? object({ a: level(n + 1), b: level(n + 1) }) : string,
      ]),
    );
    expect(JSON.stringify((await call({ ...level(0), $defs })).parameters).length).toBeLessThan(20_000);
  });

  test("forms keep their fields when a large one is used within another, or as the base of each", async () => {
    const ref = (name) => ({ $ref: `#/$defs/${name}` });
    const large = object({ id: { ...string, description: "x".repeat(5000) } }, { required: ["id"] });
    const holder = object(Object.fromEntries([..."abcd"].map((name) => [name, ref("large")])));
    const held = await call({ oneOf: [ref("holder"), ref("large")], $defs: { holder, large } });
    expect(held.description).toContain("- { a?, b?, c?, d? }\n- { id }");
    const oneOf = [..."abcdef"].map((name) => ({ allOf: [ref("large"), object({ [name]: string })] }));
    const based = await call({ oneOf, $defs: { large } });
    expect([based.parameters.required, based.description]).toEqual([
      ["id"],
      expect.stringContaining("{ id, f? }"),
    ]);
  });

  test("forms that only ask for one of two fields do not hide the others", async () => {
    const anyOf = [{ required: ["iban"] }, { required: ["card"] }];
    const { description } = await call(object({ cents: integer, iban: string, card: string }, { anyOf }));
    expect(description).toMatch(/Beside their other fields.*\n- { iban }\n- { card }/);
  });

  test("a ring of 300 definitions nests no deeper than a provider parses", async () => {
    const next = (n) => ({ $ref: `#/$defs/${(n + 1) % 300}` });
    const $defs = Object.fromEntries(Array.from({ length: 300 }, (_, n) => [n, object({ next: next(n) })]));
    const depth = (value) =>
      Object(value) === value ? 1 + Math.max(0, ...Object.values(value).map(depth)) : 0;
    expect(depth((await call({ ...next(0), $defs })).parameters)).toBeLessThan(50);
  });

  const named = Type.Object({ n: Type.Integer() }, { $id: "Named" });
  const withExample = (n, more) => z.object({ n: z.int() }).meta({ example: { id: "1", n }, ...more });
  test.each([
    ["a type that is used twice", Type.Object({ a: named, b: named })],
    ["two examples", z.object({ a: withExample(1, { id: "WithExample" }), b: withExample(2) })],
  ])("an id may stand twice, in %s", async (_, schema) => {
    const { got } = await call(schema, { a: { n: "1" }, b: { n: 2 } }, { a: { n: 1 }, b: { n: "x" } });
    expect(got).toEqual([{ a: { n: 1 }, b: { n: 2 } }, null]);
  });

  test.each([
    [object({ a: named, b: { ...string, $id: "Named" }, c: { $ref: "Named" } }), /Named, which names two/],
    [z.string(), /must be an object. Make/],
    [z.union([z.string(), z.array(z.string())]), /must be an object/],
    [z.never(), /must be an object/],
    [{ enum: ["a"] }, /must be an object/],
    [{ items: string }, /must be an object/],
    [{ allOf: [a, string] }, /must be an object/],
    [{ $ref: "#/$defs/text", $defs: { text: string } }, /must be an object/],
    [object({ a: { $ref: "other.json" } }), /refers to other.json, which it does not hold/],
    [object({ a: { pattern: "(?P<year>\\d+)" } }), /the pattern .* rewrite or remove it/],
  ])("schema %# is refused at registration", async (schema, why) => {
    await expect(call(schema)).rejects.toMatchObject({
      name: "InvalidInput",
      message: expect.stringMatching(why),
    });
  });
});

test.each([
  [String.raw`^[A-Z]{2}\-\d+$`, "AB-12", "AB12"],
  [String.raw`^[\w-.]+\@[a\-z]\ \#$`, "a-b.c@- #", "a@b #"],
  [String.raw`^[+-\d]x{{\w+}}]$`, "-x{{a}}]", ",x{{a}}]"],
  [String.raw`^(?<q>\"|\')\_(a)\2\k<q>\040$`, "'_aa' ", "'_aa\" "],
  [String.raw`^\p{Lu}[\u{1F600}-\u{1F64F}]$`, "É😀", "é😀"],
  [String.raw`^[\p{L}\_]+\-\d$`, "é_-1", "{-1"],
  [String.raw`\A\d+\Z`, "12", "A12Z"],
])("the pattern %s takes %s and not %s, wherever it stands", async (pattern, good, bad) => {
  const field = object({ id: { $ref: "#/$defs/id" } }, { $defs: { id: { ...string, pattern } } });
  expect((await call(field, { id: good }, { id: bad })).got).toEqual([{ id: good }, null]);
  const keyed = { type: "object", patternProperties: { [pattern]: integer }, additionalProperties: false };
  expect((await call(keyed, { [good]: "1" }, { [bad]: 1 })).got).toEqual([{ [good]: 1 }, null]);
  const { harness } = await world().open([bad, good].map((id) => JSON.stringify({ id })));
  expect(unwrap(await harness.prompt({ prompt: "Go", output: field })).output).toEqual({ id: good });
});

describe("slips", () => {
  const zod = z.object({
    count: z.int().optional(),
    price: z.number().nullable().optional(),
    urgent: z.boolean().optional(),
    note: z.string().optional(),
    either: z.union([z.string(), z.int()]).optional(),
    labels: z.array(z.string()).optional(),
    pair: z.tuple([z.string(), z.int()]).optional(),
    rows: z.array(z.object({ n: z.number() })).optional(),
    byName: z.record(z.string(), z.literal([1, 2])).optional(),
  });

  test.each([
    ["Zod", zod],
    ["JSON Schema", JSON.parse(JSON.stringify(z.toJSONSchema(zod)))],
  ])("are read where %s leaves one reading, and nowhere else", async (_, schema) => {
    const read = [
      [
        { labels: '["a","b"]', count: "2" },
        { labels: ["a", "b"], count: 2 },
      ],
      [
        { price: "-19.90", count: "2.0", urgent: "false" },
        { price: -19.9, count: 2, urgent: false },
      ],
      [
        { price: "null", urgent: "True" },
        { price: null, urgent: true },
      ],
      [
        { count: "0", note: "[1]", either: "3" },
        { count: 0, note: "[1]", either: "3" },
      ],
      [
        { pair: '["1","1"]', byName: '{"a":"2"}' },
        { pair: ["1", 1], byName: { a: 2 } },
      ],
      [{ rows: ['{"n":"1e3"}', { n: "0.1" }] }, { rows: [{ n: 1000 }, { n: 0.1 }] }],
      [{ labels: '["12345678901234567890: \\"x\\":"]' }, { labels: ['12345678901234567890: "x":'] }],
    ];
    const refused = [
      ...[null, true, "", " ", "null", "2.5", "0x10", "007", "1,000", "2 items", '"2"', [2]].map((count) => ({
        count,
      })),
      ...["9007199254740993", "0.12345678901234567891", "1e999", "1e-999", "NaN", "1.000", "12.500"].map(
        (price) => ({ price }),
      ),
      ...['["a","b"', '["a",]', "['a']", "a", "[1]"].map((labels) => ({ labels })),
      ...['[{"n":9007199254740993}]', '[{"n":1,"n":2}]', "[".repeat(100_000)].map((rows) => ({ rows })),
      ...[1, "1", "yes"].map((urgent) => ({ urgent })),
      { note: 1.1 },
      { note: null },
    ];
    const { got } = await call(schema, ...read.map(([given]) => given), ...refused);
    expect(got).toEqual([...read.map(([, meant]) => meant), ...refused.map(() => null)]);
  });

  test("in a union are read by the branch that fits, and not if two fit differently", async () => {
    const form = (kind, a, b) => object({ kind: { enum: kind }, a, b });
    const schema = { anyOf: [form(["x", "both"], integer, string), form(["y", "both"], string, integer)] };
    const { got } = await call(schema, ...["x", "y", "both"].map((kind) => ({ kind, a: "1", b: "2" })));
    expect(got).toEqual([{ kind: "x", a: 1, b: "2" }, { kind: "y", a: "1", b: 2 }, null]);
  });

  test("are read 40 levels down a recursive union", async () => {
    const branch = (op) => object({ op: { const: op }, of: { $ref: "#" }, n: integer });
    const nest = (n) => Array.from({ length: 40 }).reduce((of) => ({ op: "or", of }), { op: "and", n });
    expect((await call({ anyOf: [branch("and"), branch("or")] }, nest("1"))).got).toEqual([nest(1)]);
  });

  test("are not digits that may be a text with a flaw", async () => {
    const account = { ...string, pattern: "^\\d{10}$" };
    const short = { to: "123456789" };
    expect((await call(object({ to: { anyOf: [account, integer] } }), short)).got).toEqual([null]);
    expect((await call({ anyOf: [object({ to: account }), object({ to: integer })] }, short)).got).toEqual([
      null,
    ]);
    const words = z.object({ cents: z.union([z.literal("all"), z.int()]), on: z.iso.date().nullable() });
    expect((await call(words, { cents: "5", on: "null" })).got).toEqual([{ cents: 5, on: null }]);
  });

  test("are not text that Zod gives a meaning of its own", async () => {
    const cents = z.preprocess((sum) => (typeof sum === "string" ? sum * 100 : sum), z.int().max(5000));
    const row = z.object({ cents, n: z.int() }).refine(({ cents }) => cents !== 1300);
    const { got } = await call(
      z.object({ rows: z.array(row) }),
      { rows: [{ cents: "20", n: "2" }] },
      { rows: '[{"cents":"20","n":"2"}]' },
      ...["60", "13"].map((cents) => ({ rows: [{ cents, n: 2 }] })),
    );
    expect(got).toEqual([...Array(2).fill({ rows: [{ cents: 2000, n: 2 }] }), null, null]);
  });

  test("are not such text in a branch of a union either", async () => {
    const cents = z.preprocess((sum) => (typeof sum === "string" ? sum * 100 : sum), z.int().max(5000));
    const payment = z.union([
      z.object({ cents: z.int(), iban: z.string() }),
      z.object({ cents, n: z.int() }),
    ]);
    const { got } = await call(
      z.object({ payment }),
      ...["20", "60"].map((cents) => ({ payment: { cents, n: "2" } })),
    );
    expect(got).toEqual([{ payment: { cents: 2000, n: 2 } }, null]);
  });

  test("are read in Zod's unions, their discriminators included", async () => {
    const forms = [1, 2].map((v) => z.object({ v: z.literal(v), n: z.int() }));
    for (const union of [z.union(forms), z.discriminatedUnion("v", forms)])
      expect((await call(union, { v: "2", n: "3" })).got).toEqual([{ v: 2, n: 3 }]);
  });

  test("must still pass a refinement", async () => {
    const even = z.object({ n: z.int().refine((n) => n % 2 === 0) });
    expect((await call(even, { n: "2" }, { n: "3" })).got).toEqual([{ n: 2 }, null]);
  });

  test("are read before hooks and approval, and the same after a restart", async () => {
    const seen = [];
    const see = (args) => seen.push(args);
    const tools = [tool("take", see, { parameters: zod, approval: (args) => see(args) > 0 })];
    const w = world();
    const open = async (script) => {
      const { harness } = await w.open(script, { tools });
      harness.hooks.on("before_tool", ({ args }) => void see(args));
      harness.hooks.on("after_tool", ({ args }) => void see(args));
      return harness;
    };
    const first = await open([{ toolCalls: [{ name: "take", args: { count: "2" } }] }]);
    const [question] = unwrap(await first.prompt("Go")).approvals;
    const second = await open(["Done"]);
    unwrap(await second.approve(question.invocationId));
    expect(unwrap(await second.resume()).kind).toBe("completed");
    const [, result, response] = await second.findEntries();
    expect([question.args, ...seen, result.args]).toEqual(Array(7).fill({ count: 2 }));
    expect(response.message.content[0].arguments).toEqual({ count: "2" });
  });
});

describe("typed output", () => {
  const output = z.object({ n: z.int(), text: z.string().optional() });
  const draft = '```json\n{"n":0}\n```';
  const answer = async (text) => {
    const { harness } = await world().open([text, text, text]);
    return unwrap(await harness.prompt({ prompt: "Go", output }));
  };

  test.each([
    '<think>Hm, {"n":0}?</think>{"n":1}',
    `\n<thinking>\n${draft}\n</thinking>\n\n\`\`\`json\n{"n":1}\n\`\`\``,
    `The template opened this.\n${draft}\n</think>\n{"n":1}`,
    'Opened too.</think>{"n":1}',
    `It wants "n".\n${draft}\nNo, one.</think>{"n":1}`,
    `<think>I end with </think>, so:\n${draft}\nNo.</think>{"n":1}`,
    '{"n":0} is wrong.\n</think>\n{"n":1}',
    '<think effort="low">a</think>{"n":1}',
    '[THINK]a[/THINK]{"n":1}',
    '◁think▷a◁/think▷{"n":1}',
    '<think></think><reasoning>b</reasoning><answer>{"n":1}</answer>',
    '{"n":"1"}',
  ])("is read from %j", async (text) => {
    expect((await answer(text)).output).toEqual({ n: 1 });
  });

  test.each(["", "<think>a</think>"])("keeps a tag that is part of the JSON, after %j", async (before) => {
    const json = { n: 1, text: "<think>x</think>" };
    expect((await answer(before + JSON.stringify(json))).output).toEqual(json);
  });

  test.each([
    `<think>\n${draft}`,
    `Sure.\n<think>\n${draft}`,
    `<think effort="low">\n${draft}`,
    '{"text":"</think>{"n":0}',
    `<think>\n${draft}\n</think>`,
    '<think>a</think>{"n":1',
    '{"n":null}',
  ])("is not read from %j", async (text) => expect((await answer(text)).error.code).toBe("invalid_output"));
});

describe("turns whose calls are all refused", () => {
  const tools = [
    tool("take", () => "Ran", { parameters: object({ n: integer }) }),
    tool("broken", () => Promise.reject(new Error("Broke"))),
    tool("asks", () => "Ran", { approval: true }),
    tool("blocked", () => "Ran"),
  ];
  const [invalid, unknown, valid] = [{ name: "take", args: { n: "x" } }, { name: "nope" }, { name: "take" }];
  const turn = (...toolCalls) => ({ toolCalls });
  const bad = (count) => Array(count).fill(turn(invalid));

  test("fail the run at the fifth, wherever a crash comes, and the next prompt starts afresh", async () => {
    const script = [
      turn(unknown),
      turn(invalid, unknown),
      { ...turn(valid), stopReason: "length" },
      ...bad(2),
    ];
    const next = ({ messages }) => script[messages.filter(({ role }) => role === "assistant").length];
    for (let crashAt = 1, crashed = true; crashed; crashAt++) {
      const w = world();
      const options = { tools, retry: { baseDelayMs: 0 } };
      const first = await w.open(Array(5).fill(next), options);
      let commits = 0;
      w.before.commit = () => {
        if (commits++ === crashAt) throw new Error("Crash");
      };
      await first.harness.prompt({ prompt: "Go", operationId: "run" }).catch(() => {});
      crashed = commits > crashAt;
      w.before = {};
      const { harness } = await w.open(Array(5).fill(next), options);
      const { error } = unwrap(await harness.prompt({ prompt: "Go", operationId: "run" }));
      expect(error).toEqual({
        code: "invalid_tool_calls",
        message: expect.stringMatching(/5 turns in a row.*take.*not valid/),
      });
      expect(await results(harness)).toHaveLength(6);
      const later = await w.open([...bad(4), "Done"], options);
      expect(unwrap(await later.harness.prompt("Again")).kind).toBe("completed");
    }
  });

  test.each([
    ["a call that runs", turn(invalid, valid)],
    ["a tool that throws", turn({ name: "broken" })],
    ["a person's denial", turn({ name: "asks" })],
    ["a hook's block", turn({ name: "blocked" })],
    ["an answer", "Well."],
  ])("are not in a row with %s between them", async (_, between) => {
    const { harness } = await world().open([...bad(4), between, ...bad(4), "Done"], { tools });
    harness.hooks.on("before_tool", ({ toolName }) => ({ block: toolName === "blocked" ? "No" : undefined }));
    harness.hooks.on("before_run_end", ({ finalMessage }) => ({
      messages: messageText(finalMessage) === "Done" ? [] : [{ role: "user", content: "Go on" }],
    }));
    let outcome = unwrap(await harness.prompt("Go"));
    if (outcome.approvals) {
      await harness.deny(outcome.approvals[0].invocationId);
      outcome = unwrap(await harness.resume());
    }
    expect(messageText(outcome.finalMessage)).toBe("Done");
  });
});

test("sessions that share a tool are shown it as it is now, and never each other's defaults", async () => {
  let tenant = "first";
  const schemas = [z.object({ to: z.string().default(() => tenant) }), z.object({}), { type: "object" }];
  const tools = schemas.map((parameters, at) => tool(`tool${at}`, () => "", { parameters }));
  const shown = async () => {
    const { harness, models } = await world().open(["Fine"], { tools });
    await harness.prompt("Go");
    return models.requests[0].tools;
  };
  await shown();
  tenant = tools[1].description = schemas[2].title = "second";
  expect(await shown()).toMatchObject([
    { parameters: { properties: { to: { default: "second" } } } },
    { description: "second" },
    { parameters: { title: "second" } },
  ]);
});
