import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { formatSkillList, loadPromptTemplates, loadSkills } from "@keelson/runtime";
import { describe, expect, test } from "vitest";
import { history, tempDir, world } from "../support.ts";

/** Loads a folder that has one file. */
async function loadOne(load, name, content) {
  const filePath = join(tempDir(), name);
  writeFileSync(filePath, content);
  return { filePath, ...(await load(join(filePath, ".."))) };
}

describe("a template", () => {
  test.each([
    ["Text\n---\ndescription: d\n---\nMore", { content: "Text\n---\ndescription: d\n---\nMore" }],
    ["--- a rule\nText", { content: "--- a rule\nText" }],
    ["---\n---\nText", { content: "Text" }],
    ["---\ndescription: d\n...\nText", { description: "d", content: "Text" }],
    ["---\ndescription: d ---\n---x: y\n---\nText", { description: "d ---", content: "Text" }],
    ['---\ndescription: "  "\n---\nText', { content: "Text" }],
    ["---\ndescription:   Use when: asked\n---\nText", { description: "Use when: asked", content: "Text" }],
    [
      "---\nhint: a: b\ndescription: |\n  key: a: b\n---\nText",
      { description: "key: a: b", content: "Text" },
    ],
    ["\n \n\n  One\n\nTwo \n", { content: "  One\n\nTwo" }],
  ])("that holds %j is read as %j", async (content, expected) => {
    const { promptTemplates } = await loadOne(loadPromptTemplates, "t.md", content);
    expect(promptTemplates).toStrictEqual([{ name: "t", ...expected }]);
  });

  test.each([
    ["", /^It holds no prompt\. Write one, or delete the file\.$/],
    ["---\n- a\n---\nText", /^Its front matter has no fields\. Write them as `key: value`, one a line\.$/],
    [
      "---\na: 1\na: 2\n---\nText",
      /^Its front matter is not YAML \([\w ]+ line 3, column 1\)\. Put values that hold punctuation in quotes, and indent with spaces\.$/,
    ],
  ])("that holds %j is left out, with its cause", async (content, cause) => {
    const { problems, filePath } = await loadOne(loadPromptTemplates, "t.md", content);
    expect(problems).toHaveLength(1);
    expect(problems[0].cause.message).toMatch(cause);
    expect(problems[0].message).toBe(`"${filePath}" was not loaded. ${problems[0].cause.message}`);
  });

  test("is only a file whose name ends in .md", async () => {
    const root = tempDir();
    mkdirSync(join(root, "folder.md"));
    for (const name of ["a.md.bak", "b.mdx", "cmd", "folder.md/d.md"])
      writeFileSync(join(root, name), "Text");
    expect(await loadPromptTemplates(root)).toEqual({
      promptTemplates: [{ name: "folder.md/d", content: "Text" }],
      problems: [],
    });
  });
});

test.each([
  ["true", [true]],
  ["YES", [true]],
  ["False", [undefined]],
  ["no", [undefined]],
  ["untrue", []],
  ["nope", []],
])("a skill with disable-model-invocation: %s", async (word, expected) => {
  const content = `---\ndescription: d\ndisable-model-invocation: ${word}\n---\n`;
  const { skills } = await loadOne(loadSkills, "SKILL.md", content);
  expect(skills.map((skill) => skill.disableModelInvocation)).toEqual(expected);
});

test("a directory that cannot be read is named, with the cause", async () => {
  const path = join(tempDir(), "gone");
  const error = await loadSkills(path).catch((error) => error);
  expect(error.cause.code).toBe("ENOENT");
  expect(error.message).toBe(
    `"${path}" cannot be read as a directory (${error.cause.message}). Check the path.`,
  );
  await expect(loadSkills("")).rejects.toThrow(/^The directory /);
});

describe("skills as the model sees them", () => {
  const skills = [
    { name: "a", description: "Does a", content: "Do <a>", filePath: '/"a"/SKILL.md' },
    { name: "b", description: "Does b", content: "Do b", filePath: "/b/SKILL.md" },
  ];
  const OPENING = '<skill name="a" location="/&quot;a&quot;/SKILL.md">';

  test("are listed one a line, after how to use them", () => {
    expect(formatSkillList(skills).split("\n")).toEqual([
      "When a task fits one of these skills, read the file at its location first. Paths in it are relative to its folder.",
      "",
      "<available_skills>",
      `${OPENING}Does a</skill>`,
      '<skill name="b" location="/b/SKILL.md">Does b</skill>',
      "</available_skills>",
    ]);
    expect(formatSkillList()).toBe("");
  });

  test.each([
    [undefined, ""],
    ["Be brief", "\n\nBe brief"],
  ])("are invoked with their body as it is, then the instructions %j", async (instructions, tail) => {
    const { harness } = await world().open(["Done"], { resources: { skills } });
    await harness.skill("a", instructions);
    expect((await history(harness))[0]).toBe(`user: ${OPENING}\nDo <a>\n</skill>${tail}`);
  });
});
