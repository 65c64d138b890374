import {
  applyFrames,
  argumentsRefusal,
  classifyResponse,
  markResponse,
  pushFrame,
  retryAfterAt,
} from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { call, reply, text, thinking, usage } from "./context/support.ts";

describe("the verdict on a response", () => {
  const handle = { id: "job", provider: "acme", modelId: "one" };
  const deferred = (more = {}) => reply([], { stopReason: "deferred", deferred: { ...handle, ...more } });
  const failed = (errorMessage) => reply([], { stopReason: "error", errorMessage });
  const error = (words, retryable) => ({ kind: "error", error: words, failure: { retryable } });
  const NO_HANDLE = error("The provider deferred its response without a valid handle.", false);
  const ENDED = error("The stream ended before the response did.", true);
  const EMPTY = error("The model sent an empty response.", true);

  test.each([
    [
      "an abort, before all else",
      failed("Big"),
      { cancelled: true, failure: { overflow: true } },
      { kind: "aborted" },
    ],
    ["an overflow", failed("Big"), { failure: { overflow: true } }, { kind: "overflow", error: "Big" }],
    [
      "an overflow with no words",
      failed(""),
      { failure: { overflow: true } },
      { kind: "overflow", error: "The request is too large." },
    ],
    ["a handle", deferred(), {}, { kind: "deferred", handle }],
    ["no handle", reply([], { stopReason: "deferred" }), {}, NO_HANDLE],
    ["a handle with no id", deferred({ id: "" }), {}, NO_HANDLE],
    ["another provider's handle", deferred({ provider: "other" }), {}, NO_HANDLE],
    ["another model's handle", deferred({ modelId: "two" }), {}, NO_HANDLE],
    [
      "a handle that cannot be polled",
      deferred(),
      { canPoll: false },
      error("The model port cannot poll a deferred response.", false),
    ],
    ["a failure", failed("Busy"), { failure: { retryable: true } }, error("Busy", true)],
    [
      "a failure with another stop reason",
      reply("A"),
      { failure: { retryable: true } },
      error("The request failed.", true),
    ],
    ["an error that says nothing", failed(""), {}, error("The request failed.", false)],
    ["an abort that nobody asked for", reply("A", { stopReason: "aborted" }), {}, ENDED],
    ["no end", reply("A", { stopReason: "pending" }), {}, ENDED],
    ["a call", reply([text("A"), call("a")]), {}, { kind: "tools" }],
    ["no blocks", reply([]), {}, EMPTY],
    ["empty text", reply(""), {}, EMPTY],
    ["some text", reply([text(""), text("A")]), {}, { kind: "answer" }],
    ["only thinking", reply([thinking("Hm")]), {}, { kind: "answer" }],
    ["silence that cost tokens", reply([], { usage: usage(5, 1) }), {}, { kind: "answer" }],
  ])("with %s", (_, message, { failure, cancelled = false, canPoll = true }, verdict) => {
    expect(classifyResponse({ message, failure }, { cancelled, canPoll })).toEqual(verdict);
  });

  test.each([
    [{ kind: "aborted" }, { stopReason: "aborted", errorMessage: "The run was aborted." }],
    [
      { kind: "overflow", error: "Big" },
      { stopReason: "error", errorMessage: "Big" },
    ],
    [{ kind: "answer" }, {}],
  ])("%j is stored as %j", (verdict, marks) => {
    expect(markResponse(reply("A"), verdict)).toEqual(reply("A", marks));
  });
});

test.each([
  ["length", ["cut", undefined, "cut"]],
  ["toolUse", ["malformed", undefined, undefined]],
])("after %s, the arguments of an unparsed call, a sound one and the last are %j", (stopReason, refusals) => {
  const calls = [{ ...call("a"), partialArguments: "" }, call("b"), call("c")];
  expect(calls.map((each) => argumentsRefusal(reply(calls, { stopReason }), each))).toEqual(refusals);
});

test.each([
  [undefined, 1000],
  [{ delayMs: 500 }, 1500],
  [{ at: 7000 }, 7000],
  [{ delayMs: Number.POSITIVE_INFINITY }, 1000],
])("at 1,000, a Retry-After of %j means %i", (retryAfter, at) => {
  expect(retryAfterAt({ retryAfter }, 1000)).toBe(at);
});

describe("frames", () => {
  const delta = (kind, contentIndex, words) => ({ type: `${kind}_delta`, contentIndex, delta: words });
  const start = (contentIndex) => ({ type: "toolcall_start", contentIndex, id: "a", name: "look" });
  const partial = (partialArguments, id = "a", name = "look") => ({
    ...call(id, {}, name),
    partialArguments,
  });

  test.each([
    [
      "blocks interleave",
      [delta("thinking", 0, "H"), delta("text", 1, "A"), delta("thinking", 0, "m"), delta("text", 1, "B")],
      [thinking("Hm"), text("AB")],
    ],
    ["a later block speaks first", [delta("text", 2, "A")], [text(""), text(""), text("A")]],
    [
      "a silent block turns out to be thinking",
      [delta("text", 1, "A"), delta("thinking", 0, "Hm")],
      [thinking("Hm"), text("A")],
    ],
    ["or a call", [delta("text", 1, "A"), start(0)], [partial(""), text("A")]],
    ["a block changes its kind", [delta("thinking", 0, "Hm"), delta("text", 0, "A")], [text("A")]],
    ["arguments come with no start", [delta("toolcall", 0, "{")], [partial("{", "", "")]],
    ["or around it", [delta("toolcall", 0, "{"), start(0), delta("toolcall", 0, "}")], [partial("{}")]],
  ])("build a message when %s", (_, frames, content) => {
    expect(applyFrames(reply([]), frames)).toEqual(reply(content));
  });

  test("go on from a partial message", () => {
    expect(applyFrames(reply("A"), [delta("text", 0, "B")])).toEqual(reply("AB"));
  });

  test("are merged only with a last one of their kind and block", () => {
    const apart = [start(0), start(0), delta("toolcall", 0, "{"), delta("text", 0, "A")];
    const batch = [];
    for (const frame of [...apart, delta("text", 1, "B"), delta("text", 1, "C")]) pushFrame(batch, frame);
    expect(batch).toEqual([...apart, delta("text", 1, "BC")]);
  });
});
