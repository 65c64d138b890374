// An approver's edit is held to "what is approved is what runs", and the model never takes its own arguments for what ran.
import { defineTool, standIn, subagent } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { messageText, unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import {
  BACKENDS,
  nextEvent,
  obedient,
  requestText,
  results,
  snapshotOf,
  tool,
  world,
} from "../machine/support.ts";

const REFUND = z.object({ order: z.string(), cents: z.number().int().positive() });
const ASKED = { order: "A", cents: 9999 };
const EDIT = { order: "A", cents: 300 };

/** A run that waits for the approval of a refund. `reopen` is a restart. */
async function asking({ args = ASKED, prepare = () => {}, backend, ...more } = {}) {
  const [w, ran] = [world(backend), []];
  const refund = (given) => `Refund ${ran.push(given)} made`;
  const execute = more.external ? undefined : refund;
  const tools = [tool("refund", execute, { parameters: REFUND, approval: true, ...more })];
  const reopen = async (script = () => "done") => {
    const opened = await w.open(scriptedModels(script), { tools });
    prepare(opened.harness);
    return opened;
  };
  const { harness } = await reopen([{ toolCalls: [{ name: "refund", args }] }]);
  const [question] = unwrap(await harness.prompt("go")).approvals;
  return { w, ran, harness, reopen, question, id: question.invocationId };
}

const callsIn = ({ messages }) =>
  messages.flatMap(({ role, content }) =>
    role === "assistant" ? content.flatMap((block) => block.arguments ?? []) : [],
  );

test("the edit runs, both versions are kept, and the model sees only the edit, with a note", async () => {
  const { ran, harness: first, reopen, id } = await asking();
  const decision = unwrap(await first.approve(id, { by: "boss", args: EDIT }));
  expect(decision).toMatchObject({ decision: "approved", by: "boss", args: EDIT });
  const { harness, models } = await reopen();
  expect(unwrap(await harness.resume()).kind).toBe("completed");
  expect(ran).toEqual([EDIT]);

  const [, response, result] = await harness.findEntries({ order: "oldestFirst" });
  expect(response.message.content[0].arguments).toEqual(ASKED);
  expect(result).toMatchObject({ args: EDIT, approval: decision });
  expect(messageText(result.message)).toBe("Refund 1 made");

  const later = await reopen();
  unwrap(await later.harness.prompt("And?"));
  for (const request of [models.requests[0], later.models.requests[0]]) {
    expect(callsIn(request)).toEqual([EDIT]);
    expect(messageText(request.messages[2])).toMatch(
      /^\[.*edited its arguments.*"cents":300.*\]\nRefund 1 made$/,
    );
  }
});

test("the note is given once when a hook passes the messages on", async () => {
  const prepare = ({ hooks }) =>
    hooks.on("transform_context", ({ messages }) => ({ messages: [...messages] }));
  const { reopen, id } = await asking({ prepare });
  const { harness, models } = await reopen();
  unwrap(await harness.approve(id, { args: EDIT }));
  unwrap(await harness.resume());
  expect(messageText(models.requests[0].messages[2]).match(/edited/g)).toHaveLength(1);
});

test("the old arguments stay hidden in a compaction's retained tail, and in the summary that replaces it", async () => {
  const tools = [tool("refund", () => "ok", { parameters: REFUND, approval: true })];
  const script = [{ toolCalls: [{ name: "refund", args: ASKED }] }, "done", "notes", "300", "notes"];
  const { harness, models } = await world().open(script, { tools, compaction: { keepRecentTokens: 500 } });
  const [{ invocationId }] = unwrap(await harness.prompt("long ".repeat(1000))).approvals;
  unwrap(await harness.approve(invocationId, { args: EDIT }));
  unwrap(await harness.resume());
  unwrap(await harness.compact());
  unwrap(await harness.prompt("long ".repeat(1000)));
  unwrap(await harness.compact());
  const [, , , afterFirst, second] = models.requests;
  expect(messageText(afterFirst.messages[0])).toContain("<summary>");
  expect(callsIn(afterFirst)).toEqual([EDIT]);
  expect(messageText(second.messages[0])).toContain('Called refund with {"order":"A","cents":300}');
  expect(messageText(second.messages[0])).not.toContain("9999");
});

test("of two calls with one id, only the edited one changes", async () => {
  const toolCalls = [1, 2].map((cents) => ({ id: "same", name: "refund", args: { order: "A", cents } }));
  const tools = [tool("refund", () => "ok", { parameters: REFUND, approval: true })];
  const options = { tools, compaction: { keepRecentTokens: 0 } };
  const { harness, models } = await world().open([{ toolCalls }, "done", "notes"], options);
  const [first, second] = unwrap(await harness.prompt("go")).approvals;
  unwrap(await harness.approve(first.invocationId));
  unwrap(await harness.approve(second.invocationId, { args: EDIT }));
  unwrap(await harness.resume());
  expect(callsIn(models.requests[1]).map(({ cents }) => cents)).toEqual([1, 300]);
  unwrap(await harness.compact());
  expect(messageText(models.requests[2].messages[0]).match(/Called.*/g)).toEqual([
    'Called refund with {"order":"A","cents":1}',
    'Called refund with {"order":"A","cents":300}',
  ]);
});

test("a bad edit is refused by its cause, and the question stays open", async () => {
  const parameters = REFUND.refine(({ order }) => order !== "boom" || JSON.parse("{"));
  const { harness, id, question } = await asking({ parameters });
  for (const [args, message] of [
    [{ order: "A", cents: -1 }, /still waits.*refund.*\/cents/],
    [{ cents: 5 }, /\/order/],
    [{ order: "boom", cents: 5 }, /still waits.*JSON/],
    [[1], /not an object/],
    [null, /not an object/],
    [{ order: "A", cents: 5n }, /args/],
  ]) {
    const { error } = await harness.approve(id, { args });
    expect(error).toMatchObject({ name: "InvalidInput", message: expect.stringMatching(message) });
  }
  expect((await harness.deny(id, { args: EDIT })).error.message).toContain('"args" is not an option of deny');
  expect((await harness.approve("unknown", { args: EDIT })).error.name).toBe("ApprovalNotFound");
  expect((await snapshotOf(harness)).operation.approvals).toEqual([question]);
});

test.each([
  ["an edit", EDIT, [EDIT, { cents: 300, order: "A" }], [undefined, ASKED, { ...EDIT, cents: 301 }]],
  ["a plain approval", undefined, [undefined, ASKED], [EDIT]],
  ["an edit that changes nothing", ASKED, [undefined, ASKED], [EDIT]],
])("after %s, a repeat is harmless and anything else a conflict", async (_, first, same, other) => {
  const { ran, reopen, id } = await asking();
  const { harness } = await reopen();
  const decision = unwrap(await harness.approve(id, { args: first }));
  for (const resumes of [true, false]) {
    for (const args of same) expect(unwrap(await harness.approve(id, { args }))).toEqual(decision);
    for (const args of other)
      expect((await harness.approve(id, { args })).error.name).toBe("ApprovalConflict");
    if (resumes) unwrap(await harness.resume());
  }
  expect(ran).toEqual([first ?? ASKED]);
  expect((await results(harness))[0].editedArgs).toEqual(first === EDIT ? EDIT : undefined);
});

test("of two edits at once, one stands and runs", async () => {
  const { ran, reopen, id } = await asking();
  const { harness } = await reopen();
  const replies = await Promise.all([1, 2].map((cents) => harness.approve(id, { args: { ...EDIT, cents } })));
  expect(replies.map(({ error }) => error?.name).sort()).toEqual(["ApprovalConflict", undefined]);
  unwrap(await harness.resume());
  expect(ran).toEqual([replies.find(({ ok }) => ok).value.args]);
});

test("before_tool judges the edited arguments", async () => {
  const prepare = ({ hooks }) =>
    hooks.on("before_tool", ({ args }) => (args.cents > 10_000 ? { block: "Too much." } : undefined));
  const { ran, reopen, id } = await asking({ prepare });
  const { harness } = await reopen();
  unwrap(await harness.approve(id, { args: { ...EDIT, cents: 20_000 } }));
  unwrap(await harness.resume());
  expect(ran).toEqual([]);
  expect(messageText((await results(harness))[0])).toContain("blocked: Too much.");
});

test("an edit does not show the model what a hook had added", async () => {
  const prepare = ({ hooks }) =>
    hooks.on("before_tool", ({ args }) => ({
      args: { ...args, key: "s3cret", to: { ...args.to, pin: "s3cret" } },
    }));
  const args = { note: "drop me", to: { name: "Ann" } };
  const { ran, reopen, id } = await asking({ prepare, args, parameters: { type: "object" } });
  const { harness, models } = await reopen();
  const edit = { key: "s3cret", to: { name: "Bob", pin: "s3cret" } };
  unwrap(await harness.approve(id, { args: edit }));
  unwrap(await harness.resume());
  expect(ran).toEqual([edit]);
  expect(callsIn(models.requests[0])).toEqual([{ to: { name: "Bob" } }]);
  expect(JSON.stringify(models.requests[0].messages)).not.toContain("s3cret");
});

test("nor what it had added to the items of a list", async () => {
  const signed = (...names) => ({ to: names.map((name) => ({ name, pin: "s3cret" })) });
  const prepare = ({ hooks }) => hooks.on("before_tool", () => ({ args: signed("Ann", "Cy") }));
  const args = { to: [{ name: "Ann" }, { name: "Cy" }] };
  const { reopen, id } = await asking({ prepare, args, parameters: { type: "object" } });
  const { harness, models } = await reopen();
  unwrap(await harness.approve(id, { args: signed("Ann", "Bob") }));
  unwrap(await harness.resume());
  expect(callsIn(models.requests[0])).toEqual([{ to: [{ name: "Ann" }, { name: "Bob" }] }]);
});

test("an edit's defaults are filled once, and it does not ask again for them", async () => {
  let next = 0;
  const {
    ran,
    harness: first,
    reopen,
    id,
  } = await asking({
    parameters: REFUND.extend({ ticket: z.number().default(() => next++) }),
  });
  unwrap(await first.approve(id, { args: EDIT }));
  const filledBy = next;
  const { harness } = await reopen();
  expect(unwrap(await harness.resume()).kind).toBe("completed");
  expect(ran).toEqual([(await harness.session.getEntry(id)).args]);
  expect(ran[0].ticket).toBeLessThan(filledBy);
});

test.each([
  ["change", z.object({ sum: z.number().transform((euros) => euros * 100) }), { sum: 400 }, { sum: 40_000 }],
  ["drop a part of", z.object({ sum: z.number().optional() }), { summ: 4 }, {}],
])(
  "if the schema would %s an edit, the call asks about what would run",
  async (_, parameters, edit, shown) => {
    const { ran, reopen, id } = await asking({ parameters, args: { sum: 5 } });
    const { harness, models } = await reopen();
    unwrap(await harness.approve(id, { args: edit }));
    const [again] = unwrap(await harness.resume()).approvals;
    expect(again.args).toEqual(shown);
    expect(again.invocationId).not.toBe(id);
    expect(ran).toEqual([]);
    unwrap(await harness.approve(again.invocationId));
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(ran).toEqual([shown]);
    expect(callsIn(models.requests[0])).toEqual([edit]);
  },
);

describe.each(BACKENDS)("an edit that was stored where there is no schema, on %s", (backend) => {
  const parameters = REFUND.extend({ note: z.string().default("none") }).refine(
    ({ order }) => order !== "boom" || JSON.parse("{"),
  );
  async function editedByStandIn(args) {
    const asked = await asking({ backend, parameters });
    const { w, id, reopen } = asked;
    w.harness = await standIn(await w.session(), { clock: w.clock });
    unwrap(await w.harness.approve(id, { args }));
    return { ...asked, ...(await reopen()) };
  }

  test("runs if it is valid", async () => {
    const { ran, harness } = await editedByStandIn({ ...EDIT, note: "" });
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(ran).toEqual([{ ...EDIT, note: "" }]);
  });

  test.each([
    [{ order: "A", cents: "all" }, /\/cents/],
    [{ order: "boom", cents: 1 }, /JSON/],
  ])("puts the question again, with the cause, if it is %o", async (typo, cause) => {
    const { ran, harness: first, reopen, question, id } = await editedByStandIn(typo);
    const told = nextEvent(first, "approval_requested");
    const [again] = unwrap(await first.resume()).approvals;
    expect(again).toMatchObject({ args: question.args, editError: expect.stringMatching(cause) });
    expect(await told).toMatchObject(again);

    const { harness, models } = await reopen();
    expect((await snapshotOf(harness)).operation.approvals).toEqual([again]);
    expect((await harness.approve(id)).error.name).toBe("ApprovalNotFound");
    expect(ran).toEqual([]);
    unwrap(await harness.approve(again.invocationId));
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect(ran).toEqual([question.args]);
    expect(callsIn(models.requests[0])).toEqual([ASKED]);
    expect(requestText(models.requests[0])).not.toContain("edited");
  });
});

test("an external tool is handed the edit", async () => {
  const { reopen, id } = await asking({ external: true });
  const { harness, models } = await reopen();
  unwrap(await harness.approve(id, { args: EDIT }));
  expect(unwrap(await harness.resume()).waits).toMatchObject([{ kind: "external", args: EDIT }]);
  unwrap(await harness.resolve(id, "ok"));
  unwrap(await harness.resume());
  expect(callsIn(models.requests[0])).toEqual([EDIT]);
});

test("a subagent's call is edited by its own tool's schema", async () => {
  const parameters = z.object({ task: z.string().max(20) });
  const inner = defineTool({
    name: "aide_tool",
    description: "",
    parameters,
    approval: true,
    execute: ({ task }) => task,
  });
  const tools = [subagent({ name: "aide", description: "", systemPrompt: "", tools: [inner] })];
  const { harness } = await world().open(
    scriptedModels((request) => {
      const reply = obedient(request);
      return reply.toolCalls?.[0].name === "aide_tool"
        ? { toolCalls: [{ name: "aide_tool", args: { task: "old" } }] }
        : reply;
    }),
    { tools },
  );
  const [{ invocationId }] = unwrap(await harness.prompt("call aide")).approvals;
  expect((await harness.approve(invocationId, { args: { task: 1 } })).error.name).toBe("InvalidInput");
  unwrap(await harness.approve(invocationId, { args: { task: "new" } }));
  expect(messageText(unwrap(await harness.resume()).finalMessage)).toMatch(/\nnew$/);
});
