import { defineTool } from "@keelson/runtime";
import { unwrap } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { calls, tool } from "../support.ts";
import { call, deciding, GO, live, ORDER, REFUND, record, refund } from "./recorded.ts";

const AT_REFUND = { turn: 1, call: 1, toolName: "refund" };
const differenceOf = async (replay, options) => (await replay(options)).difference;
const withTool = (tool, more) => ({ agent: { tools: [tool] }, ...more });
const hooked = (name, handler) => ({ onOpen: ({ hooks }) => hooks.on(name, handler) });

describe("a call", () => {
  const external = () => defineTool({ name: "refund", description: "", parameters: ORDER, external: true });
  const asking = () => refund({ approval: true });
  const resolving = async (harness) => {
    await harness.resolve(unwrap(await harness.prompt(GO)).waits[0].invocationId, "Refunded");
    await harness.resume();
  };
  const blocking = (harness) => {
    harness.hooks.on("before_tool", () => ({ block: "No" }));
    return harness.prompt(GO);
  };
  const BLOCKED = expect.stringMatching(/^error ".*No"$/);
  const UNBLOCKED = "The call is no longer refused, or the replay lacks the hook that blocked it.";
  const [RUNS, WAITS] = ["runs its tool", "waits for a result from outside"];
  const OTHER_ARGUMENTS = "The call has other arguments, from its schema or a before_tool hook.";
  const OTHER_PARSE = "The tool's schema makes something else of the call's arguments.";
  const times = (factor) => z.object({ order: z.number().transform((order) => order * factor) });
  const block = hooked("before_tool", () => ({ block: "No" }));

  test.each([
    [
      "needs approval now",
      [refund(), undefined, withTool(asking())],
      ["approval", "The call needs approval now.", "ran without asking", "asks for approval"],
    ],
    [
      "was denied, and no longer asks",
      [asking(), deciding("deny"), withTool(refund())],
      ["approval", "The call no longer needs approval.", 'asked, and the decision was "denied"', "would run"],
    ],
    [
      "is external now",
      [refund(), undefined, withTool(external())],
      ["call", "The tool is external now.", RUNS, WAITS],
    ],
    [
      "is no longer external",
      [external(), resolving, withTool(refund())],
      ["call", "The tool is no longer external.", WAITS, RUNS],
    ],
    [
      "was blocked, and would ask now",
      [refund(), blocking, withTool(asking())],
      ["call", UNBLOCKED, BLOCKED, "asks for approval"],
    ],
    [
      "is blocked now",
      [refund(), undefined, block],
      ["call", "The call is refused now.", '"Refunded"', BLOCKED],
    ],
    [
      "was denied, and is blocked now before it asks",
      [asking(), deciding("deny"), block],
      ["call", "The call is refused now.", expect.stringMatching(/^error /), BLOCKED],
    ],
    [
      "gets other arguments from a hook",
      [refund(), undefined, hooked("before_tool", () => ({ args: { order: 8 } }))],
      ["arguments", OTHER_ARGUMENTS, '{"order":7}', '{"order":8}'],
    ],
    [
      "is transformed now",
      [refund(), undefined, withTool(refund({ parameters: times(10) }))],
      ["arguments", OTHER_PARSE, '{"order":7}', '{"order":70}'],
    ],
    [
      "is transformed otherwise",
      [refund({ parameters: times(2) }), undefined, withTool(refund({ parameters: times(10) }))],
      ["arguments", OTHER_PARSE, 'another value, made from {"order":7}', '{"order":70}'],
    ],
    [
      "is refused as its approver edited it",
      [
        asking(),
        deciding("approve", { args: { order: 99 } }),
        withTool(refund({ approval: true, parameters: z.object({ order: z.number().max(9) }) })),
      ],
      [
        "call",
        "The call is refused now, as its approver edited it.",
        'ran with {"order":99}',
        expect.stringContaining("order"),
      ],
    ],
  ])("that %s is the difference, and ends the replay", async (_, [tool, play, options], expected) => {
    const [kind, message, recorded, now] = expected;
    const { difference, turns, answer } = await (await record(REFUND, { tools: [tool] }, play))(options);
    expect(difference).toEqual({ ...AT_REFUND, kind, message, recorded, now });
    expect({ turns, answer }).toEqual({ turns: 1, answer: undefined });
  });

  test("that is refused in other words is no difference", async () => {
    const replay = await record(REFUND, { tools: [refund()] }, blocking);
    expect(await replay(hooked("before_tool", () => ({ block: "Never" })))).toMatchObject({
      difference: undefined,
      answer: "Done",
    });
  });

  test("with a random default still differs in its other arguments, and in that default's type", async () => {
    const keyed = (key, more) =>
      refund({ approval: true, parameters: ORDER.extend({ key: z.any().default(key), ...more }) });
    const uuid = () => crypto.randomUUID();
    const replay = await record(REFUND, { tools: [keyed(uuid)] }, deciding("approve"));
    expect(await differenceOf(replay)).toBeUndefined();
    for (const changed of [keyed(uuid, { all: z.boolean().default(true) }), keyed(Math.random)])
      expect(await differenceOf(replay, withTool(changed))).toMatchObject({ message: OTHER_ARGUMENTS });
  });
});

