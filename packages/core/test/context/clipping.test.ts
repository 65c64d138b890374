import { clipText, clipToTokens, fitResults, textTokens, withoutMedia } from "@keelson/core/internal";
import { describe, expect, test } from "vitest";
import { file, image, reply, result, text, tokens, user } from "./support.ts";

const marker = (length) => `\n[… the middle of these ${length} characters was left out …]\n`;
const NO_IMAGE = "[An image was left out here to save space.]";

describe("a text loses its middle", () => {
  const words = "a".repeat(100) + "z".repeat(100);
  const { length } = marker(200);
  const around = (middle, half) => "a".repeat(half) + middle + "z".repeat(half);

  test.each([
    ["not if it fits", 200, words],
    ["to a marker that says so", length + 120, around(marker(200), 60)],
    ["that takes up to half", 2 * length, around(marker(200), Math.floor(length / 2))],
    ["or else to an ellipsis", 2 * length - 1, around("…", length - 1)],
    ["which is all that may be left", 0, "…"],
  ])("by characters, %s", (_, most, expected) => {
    expect(clipText(words, most)).toBe(expected);
  });

  test("and no half of a character stays", () => {
    expect(clipText("😀😀😀", 3)).toBe("\uFFFD…\uFFFD");
  });

  const mixed = "a".repeat(400) + tokens(100);
  const cost = textTokens(marker(500));

  test.each([
    ["not if it fits", 200, mixed],
    ["with as many at each end", cost + 100.2, "a".repeat(200) + marker(500) + tokens(50)],
    ["with an ellipsis if a marker would take over half", 21, `${"a".repeat(40)}…${tokens(10)}`],
  ])("by tokens, %s", (_, most, expected) => {
    expect(clipToTokens(mixed, most)).toBe(expected);
  });
});

test("a marker stands for each image and file", () => {
  const noFile = '[The file "a.pdf" (application/pdf) was left out here to save space.]';
  expect(withoutMedia(user([text("A"), image()]))).toEqual(user([text("A"), text(NO_IMAGE)]));
  expect(withoutMedia(result("a", [file()]))).toEqual(result("a", noFile));
  for (const plain of [user("A"), user([text("A")]), reply("A")]) expect(withoutMedia(plain)).toBe(plain);
});

describe("a batch's results", () => {
  const sized = (size) => result("a", tokens(size));
  const cut = (size, to) => result("a", clipToTokens(tokens(size), to));

  test("stay whole if they just fit", () => {
    const results = [sized(500), sized(100)];
    expect(fitResults(results, 600)).toBe(results);
  });

  test("short ones stay whole, and long ones share the rest", () => {
    const short = result("a", [text(tokens(60)), text(tokens(40))]);
    const share = result("a", [text(tokens(200)), text(tokens(50))]);
    expect(fitResults([sized(900), short, share, sized(400)], 850)).toEqual([
      cut(900, 250),
      short,
      share,
      cut(400, 250),
    ]);
  });

  test.each([
    [
      "an image stays if it takes half the room",
      [text(tokens(5000)), image()],
      3200,
      [text(clipToTokens(tokens(5000), 1600)), image()],
    ],
    [
      "and becomes a marker if it takes more",
      [text(tokens(5000)), image()],
      3199,
      [text(clipToTokens(`${tokens(5000)}\n${NO_IMAGE}`, 3199))],
    ],
    [
      "one marker stands for many",
      [text("A"), image("1"), image("2"), image("3")],
      3200,
      [text(`A\n${NO_IMAGE}`), image("1")],
    ],
    ["a document does not count", [text(tokens(100)), file()], 100, [text(tokens(100)), file()]],
    [
      "and stays when the text is cut",
      [file(), text(tokens(900))],
      100,
      [text(clipToTokens(tokens(900), 100)), file()],
    ],
  ])("%s", (_, content, room, expected) => {
    expect(fitResults([result("a", content)], room)).toEqual([result("a", expected)]);
  });
});
