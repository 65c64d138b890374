import { createHash } from "node:crypto";
import { summaryPrompt, textTokens } from "@keelson/core/internal";
import { expect, test } from "vitest";

const digests = (encoding) =>
  Array.from({ length: 20 }, (_, index) => createHash("sha512").update(`${index}`).digest(encoding)).join("");

// Each range is from the least to the most that the tokenizers of GPT-4o, Llama 3, Qwen 3 and Gemma 3 count.
test.each([
  [
    "English",
    "The parcel left our warehouse on Monday and should reach you by the end of the week. ".repeat(10),
    181,
    183,
  ],
  [
    "Russian",
    "Посылка покинула наш склад в понедельник и должна прийти к вам до конца недели. ".repeat(10),
    212,
    282,
  ],
  ["Hindi", "आपका पार्सल सोमवार को हमारे गोदाम से निकला और सप्ताह के अंत तक पहुँच जाएगा। ".repeat(10), 192, 690],
  ["Chinese", "包裹已于周一离开我们的仓库，预计本周末之前送达。".repeat(10), 130, 212],
  [
    "JSON",
    JSON.stringify(Array.from({ length: 30 }, (_, id) => ({ id: id * 7919, paid: true, total: id * 1.25 }))),
    435,
    576,
  ],
  ["base64", digests("base64"), 1212, 1296],
  ["hex", digests("hex"), 1444, 2263],
])(
  "the estimate of %s is within a tenth of the least count, and not far over the most",
  (_, text, least, most) => {
    for (const times of [1, 300]) {
      const tokens = textTokens(text.repeat(times)) / times;
      expect(tokens).toBeGreaterThan(least * 0.9);
      expect(tokens).toBeLessThan(most * 1.5);
    }
  },
);

test("a summary that release 0.1.0 left half done goes on where it stopped", () => {
  const image = { type: "image", data: "AAAA", mimeType: "image/png" };
  const messages = Array.from({ length: 6 }, (_, turn) => [
    { role: "user", content: [{ type: "text", text: `Turn ${turn} ${"潮".repeat(900)}` }, image] },
    {
      role: "assistant",
      content: [{ type: "toolCall", id: "a", name: "look", arguments: { at: "汐".repeat(5000) } }],
    },
    { role: "toolResult", toolName: "look", content: [{ type: "text", text: "seen ".repeat(1000) }, image] },
  ]).flat();
  const source = { previousSummary: "", messages, retainedTail: [] };
  const model = { contextWindow: 9200, maxTokens: 1000 };
  const records = [];
  // What 0.1.0 stored after its first part, which covered turns 0 and 1.
  for (let chars = 18010; chars !== undefined; ) {
    const { text, stopsAt } = summaryPrompt(source, { partial: { chars, summary: "Notes" } }, model, 1000, 1);
    expect(textTokens(text)).toBeLessThan(5000);
    records.push(/<record>\n(.*)\n<\/record>/s.exec(text)[1]);
    chars = stopsAt;
  }
  expect(records[0]).toMatch(/^User: Turn 2 /);
  expect(records.join("").match(/Turn \d/g)).toEqual(["Turn 2", "Turn 3", "Turn 4", "Turn 5"]);
  expect(records.join("").match(/潮/g)).toHaveLength(4 * 900);
});

test.each(["", "\n \n"])(
  "no part of a summary is blank, wherever a record that ends in %j is cut",
  (ending) => {
    const model = { contextWindow: 200, maxTokens: 100 };
    for (let length = 1; length < 900; length++) {
      const content = `${"and so on ".repeat(90).slice(0, length)}.`;
      const source = { previousSummary: "", messages: [{ role: "user", content: content + ending }] };
      const records = [];
      for (let chars = 0; chars !== undefined; ) {
        const { text, stopsAt } = summaryPrompt(source, { partial: { chars, summary: "" } }, model, 100, 1);
        records.push(/<record>\n(.*)\n<\/record>/s.exec(text)[1]);
        chars = stopsAt;
      }
      expect(records).not.toContain("");
      expect(records.join("").replaceAll(" ", "")).toBe(`User:${content.replaceAll(" ", "")}`);
    }
  },
);