describe("a named tool's result", () => {
  const IMAGE = { type: "image", data: "AAAA", mimeType: "image/png" };

  test.each([
    [{ content: "Refunded", details: { other: true } }, undefined],
    [{ content: "Refunded", isError: true }, 'error "Refunded"'],
    [{ content: [{ type: "text", text: "See" }, IMAGE] }, expect.stringMatching(/^"See" image [\w-]{8}$/)],
  ])("is compared as the model sees it: %j", async (result, now) => {
    const replay = await record(REFUND, { tools: [refund()] });
    const changed = refund({}, () => result);
    expect(await differenceOf(replay, withTool(changed, { runTools: ["refund"] }))).toEqual(
      now && {
        ...AT_REFUND,
        kind: "result",
        message: "The tool gives another result.",
        recorded: '"Refunded"',
        now,
      },
    );
  });
});

describe("an ending", () => {
  const typed = (harness) => harness.prompt({ ...GO, output: ORDER });
  const ending = (turn, message, recorded, now) => ({ kind: "ending", turn, message, recorded, now });
  const INVALID = expect.stringMatching(/^failed with invalid_output: ./);

  test("with another typed output shows both values", async () => {
    const replay = await record(['{"order":7}'], {}, typed);
    expect(await differenceOf(replay, { ...live(['{ "order": 7 }']), output: ORDER })).toBeUndefined();
    expect(await differenceOf(replay, { ...live(['{"order":8}']), output: ORDER })).toEqual(
      ending(1, "The run has another output.", '{"order":7}', '{"order":8}'),
    );
  });

  test("with an output where there was none says so", async () => {
    const replay = await record(['{"order":7}']);
    expect(await differenceOf(replay, { output: ORDER })).toEqual(
      ending(1, "The run has another output.", "no output", '{"order":7}'),
    );
  });

  test("that failed for its output, and passes a new schema, is another", async () => {
    const replay = await record(["No", "No", '{"id":7}'], {}, typed);
    expect(await differenceOf(replay, { output: z.object({ id: z.number() }) })).toEqual(
      ending(3, "The run ends otherwise.", INVALID, "completed"),
    );
  });

  test("that fails with another code is another, and one in other words is not", async () => {
    const replay = await record([calls("look"), { error: { message: "Bad key" } }], {
      tools: [tool("look", () => "Seen")],
    });
    const agent = { tools: [tool("look", () => "Seen")] };
    const failing = [calls("look"), { error: { message: "No key" } }];
    expect(await differenceOf(replay, live(failing, agent))).toBeUndefined();
    expect(await differenceOf(replay, live(failing, { ...agent, limits: { maxTurns: 1 } }))).toEqual(
      ending(
        1,
        "The run ends otherwise.",
        expect.stringMatching(/^failed with provider_error: .*Bad key/),
        expect.stringMatching(/^failed with limit_reached: ./),
      ),
    );
  });

  test("that comes sooner or later says what the run did there", async () => {
    const stopping = refund({}, () => ({ content: "Refunded", terminate: true }));
    const named = { runTools: ["refund"] };
    expect(
      await differenceOf(await record(REFUND, { tools: [refund()] }), withTool(stopping, named)),
    ).toEqual(ending(1, "The run ends sooner.", 'the model answers "Done"', "completed"));
    expect(
      await differenceOf(await record(REFUND, { tools: [stopping] }), withTool(refund(), named)),
    ).toEqual(ending(1, "The run goes on.", "completed", "asks the model again"));
  });
});

