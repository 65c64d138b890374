import { readdirSync } from "node:fs";
import { AgentHarness, sqliteRepo, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect, test } from "vitest";
import { expectRefusal, workspace } from "./support.ts";

async function withHarness(path, id, use) {
  const repo = await sqliteRepo(path(".keelson/sessions.db"), { durability: "process" });
  const { harness } = await AgentHarness.create({
    session: await repo.create({ id }),
    models: scriptedModels([]),
  });
  await use(harness, async (text) => unwrap(await harness.appendMessage(text)).entryId);
  await repo.close();
}

test("ls before the first run lists nothing and makes no store", async () => {
  const { keelson, directory } = await workspace();
  expect(await keelson(["ls", "--json"])).toEqual({ code: 0, stdout: "[]\n", stderr: "" });
  expect(readdirSync(directory)).toEqual([]);
});

test("ls is newest first and filters; a command that could mean several sessions asks for one", async () => {
  const { path, json, keelson } = await workspace();
  const open = (harness) => harness.accept({ kind: "prompt", prompt: "go" });
  await withHarness(path, "b-1", open);
  await withHarness(path, "a-1", open);
  await withHarness(path, "b-2", () => {});
  const ids = async (...args) => (await json(["ls", ...args])).map(({ id }) => id);
  expect(await ids()).toEqual(["b-2", "a-1", "b-1"]);
  expect(await ids("--pending", "--limit", "1")).toEqual(["a-1"]);
  expect(await ids("--prefix", "b")).toEqual(["b-2", "b-1"]);
  expectRefusal(await keelson(["abort"]), /Several sessions are unfinished/);
  expectRefusal(await keelson(["show", "c"]), /"c" does not exist in this store\. Check the id and --store/);
  expectRefusal(await keelson(["show", "--lane", "x"]), /no lane "x"\. It has: main/);
});

test("show names a file, and its name can neither break the line nor steer the terminal", async () => {
  const { path, keelson } = await workspace();
  const repo = await sqliteRepo(path(".keelson/sessions.db"), { durability: "process" });
  const models = scriptedModels([], { model: { takesFiles: true } });
  const { harness } = await AgentHarness.create({ session: await repo.create(), models });
  const file = { type: "file", data: "AAAA", mimeType: "application/pdf", filename: "a\n\u001b[2J.pdf" };
  unwrap(await harness.appendMessage({ role: "user", content: [file] }));
  await repo.close();
  expect((await keelson(["show"])).stdout).toContain(String.raw`[application/pdf "a\n\u001b[2J.pdf"]`);
});

test("show --tree draws the branches, with labels and tips", async () => {
  const { path, keelson } = await workspace();
  await withHarness(path, "s", async (harness, say) => {
    const root = await say("root");
    const left = await say("left");
    await harness.lane("side", { at: await say("left\nleaf") });
    await harness.navigateTree(left);
    await say("other leaf");
    await harness.navigateTree(root);
    await harness.setLabel(await say("right"), "best");
  });
  const { stdout } = await keelson(["show", "--tree"]);
  expect(stdout.replace(/^\S+ {2}/gm, "").split("\n")).toEqual([
    "user: root",
    "├─ user: left",
    "│  ├─ user: left leaf  ← side",
    "│  └─ user: other leaf",
    "└─ user: right  [best]  ← main",
    "",
  ]);
});

test("show --tree draws a branch that is deeper than the call stack", async () => {
  const { path, keelson } = await workspace();
  await withHarness(path, "s", async (harness) => {
    const prompt = Array.from({ length: 10_000 }, (_, index) => `message ${index}`);
    for (let round = 0; round < 2; round++) {
      unwrap(await harness.accept({ kind: "prompt", prompt }));
      await harness.abort();
    }
  });
  const lines = (await keelson(["show", "--tree"])).stdout.trimEnd().split("\n");
  expect(lines).toHaveLength(20_000);
  expect(lines.at(-1)).toMatch(/^\S+ {2}user: message 9999 {2}← main$/);
});
