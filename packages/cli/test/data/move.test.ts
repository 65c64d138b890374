import { existsSync, statSync, symlinkSync } from "node:fs";
import { list, unwrap } from "keelson";
import { describe, expect, test, vi } from "vitest";
import { calls, gate, history, lines, tool } from "../../../keelson/test/support.ts";
import { STORES, workspace } from "./support.ts";

const ODD = "a\u2028b\u0000c\r\u009b\ud800";

/** A workspace with the export of a short session, as its lines. */
async function exported(w = workspace()) {
  await w.chat("source.db", "s");
  const text = await w.ok("export", "--store", "source.db", "--session", "s");
  return { w, text, rows: text.split(/(?<=\n)/) };
}

test.each([STORES, STORES.toReversed()])("a run that is open in %s goes on in %s", async (from, to) => {
  const w = workspace();
  const [step, reached] = [vi.fn(() => ODD), gate()];
  const work = (pause) =>
    tool(
      "work",
      async (_, call) => {
        const memo = await call.step("step", step);
        await pause();
        return memo;
      },
      { replay: "safe" },
    );
  const hang = () => {
    reached.resolve();
    return gate();
  };
  await w.agent(from, "s", { script: [calls("work")], tools: [work(hang)] }, async (harness, { session }) => {
    await session.appendList(list("app.notes"), ODD);
    await (await harness.lane("side")).appendMessage("Aside");
    harness.prompt("Go").catch(() => {});
    await reached;
    await harness.steer("Steered");
    // Beside the live writer.
    await w.ok("export", "s.jsonl", "--store", from, "--session", "s");
    await w.ok("check", "--store", from);
  });

  expect(statSync(w.path("s.jsonl")).mode & 0o777).toBe(0o600);
  expect(await w.ok("import", "s.jsonl", "--store", to, "--session", "moved")).toBe(
    'Imported session "moved": 3 entries, with 3 messages.\n',
  );
  expect(await w.records(to, "moved")).toEqual(await w.records(from, "s"));
  expect(await w.repo(to, (repo) => repo.list({ pending: true }))).toMatchObject([{ id: "moved" }]);
  await w.agent(to, "moved", { script: ["Done"], tools: [work(() => {})] }, async (harness) => {
    expect(unwrap(await harness.resume()).kind).toBe("completed");
    expect((await history(harness)).slice(2)).toEqual([
      `toolResult: ${ODD}`,
      "user: Steered",
      "assistant: Done",
    ]);
  });
  expect(step).toHaveBeenCalledOnce();
  await w.ok("check", "--store", to);
});

test("an export overwrites nothing, and one that fails leaves no file", async () => {
  const { w } = await exported();
  const args = ["--store", "source.db", "--session"];
  w.write("taken", "Mine");
  symlinkSync("elsewhere", w.path("link"));
  expect(await w.refused("export", "taken", ...args, "s")).toContain("taken exists");
  expect(await w.refused("export", "link", ...args, "s")).toContain("link exists");
  expect(await w.refused("export", "new", ...args, "other")).toContain("does not exist");
  expect(await w.refused("export", ...args, "other")).toContain("does not exist");
  expect([w.read("taken"), existsSync(w.path("elsewhere")), existsSync(w.path("new"))]).toEqual([
    "Mine",
    false,
    false,
  ]);
});

test("an export that is cut or damaged is refused whole", async () => {
  const { w, text, rows } = await exported(workspace({ inProcess: true }));
  const damaged = [
    [rows.slice(0, -1).join(""), "is cut short"],
    [text.slice(0, -10), `line ${rows.length}: It is not whole JSON`],
    [rows.toSpliced(-2, 1).join(""), "does not match its checksum"],
    [text.replace("Hello", "Jello"), "does not match its checksum"],
    [text.replace("sha256", "sha257"), "end line is malformed"],
    [rows.toSpliced(1, 1).join(""), "is damaged"],
    [text + text, "follows the export's end line"],
    [text.replace('"format":2', '"format":3'), "Upgrade Keelson"],
  ];
  for (const [index, [content, reason]] of damaged.entries()) {
    w.write("s.jsonl", content);
    expect(await w.refused("import", "s.jsonl", "--store", STORES[index % 2])).toContain(reason);
  }
  expect(await Promise.all(STORES.map(w.ids))).toEqual([[], []]);
});

test("an export survives an editor, and can be edited once its checksum is taken out", async () => {
  const { w, text, rows } = await exported(workspace({ inProcess: true }));
  w.write("saved", `\ufeff${text.replaceAll("\n", " \r\n\r\n").trimEnd()}`);
  await w.ok("import", "saved", "--store", "store.db");
  expect(await w.records("store.db", "s")).toEqual(await w.records("source.db", "s"));
  expect(await w.refused("import", "saved", "--store", "store.db")).toContain("already exists");

  const unsealed = rows.with(-1, '{"keelson":"end"}').join("");
  w.write("wrong", unsealed.replace('"Hello"', "7"));
  expect(await w.refused("import", "wrong", "--store", "other.db")).toContain(
    "line 2: The record is malformed",
  );
  w.write("edited", unsealed.replace("Hello", "Edited"));
  await w.ok("import", "edited", "--store", "other.db");
  expect(lines(await w.nextRequest("other.db", "s"))[0]).toBe("user: Edited");
});

test("a slow import from a pipe shows progress, and its session appears only at the end", async () => {
  const { w, rows } = await exported();
  const { child, output, done } = w.start("import", "-", "--store", "store.db");
  child.stdin.write(rows.slice(0, -1).join(""));
  await expect.poll(() => output.stderr, { timeout: 40_000 }).toMatch(/^Importing… \d+ s/);
  expect(await w.ids("store.db")).toEqual([]);
  child.stdin.end(rows.at(-1));
  expect(await done).toMatchObject({ code: 0, stderr: "" });
  expect(await w.ids("store.db")).toEqual(["s"]);
});

describe.each(STORES)("in %s", (store) => {
  test("fork copies a session, or a branch up to an entry", async () => {
    const w = workspace();
    const { tipId } = await w.chat(store, "s", "One");
    await w.chat(store, "s", "Two");
    const args = ["fork", "--store", store, "--session", "s"];
    const whole = (await w.ok(...args)).trim();
    expect(await w.ok(...args, "--at", tipId, "--as", "short", "--json")).toBe('{"id":"short"}\n');
    expect(await w.refused(...args, "--lane", "other")).toContain('no lane "other"');
    expect(await w.nextRequest(store, whole)).toHaveLength(5);
    expect(lines(await w.nextRequest(store, "short"))).toEqual(["user: One", "assistant: Hi", "user: Next"]);
  });

  test("rm deletes one session, but not one in use, nor unfinished work unless forced", async () => {
    const w = workspace();
    const rm = (id, ...more) => ["rm", id, "--store", store, ...more];
    await w.chat(store, "a");
    await w.agent(store, "ab", {}, async (harness) => {
      await harness.accept({ kind: "prompt", prompt: "Go" });
      expect(await w.refused(...rm("ab", "--force"))).toContain("in use");
    });
    await w.ok(...rm("a"));
    expect(await w.refused(...rm("a"))).toContain("does not exist");
    expect(await w.refused(...rm("ab"))).toContain("unfinished work");
    expect(await w.ids(store)).toEqual(["ab"]);
    await w.ok(...rm("ab", "--force"));
    expect(await w.ids(store)).toEqual([]);
  });
});
