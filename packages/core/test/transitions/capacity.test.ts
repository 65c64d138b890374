// What a lane refuses to hold: too many timers or queued items, too much history, and files that its model cannot take.
import * as core from "@keelson/core/internal";
import { InvalidInput, jsonSize, messageText } from "@keelson/session";
import { describe, expect, test } from "vitest";
import { ASKED, draftAfter, FILE, IMAGE, play, READY, standing, user } from "../stories/drafts.ts";

const MIB = 1024 * 1024;
const DELAYED = { sendId: "later", at: 5000, message: user("Later"), whenBusy: "followUp" };
const SCHEDULE = { name: "tick", cron: "* * * * *", timezone: "UTC", message: user("Tick"), at: 5000 };

const textOf = (length) => [{ type: "text", text: "x".repeat(length) }];
const noMore = (limit) =>
  new InvalidInput(`Lane "main" can hold no more than ${limit}. Remove some, or use another session.`);
const weighing = (draft, bytes) => Object.assign(draft, { weight: { ...draft.weight, bytes } });

test.each([
  ["delayed", 19_999],
  ["delayedBytes", 128 * MIB - jsonSize(DELAYED)],
])("the last delayed message comes when %s is %i", async (field, last) => {
  const delayAt = async (amount) => {
    const draft = await draftAfter("delay First until=2000");
    draft.change({ timerTally: { ...draft.state.timerTally, [field]: amount } });
    return core.delayMessage(draft, DELAYED, "print");
  };
  await expect(delayAt(last)).resolves.toEqual({
    lane: "main",
    entryId: expect.any(String),
    fingerprint: "print",
    delayed: true,
  });
  await expect(delayAt(last + 1)).rejects.toEqual(noMore("20,000 delayed messages, or 128 MiB of them"));
});

test.each([
  ["number", Array(999).fill(1), Array(1000).fill(1)],
  ["size", [16 * MIB - jsonSize(SCHEDULE)], [16 * MIB - jsonSize(SCHEDULE) + 1]],
])("schedules are limited in %s, and delayed messages do not count", async (_, fitting, tooMany) => {
  const scheduleBeside = async (sizes) => {
    const draft = await draftAfter("delay First until=2000");
    const others = sizes.map((bytes, seq) => ({
      kind: "schedule",
      key: `schedule/${seq}`,
      at: 3000,
      seq,
      bytes,
    }));
    draft.change({ timers: [...draft.state.timers, ...others] });
    return core.setSchedule(draft, SCHEDULE);
  };
  await expect(scheduleBeside(fitting)).resolves.toBe(5000);
  await expect(scheduleBeside(tooMany)).rejects.toEqual(noMore("1,000 schedules, or 16 MiB of them"));
});

const ITEM_BYTES = jsonSize({ type: "custom", customType: "note" });
test.each([
  ["number", Array(9999).fill(1), Array(10_000).fill(1)],
  ["size", [128 * MIB - ITEM_BYTES], [128 * MIB - ITEM_BYTES + 1]],
])("queued items are limited in %s", async (_, fitting, tooMany) => {
  const appendBehind = async (sizes) => {
    const draft = await draftAfter(READY);
    draft.change({ inbox: sizes.map((bytes) => ({ kind: "write", bytes })) });
    play(draft, "append");
    return draft.state.inbox.length;
  };
  await expect(appendBehind(fitting)).resolves.toBe(fitting.length + 1);
  await expect(appendBehind(tooMany)).rejects.toEqual(
    new InvalidInput(
      'The inbox of lane "main" is full (10,000 items or 128 MiB). Run the lane, or cancel some.',
    ),
  );
});

describe("history", () => {
  const limits = { maxHistoryBytes: 2048 };

  test("may take 64 MiB unless a limit says otherwise", async () => {
    const draft = await draftAfter();
    expect(core.historyProblem(weighing(draft, 64 * MIB))).toBeUndefined();
    expect(core.historyProblem(weighing(draft, 64 * MIB + 1))).toBe(
      'Lane "main" needs 64.1 MiB for its history since the last compaction, and may hold 64 MiB. Compact it, send less at once, or raise limits.maxHistoryBytes.',
    );
  });

  const OVERFLOWED = `set compaction=false\n${ASKED}; respond fails=overflow; set compaction=true`;
  test.each([
    ["an append up to the limit", "", {}, "append Hi", 2048, true],
    ["an append over it", "", {}, "append Hi", 2049, false],
    ["a prompt whose run will compact", `${ASKED}; respond fails=key`, {}, "prompt Hi", 9000, true],
    ["a prompt whose run cannot", "", { compaction: false }, "prompt Hi", 2049, false],
    ["a prompt that is too large by itself", "", {}, `prompt ${"x".repeat(2048)}`, 2049, false],
    ["a prompt after an overflow, up to twice the limit", OVERFLOWED, {}, "prompt Hi", 4096, true],
    ["a prompt after an overflow, beyond that", OVERFLOWED, {}, "prompt Hi", 4097, false],
    ["input that places nothing", "", {}, "next-run Hi", 9000, true],
  ])("takes or refuses %s", async (_, script, settings, input, bytes, isTaken) => {
    const draft = await draftAfter(script, { limits, ...settings });
    play(draft, input);
    const check = expect(() => core.refuseIfHistoryFull(weighing(draft, bytes)));
    (isTaken ? check.not : check).toThrow(InvalidInput);
  });

  test.each(["append", "send"])("is checked by %s itself", async (input) => {
    const draft = await draftAfter("", { limits });
    expect(() => play(draft, `${input} ${"x".repeat(2048)}`)).toThrow('Lane "main" needs');
  });

  test.each([
    [1024, true, "assistant.ready"],
    [1025, true, "summary.deciding"],
    [2048, false, "assistant.ready"],
    [2049, false, "context_overflow"],
  ])("of %i bytes, with compaction %s, takes a turn to %s", async (bytes, compaction, then) => {
    const draft = await draftAfter(`${ASKED}; respond Done; finish; prompt More; start`, {
      limits,
      compaction,
    });
    core.passCheckpoint(weighing(draft, bytes));
    expect(standing(draft)).toBe(then);
  });
});

