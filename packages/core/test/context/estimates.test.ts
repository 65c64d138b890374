// docs/compaction.md, "Sizes" and "The output limit".
import {
  charsWithin,
  estimatedSize,
  fitOutput,
  Meter,
  messageTokens,
  outputRoom,
  preambleTokens,
  textTokens,
  tokensOf,
  withheldRoom,
} from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { call, file, image, MODEL, reply, text, thinking, tokens, usage, user } from "./support.ts";

describe("text", () => {
  test.each([
    [0x80, 0x36f, 1],
    [0x370, 0x3ff, 0.5],
    [0x400, 0x52f, 0.35],
    [0x530, 0x8ff, 0.5],
    [0x900, 0xe7f, 0.65],
    [0xe80, 0xffff, 1],
  ])("each character from code %i to %i is %d tokens", (first, last, weight) => {
    expect([first, last].map((code) => textTokens(String.fromCharCode(code)))).toEqual([weight, weight]);
  });

  test.each([
    ["a a", 0.75],
    ["Aa", 0.6],
    ["AA", 0.7],
    ["11", 1.4],
    ["a.a", 0.9],
    ["éa", 1.25],
    ["\u0080a", 1.25],
    // A change of kind within a word costs 0.8 more, unless a capital begins it.
    ["aA", 1.4],
    ["a1", 1.75],
    ["1a", 1.75],
    ["A1", 1.85],
  ])("%j is %d tokens", (words, expected) => {
    expect(textTokens(words)).toBe(expected);
  });

  test("up to 984 characters, each one counts", () => {
    for (let at = 0; at < 984; at += 41)
      expect(textTokens(`${"a".repeat(at)}潮`.padEnd(984, "a"))).toBe(246.75);
  });

  test.each([
    ["its halves differ", "a".repeat(24_000) + tokens(24_000), 30_000],
    ["it is a table with a row for each sample", ("a".repeat(500) + tokens(500)).repeat(24), 15_000],
  ])("a longer text is judged fairly though %s", (_, words, exact) => {
    expect(Math.abs(textTokens(words) / exact - 1)).toBeLessThan(0.1);
  });

  test.each([
    ["aaaa潮潮", 1, "start", 4],
    ["aaaa潮潮", 1, "end", 1],
    ["aaaa潮潮", 3, "end", 6],
    ["a1a1", 1.7, "start", 1],
    ["😀😀", 3, "start", 2],
    ["😀😀", 3, "end", 2],
    ["😀😀", 2, "start", 2],
    ["😀😀", 2, "end", 2],
    ["\uFFFF\uFFFF", 1, "start", 1],
  ])("of %j, %d tokens at the %s are %i characters", (words, count, side, chars) => {
    expect(charsWithin(words, count, side)).toBe(chars);
  });
});

describe("messages", () => {
  const data = "A".repeat(1200);

  test.each([
    ["thinking", thinking(tokens(3)), 3],
    ["a call", call("a", {}, tokens(2)), 2.8],
    ["an image", image(), 1600],
    ["a large document", file({ data: "A".repeat(800_000) }), 20_000],
    ...["text/csv", "application/JSON", "application/xml; charset=utf-8", "application/yaml"].map(
      (mimeType) => [mimeType, file({ data, mimeType }), 300],
    ),
    ...["application/pdf", "application/vnd.openxmlformats", "context/plain"].map((mimeType) => [
      mimeType,
      file({ data, mimeType }),
      1630,
    ]),
  ])("the size of %s", (_, block, expected) => {
    expect(messageTokens(reply([block]))).toBe(expected);
  });

  test("sizes add up, and are rounded up once", () => {
    expect(tokensOf([user("a"), reply([text("a"), text(tokens(2))])])).toBe(3);
    const tool = { name: "look", description: "Looks", parameters: {} };
    expect(preambleTokens(tokens(5), [tool, tool])).toBeCloseTo(5 + 2 * textTokens(JSON.stringify(tool)));
  });
});

