import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { formatSkillList, loadPromptTemplates, loadSkills } from "@keelson/runtime";
import { unwrap } from "@keelson/session";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { history, tempDir, world } from "../support.ts";

function folder(files) {
  const root = tempDir();
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
  }
  return root;
}

const skill = (name, more = "") =>
  `---\nname: ${name}\ndescription: Does ${name}\n${more}---\nBody of ${name}\n`;
const names = (resources) => resources.map(({ name }) => name);

const CLEAN = "---\nname: menu\ndescription: A café’s menu\n---\n\n# Menu\n\n---\n\nList $1.\n";
const SAVED = {
  "a BOM": (text) => `\uFEFF${text}`,
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  "CR alone": (text) => text.replaceAll("\n", "\r"),
  "blank lines around it": (text) => `\n \n${text}\n\n`,
  "no last line break": (text) => text.trimEnd(),
  "spaces after the dashes": (text) => text.replace("---", "--- ").replace("\n---\n", "\n---\t\n"),
  "no-break spaces": (text) => text.replaceAll(": ", ":\u00A0"),
  "UTF-16LE": (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
  "UTF-16BE": (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
};

test.each(Object.keys(SAVED))("a file saved with %s reads as the clean one does", async (how) => {
  const root = folder({ "SKILL.md": SAVED[how](CLEAN) });
  const read = { description: "A café’s menu", content: "# Menu\n\n---\n\nList $1." };
  expect(await loadSkills(root)).toStrictEqual({
    skills: [{ name: "menu", ...read, filePath: join(root, "SKILL.md") }],
    problems: [],
  });
  expect((await loadPromptTemplates(root)).promptTemplates).toStrictEqual([{ name: "SKILL", ...read }]);
});

describe("loadSkills", () => {
  test("finds skills at any depth and through links, but not inside a skill or a hidden folder", async () => {
    const root = folder({
      "b/SKILL.md": skill("b"),
      "b/examples/x/SKILL.md": skill("example"),
      "a/skill.md": skill("a"),
      "group/c/SKILL.md": "---\ndescription: Named by its folder\n---\n",
      ".git/d/SKILL.md": skill("d"),
      "node_modules/e/SKILL.md": skill("e"),
      "README.md": "Our skills",
    });
    symlinkSync(folder({ "SKILL.md": skill("linked") }), join(root, "linked"));
    symlinkSync(root, join(root, "group/loop"));
    const { skills, problems } = await loadSkills(pathToFileURL(root));
    expect(names(skills)).toEqual(["a", "b", "c", "linked"]);
    expect(problems).toEqual([]);
  });

  test.each([
    ["description: Use when: a user asks", "Use when: a user asks"],
    ['description: "Quoted: yes"', "Quoted: yes"],
    ["description: >\n  Folded\n  text", "Folded text"],
    ["description: no", "no"],
    ["description: 1.10", "1.10"],
    ["description: `grep` for it", "`grep` for it"],
    ["description: *Fast* search", "*Fast* search"],
    ["description: [beta] Finds things", "[beta] Finds things"],
    ["argument-hint: [file] [mode]\ndescription: Plain # comment", "Plain"],
  ])("reads %j", async (line, description) => {
    const loaded = await loadSkills(folder({ "SKILL.md": `---\nname: x\n${line}\n---\nBody` }));
    expect(loaded).toMatchObject({ skills: [{ description }], problems: [] });
  });

  test.each([
    ["no front matter", "# Title", /no description/],
    ["an empty file", "", /no description/],
    ["empty front matter", "---\n---\nBody", /no description/],
    ["front matter that never ends", "---\nname: x\nBody", /never ends/],
    ["a repeated key", "\n---\nname: x\nname: y\n---\n", /not YAML .*line 4/],
    ["a quote that never ends", '---\ndescription: "x\n---\n', /not YAML/],
    ["a list for a description", "---\ndescription: [a, b]\n---\n", /description is not text/],
    ["prose for front matter", "---\nJust words\n---\n", /no fields/],
    ["an unclear switch", skill("x", "disable-model-invocation: maybe\n"), /neither true nor false/],
    ["a name that is taken", skill("a"), /same name as .*SKILL\.md/],
    ["a legacy code page", Buffer.from(skill("café"), "latin1"), /Save it as UTF-8/],
    ["UTF-16 with no BOM", Buffer.from(skill("x"), "utf16le"), /Save it as UTF-8/],
  ])("reports %s by file and cause, and still gives the others", async (_, content, cause) => {
    const root = folder({ "a/SKILL.md": skill("a"), "bad/SKILL.md": content, "c/SKILL.md": skill("c") });
    const { skills, problems } = await loadSkills(root);
    const filePath = join(root, "bad/SKILL.md");
    expect(names(skills)).toEqual(["a", "c"]);
    expect(problems).toMatchObject([
      { name: "InvalidResource", filePath, message: expect.stringMatching(cause) },
    ]);
    expect(problems[0].message).toContain(filePath);
  });

  test("reports a broken link, and throws only for the directory itself", async () => {
    const root = folder({ "a/SKILL.md": skill("a") });
    symlinkSync(join(root, "gone"), join(root, "link"));
    expect(await loadSkills(root)).toMatchObject({
      skills: [{}],
      problems: [{ filePath: join(root, "link") }],
    });
    for (const path of [join(root, "typo"), join(root, "a/SKILL.md"), "", undefined]) {
      await expect(loadSkills(path)).rejects.toMatchObject({ name: "InvalidInput" });
    }
  });

  test("lists for the model the skills that it may invoke, as text", async () => {
    const root = folder({
      "a/SKILL.md": "---\ndescription: Use </skill> & more\n---\n",
      "b/SKILL.md": skill("b", "disable-model-invocation: True\n"),
    });
    const { skills } = await loadSkills(root);
    expect(formatSkillList(skills)).toContain(
      `<available_skills>\n<skill name="a" location="${root}/a/SKILL.md">Use &lt;/skill&gt; &amp; more</skill>\n</available_skills>`,
    );
    expect(formatSkillList(skills.slice(1))).toBe("");
  });
});

test("templates are named by their path, and what is loaded can be run", async () => {
  const root = folder({
    "git/commit.md": "Commit $@",
    "cafe\u0301.MD": "\n    indented code\n",
    "empty.md": "---\ndescription: Nothing\n---\n",
    "._resource-fork.md": Buffer.from([0, 5, 22, 7]),
    "notes.txt": "Not a template",
  });
  const { promptTemplates, problems } = await loadPromptTemplates(root);
  expect(promptTemplates).toStrictEqual([
    { name: "café", content: "    indented code" },
    { name: "git/commit", content: "Commit $@" },
  ]);
  expect(problems).toMatchObject([{ filePath: join(root, "empty.md") }]);
  const { harness } = await world().open(["Done"], { resources: { promptTemplates } });
  await harness.promptFromTemplate("git/commit", ["a", "b"]);
  expect(await history(harness)).toEqual(["user: Commit a b", "assistant: Done"]);
});

describe("substitution", () => {
  async function filler() {
    const { harness } = await world().open(() => "Done");
    return async (content, args) => {
      await harness.setResources({ promptTemplates: [{ name: "t", content }] });
      unwrap(await harness.accept({ kind: "template", name: "t", args, at: null }));
      const [line] = await history(harness);
      await harness.abort();
      return line.slice("user: ".length);
    };
  }
  const slice = (...bounds) => `\${@:${bounds.join(":")}}`;

  test.each([
    ["<$1>", ["$@"], "<$@>"],
    ["<$1>", ["$&"], "<$&>"],
    ["$1 $2", ["$2", "$1"], "$2 $1"],
    ["$@|$ARGUMENTS", ["a", "$ARGUMENTS"], "a $ARGUMENTS|a $ARGUMENTS"],
    [`${slice(2)}|${slice(2, 1)}|${slice(9)}`, ["a", "b", "c"], "b c|b|\n\na"],
    ["$10 $3.", [..."abcdefghij"], "j c.\n\na b d e f g h i"],
    ["Refund $1 if under $20", ["a"], "Refund a if under $20"],
    [`Charge $1 a \${$}1 fee`, ["a"], "Charge a a $1 fee"],
    ["C:\\Users\\$1", ["bob"], "C:\\Users\\bob"],
    ["Review the code.", ["main.ts", "briefly"], "Review the code.\n\nmain.ts briefly"],
    ["$0 $HOME $ARGUMENTS_X $", [], "$0 $HOME $ARGUMENTS_X $"],
  ])("%j with %j gives %j", async (content, args, expected) => {
    expect(await (await filler())(content, args)).toBe(expected);
  });

  test("any template made of text and places gives each argument as it was typed", async () => {
    const fill = await filler();
    const count = fc.integer({ min: 1, max: 12 });
    const part = fc.oneof(
      fc.string({ unit: "binary" }).map((text) => [text.replaceAll("$", ""), () => text.replaceAll("$", "")]),
      count.map((n) => [`$${n}`, (args) => args[n - 1] ?? `$${n}`]),
      fc.constantFrom("$@", "$ARGUMENTS").map((place) => [place, (args) => args.join(" ")]),
      count.map((n) => [slice(n), (args) => args.filter((_, at) => at + 1 >= n).join(" ")]),
      fc
        .tuple(count, count)
        .map(([n, length]) => [
          slice(n, length),
          (args) => args.filter((_, at) => at + 1 >= n && at + 1 < n + length).join(" "),
        ]),
    );
    const argument = fc.oneof(fc.string(), fc.constantFrom("$1", "$@", "$&", "$'", "$`", "$$", slice(1)));
    const property = fc.asyncProperty(fc.array(part), fc.array(argument), async (parts, args) => {
      const content = `<${parts.map(([source]) => source).join("|")}>$@`;
      expect(await fill(content, args)).toBe(
        `<${parts.map(([, value]) => value(args)).join("|")}>${args.join(" ")}`,
      );
    });
    await fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

test("whatever a file holds, it is either loaded or reported, and its neighbour is loaded", async () => {
  const root = folder({ "a/SKILL.md": skill("a"), "b/SKILL.md": "" });
  const piece = fc.oneof(
    fc.constantFrom("---\n", "\n", "description: ", "name: ", "description: d\n", "  ", "\t", "- ", "\r"),
    fc.constantFrom(": ", "&a ", "*a", "!!binary ", "[", "{", '"', "|", "#", "? ", "%", "__proto__: x\n"),
    fc.string({ unit: "binary", maxLength: 4 }),
  );
  const text = fc.array(piece, { maxLength: 12 }).map((pieces) => `---\n${pieces.join("")}\n---\nBody`);
  const outcomes = new Set();
  const property = fc.asyncProperty(
    fc.oneof({ arbitrary: text, weight: 9 }, fc.uint8Array()),
    async (content) => {
      writeFileSync(join(root, "b/SKILL.md"), content);
      const { skills, problems } = await loadSkills(root);
      expect(skills[0].name).toBe("a");
      expect(skills.length + problems.length).toBe(2);
      for (const { description } of skills) expect(description).toMatch(/\S/);
      for (const { message } of problems) expect(message).toMatch(/was not loaded\. Its? .*\.$/);
      const templates = await loadPromptTemplates(root);
      expect(templates.promptTemplates.length + templates.problems.length).toBe(2);
      outcomes.add(problems.length);
    },
  );
  await fc.assert(property, { seed: 2, numRuns: 150 });
  expect(outcomes).toEqual(new Set([0, 1]));
});
