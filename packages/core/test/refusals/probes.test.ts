// The requests of a search: docs/refusals.md, "Summaries" and "Cost, hooks and crashes".
import {
  clipped,
  clipText,
  garbled,
  refusedSummary,
  summarisable,
  summaryTrial,
  tiny,
  trialOptions,
} from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { call, image, reply, text, thinking, user } from "../context/support.ts";
import { attachments, form, model, omission, refused } from "./support.ts";

const prompt = (...messages) => ({ systemPrompt: "Be kind.", messages });
const OK = "Reply with the word OK.";

test.each([
  [undefined, { maxTokens: 900, deferred: true }],
  [{ kind: "whole" }, { maxTokens: 900, deferred: true }],
  [{ kind: "tiny" }, { maxTokens: 900 }],
  [{ kind: "probe" }, { maxTokens: 16 }],
])("the options of %j are %j", (trial, expected) => {
  expect(trialOptions(trial, { temperature: 1, maxTokens: 900, deferred: true })).toEqual({
    temperature: 1,
    ...expected,
  });
});

test("a short request has none of the history's omissions", () => {
  const request = refused([user(OK)], { changes: [omission([user(OK)], 0)] });
  expect(tiny(request, "tiny", [], []).prompt()).toEqual(prompt(user(OK)));
});

describe("a probe", () => {
  const long = "x".repeat(300);

  test("keeps 200 characters of each text and 20 items of each list, and all else", () => {
    const history = (words, items) =>
      prompt(
        user(words),
        user(" A ".padEnd(200)),
        reply([thinking(long), text(words), call("a", { words, items: Array(items).fill(1), at: 7 })]),
        user([image(long)]),
      );
    expect(clipped(history(long, 21))).toEqual(history(clipText(long, 200), 20));
  });

  test("does not come out blank", () => {
    expect(clipped(prompt(user(`${" ".repeat(150)}A${" ".repeat(150)}`)))).toEqual(prompt(user("A")));
  });

  test.each([
    [200, 100],
    [1100, 20],
  ])("of %i messages keeps %i characters of each", (count, chars) => {
    expect(clipped(prompt(...Array(count).fill(user(long)))).messages[0]).toEqual(
      user(clipText(long, chars)),
    );
  });

  test("of noise has the same characters past reading, the same each time, and ends with a question", () => {
    const words = "abcdefghijklmnopqrstuvwxyz😀";
    const history = prompt(reply([text(words), call("a", { words })]), user(words));
    const noise = garbled(history).messages[0].content[0].text;
    expect(garbled(history)).toEqual(
      prompt(reply([text(noise), call("a", { words })]), user(`${noise}\n\n${OK}`)),
    );
    expect([...noise].sort()).toEqual([...words].sort());
    const readable = [...words.slice(0, 24)].filter((_, at) => noise.includes(words.slice(at, at + 3)));
    expect(readable).toEqual([]);
  });
});

describe("the request for a summary", () => {
  test("leaves out the texts that turns do, even a last prompt, and no image", () => {
    const messages = [user([image()]), reply("A"), user("Bad")];
    const changes = [form("plain_text"), ...attachments(messages)];
    expect(summarisable(messages, changes)).toBe(messages);
    expect(summarisable(messages, [...changes, omission(messages, 2, "prompt")])).toEqual(
      messages.with(2, user("[A message was left out here, because the provider refused it.]")),
    );
  });

  test("is searched by paragraphs, and keeps only the change to its system prompt", () => {
    const changes = [form("plain_text"), form("no_system_role")];
    expect(refusedSummary(model, { systemPrompt: "Be kind.", text: "A\nB\n\nC" }, changes)).toEqual(
      refused([user("A\nB"), user("C")], { changes: changes.slice(1), own: [] }),
    );
  });

  test.each([
    ["tiny", "probe"],
    ["probe", "probe"],
    ["whole", "whole"],
  ])("is one text again, and a %s request is a %s one", (kind, sentAs) => {
    const trial = summaryTrial({ kind, changes: [], prompt: () => prompt(user("A"), user("B")) });
    expect({ ...trial, prompt: trial.prompt() }).toEqual({
      kind: sentAs,
      changes: [],
      prompt: prompt(user("A\n\nB")),
    });
  });
});