describe("a live response", () => {
  const agent = { tools: [tool("a", () => "A"), tool("b", () => "B")] };
  const MAKES = "The model makes a call that it did not make here.";
  const LEAVES = "The model leaves out a call that it made here.";

  test.each([
    ["Done", "Over", "The model gives another answer.", {}, 'answers "Done"', 'answers "Over"'],
    ["Done", calls("a"), MAKES, { call: 1, toolName: "a" }, 'answers "Done"', "calls a {}"],
    [calls("a"), "Done", LEAVES, { call: 1, toolName: "a" }, "calls a {}", 'answers "Done"'],
    [calls("a", "b"), calls("a"), LEAVES, { call: 2, toolName: "b" }, "calls a {} and b {}", "calls a {}"],
    [calls("a"), calls("a", "a"), MAKES, { call: 2, toolName: "a" }, "calls a {}", "calls a {} and a {}"],
    [calls("a", "a"), calls("a", "b"), MAKES, { call: 2, toolName: "b" }, "calls a {}", "calls b {}"],
    [calls("a"), call("a", { n: 1 }), MAKES, { call: 1, toolName: "a" }, "calls a {}", 'calls a {"n":1}'],
    [call("a", '{"n'), call("a", '{"m'), MAKES, { call: 1, toolName: "a" }, 'calls a {"n', 'calls a {"m'],
  ])("%j that is now %j: %s", async (before, after, message, place, recorded, now) => {
    const replay = await record([before, "Done"], agent);
    expect(await differenceOf(replay, live([after, "Done"], agent))).toEqual({
      kind: "response",
      turn: 1,
      ...place,
      message,
      recorded,
      now,
    });
  });

  test("where the run was aborted is not asked for", async () => {
    const tools = [refund({ approval: true })];
    const replay = await record(REFUND, { tools }, (harness) =>
      harness.prompt(GO).then(() => harness.abort()),
    );
    expect(await replay(live(REFUND, { tools }))).toMatchObject({
      difference: undefined,
      turns: 1,
      unchecked: ["What would have come next, because the run was aborted there."],
    });
  });

  test("where the run had failed goes on", async () => {
    const replay = await record([{ error: { message: "Bad key" } }]);
    expect(await differenceOf(replay, live(["Fine"]))).toEqual({
      kind: "response",
      turn: 1,
      message: "The model goes on where the run had ended.",
      recorded: expect.stringMatching(/^failed with provider_error: .*Bad key/),
      now: 'answers "Fine"',
    });
  });

  test("of a typed run is still compared by its calls", async () => {
    const replay = await record([calls("a"), '{"order":7}'], agent, (h) =>
      h.prompt({ ...GO, output: ORDER }),
    );
    const difference = await differenceOf(replay, { ...live(['{"order":7}'], agent), output: ORDER });
    expect(difference).toMatchObject({ turn: 1, message: LEAVES });
  });

  test("that answers sooner is followed by what followed the recorded answer", async () => {
    const replay = await record([calls("a"), calls("b"), "One", "Two"], agent, (harness) => {
      harness.events.on("tool_end", ({ toolName }) => toolName === "a" && harness.followUp("More"));
      return harness.prompt(GO);
    });
    const options = live(["1", "2"], agent);
    expect(await replay(options)).toMatchObject({ turns: 2, calls: 0, answer: "2" });
    expect(options.agent.models.requests[1].messages.map(({ role }) => role)).toEqual([
      "user",
      "assistant",
      "user",
    ]);
  });
});