describe("the results of a batch", () => {
  const CALLED = `${ASKED}; respond calls=pay,look,helper,deeper; run pay look helper deeper`;
  const FRAMING = jsonSize(textOf(0));
  const outcomeOf = (bytes) => ({
    content: textOf(bytes - FRAMING),
    details: { kept: true },
    isError: false,
  });
  const result = (name) => `result ${name} ${"x".repeat(1000 - FRAMING)}`;

  test.each([
    ["none", "", "clock 1000", 10_240],
    ["one that waits for its turn", result("look"), "clock 1000", 9240],
    ["one that is stored", result("pay"), "clock 1000", 9240],
    ["one that this commit places", "", result("pay"), 9240],
    ["three that are stored", ["pay", "look", "helper"].map(result).join("; "), "clock 1000", 7240],
    ["all kinds", `${result("pay")}; ${result("deeper")}`, result("look"), 7240],
  ])("share half of the limit, with %s before", async (_, committed, drafted, room) => {
    const draft = await draftAfter(`${CALLED}\n${committed}`, { limits: { maxHistoryBytes: 20_480 } });
    play(draft, drafted);
    expect([room, room + 1].map((bytes) => core.fitOutcome(draft, outcomeOf(bytes)).isError)).toEqual([
      false,
      true,
    ]);
  });

  test("are cut to an excerpt, unless they are no longer than one, and keep their details", async () => {
    const draft = await draftAfter(CALLED, { limits: { maxHistoryBytes: 4096 } });
    expect(core.fitOutcome(draft, outcomeOf(4000))).toEqual(outcomeOf(4000));
    const why =
      "The tool did run, but its result of 5 KiB was not kept, because the results of one turn may take 2 KiB together. Ask for less at a time.";
    const large = outcomeOf(5120);
    const text = `${why} An excerpt:\n${core.clipText(messageText(large), 4000)}`;
    expect(core.fitOutcome(draft, large)).toEqual({
      content: [{ type: "text", text }],
      details: { kept: true },
      isError: true,
    });
    const image = { content: [{ ...IMAGE, data: "A".repeat(5040) }], isError: false };
    expect(core.fitOutcome(draft, image)).toEqual(core.textOutcome(why, true));
  });
});

describe("a file", () => {
  const PROBLEM = 'p/m takes no files, so it cannot be sent the file "a.pdf" (application/pdf)';
  const message = user([FILE]);

  test.each([
    ["a prompt", (draft) => core.beginRun(draft, { messages: [message] })],
    ["a queued message", (draft) => core.enqueue(draft, "nextRun", message)],
    ["an append", (draft) => core.append(draft, { type: "message", message })],
    ["a delayed message", (draft) => core.delayMessage(draft, { ...DELAYED, message }, "print")],
    ["a schedule", (draft) => core.setSchedule(draft, { ...SCHEDULE, message })],
  ])("in %s is refused, unless the model takes files", async (_, give) => {
    const [plain, able] = [await draftAfter(), await draftAfter("", { models: { m: { takesFiles: true } } })];
    expect(() => give(plain)).toThrow(
      new InvalidInput(
        `${PROBLEM}. Send only images and text, or use a port that takes files, such as aiSdkModels.`,
      ),
    );
    expect(() => give(able)).not.toThrow();
  });

  test("in a result is kept, and makes that an error", async () => {
    expect(
      core.refuseResultFiles(await draftAfter(), { content: [FILE], details: 1, isError: false }),
    ).toEqual({
      content: [{ type: "text", text: `The tool did run, but ${PROBLEM}.\n` }, FILE],
      details: 1,
      isError: true,
    });
  });
});