describe("the meter", () => {
  /** A report of 1,000 tokens, and then for each step a message and a report that counts it as so many. */
  function after(...steps) {
    const meter = new Meter();
    let total = 990;
    for (const [message, counted] of [[user(tokens(400)), 0], ...steps]) {
      meter.add(message);
      meter.add(reply(tokens(10)));
      meter.report(usage(total + counted, 10));
      total += counted + 10;
    }
    return meter;
  }

  test("until there is a report, all is an estimate, of which a quarter is in doubt", () => {
    const meter = new Meter();
    meter.add(user(tokens(100)));
    meter.add(user(tokens(200)));
    expect(meter.size(60, 40)).toEqual({ tokens: 400, doubt: 100 });
    expect(estimatedSize(400)).toEqual({ tokens: 400, doubt: 100 });
  });

  test("after one, later text is scaled, and the preamble is only in doubt", () => {
    const meter = after([user(tokens(200)), 400]);
    meter.add(user(tokens(80)));
    expect(meter.size(60, 20)).toEqual({ tokens: 1410 + 200, doubt: 50 + 60 });
  });

  test.each([
    ["the first report", [], 1],
    ["twice the estimate", [[user(tokens(200)), 400]], 2],
    ["too little text", [[user(tokens(199)), 400]], 1],
    ["less than the estimate", [[user(tokens(200)), 100]], 1],
    ["three times the estimate", [[user(tokens(200)), 600]], 3],
    ["more than that", [[user(tokens(200)), 601]], 1],
    ["an image", [[user([image()]), 3200]], 1],
    [
      "two samples",
      [
        [user(tokens(200)), 600],
        [user(tokens(600)), 600],
      ],
      1.5,
    ],
    [
      "a sample, and a report that did not grow",
      [
        [user(tokens(200)), 400],
        [user(tokens(200)), 0],
      ],
      2,
    ],
  ])("the scale after %s", (_, steps, scale) => {
    expect(after(...steps).scale).toBe(scale);
  });

  test("the prompt counts towards the scale though its response had nothing to send", () => {
    const meter = after();
    meter.add(user(tokens(200)));
    meter.report(usage(1400, 10));
    expect(meter.scale).toBe(2);
  });
});

describe("the output limit", () => {
  test.each([
    ["less the doubt and a hundredth of the window", 100_000, 60_000, 500, 38_500],
    ["with at most 2,000 for framing", 1_000_000, 900_000, 0, 98_000],
    ["with a margin of at most half", 100_000, 90_000, 9000, 5000],
    ["at least 2,048", 100_000, 99_999, 0, 2048],
    ["or an eighth of a small window", 8000, 7999, 0, 1000],
    ["and never nothing", 4, 3, 0, 1],
    ["or a quarter of a window that seems full", 100_000, 100_000, 0, 24_000],
  ])("the room is what is left, %s", (_, contextWindow, input, doubt, room) => {
    expect(outputRoom({ contextWindow }, { tokens: input, doubt })).toBe(room);
  });

  test.each([
    [4000, undefined, 4000, 4000, undefined],
    [4000, undefined, 3999, 3999, 3999],
    [4000, 1000, 3000, 3000, 1000],
    [4000, 9000, 5000, 4000, 5000],
    [64_000, undefined, 32_000, 32_000, undefined],
    [64_000, undefined, 31_999, 31_999, 31_999],
  ])(
    "a model's %i and an option of %s, with room for %i, become %i and %s",
    (own, asked, room, ownCut, askedCut) => {
      const limited = (maxTokens, option) => ({
        model: { ...MODEL, maxTokens },
        options: { temperature: 1, maxTokens: option },
      });
      expect(fitOutput(limited(own, asked), room)).toEqual(limited(ownCut, askedCut));
    },
  );

  test.each([
    ["length", 79_000, 9000, 20_000],
    ["stop", 79_000, 9000, undefined],
    ["length", 79_000, 8999, undefined],
    ["length", 0, 10_000, undefined],
    ["length", 87_999, 10_000, 11_001],
    ["length", 88_000, 10_000, undefined],
  ])(
    "cut to 10,000, an answer that ends in %s after %i and %i tokens is asked again with %s",
    (stopReason, input, output, room) => {
      expect(withheldRoom(reply("A", { stopReason, usage: usage(input, output) }), MODEL, 10_000)).toBe(room);
    },
  );
});
