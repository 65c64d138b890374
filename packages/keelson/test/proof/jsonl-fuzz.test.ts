import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import { jsonlRepo, list, value, write } from "keelson";
import { expect, onTestFinished, test } from "vitest";
import { tempDir } from "../support.ts";

const COMMITS = 8;
const position = fc.nat();
const around = (bytes, at, length, middle) => {
  const start = at % (bytes.length + 1);
  return Buffer.concat([bytes.subarray(0, start), Buffer.from(middle), bytes.subarray(start + length)]);
};
const byLine = (change) => (bytes) => {
  const lines = bytes.toString("latin1").split(/(?<=\n)/);
  change(lines, (at) => at % lines.length);
  return Buffer.from(lines.join(""), "latin1");
};
const snippet = fc.constantFrom(
  "\n",
  "\r\n",
  "\t",
  " ",
  "\0",
  '"',
  "{",
  "]",
  "\ufeff",
  "\u2028",
  "{}\n",
  "null\n",
  "[".repeat(9999),
);

/** Each is a function from a file's bytes to damaged ones. */
const damage = fc.oneof(
  position.map((at) => (bytes) => around(bytes, at, bytes.length, "")),
  fc.tuple(position, fc.nat(600)).map(
    ([at, length]) =>
      (bytes) =>
        around(bytes, at, length, Buffer.alloc(length)),
  ),
  fc
    .tuple(position, fc.nat(8), fc.uint8Array({ maxLength: 8 }))
    .map((cut) => (bytes) => around(bytes, ...cut)),
  fc.tuple(position, fc.nat(1), snippet).map((cut) => (bytes) => around(bytes, ...cut)),
  fc
    .tuple(position, snippet)
    .map(([at, text]) =>
      byLine((lines, index) => lines.splice(index(at), 0, Buffer.from(text).toString("latin1"))),
    ),
  position.map((at) => byLine((lines, index) => lines.splice(index(at), 1))),
  fc
    .tuple(position, position)
    .map(([from, to]) => byLine((lines, index) => lines.splice(index(to), 0, lines[index(from)]))),
  fc
    .tuple(position, position)
    .map(([from, to]) =>
      byLine((lines, index) => lines.splice(index(to), 0, ...lines.splice(index(from), 1))),
    ),
);

async function content(repo) {
  const records = [];
  for await (const record of repo.export("s")) records.push(record);
  return records.sort((a, b) => a.seq - b.seq);
}

test.each(["appended to", "imported"])(
  "a damaged file that was %s is refused, or opens as of some commit",
  async (origin) => {
    const directory = tempDir();
    const file = join(directory, "s.jsonl");
    const repo = await jsonlRepo(directory, { durability: "process" });
    onTestFinished(() => repo.close());
    if (origin === "imported") {
      await repo.import(
        "s",
        [1, 2, 3].map((seq) => ({ ...write.append(list("app.old"), seq), seq })),
      );
    }
    // The clean file is synced as it is written, so its lines say so. The damaged ones need not be.
    const writer = await jsonlRepo(directory);
    const session = await writer.open("s", { create: true });
    const versions = [await content(repo)];
    for (let index = 1; index <= COMMITS; index++) {
      const message = { role: "user", content: `é🌍\t\n\0"${index}`, timestamp: index };
      const parentId = index > 1 ? `e${index - 1}` : null;
      await session.commit([
        write.entry({ id: `e${index}`, parentId, timestamp: index, type: "message", message }),
        index % 3 ? write.set(value("app.note"), { index }) : write.delete(value("app.note")),
        write.append(list("app.log"), index),
      ]);
      versions.push(await content(repo));
    }
    await writer.close();
    const clean = readFileSync(file);
    const seen = { refused: 0, whole: 0, shortened: 0 };

    const property = fc.asyncProperty(fc.array(damage, { minLength: 1, maxLength: 3 }), async (changes) => {
      const bytes = changes.reduce((damaged, change) => change(damaged), clean);
      writeFileSync(file, bytes);
      rmSync(join(directory, "s.tails"), { force: true });
      const opened = await repo.open("s").catch((error) => error);
      if (opened instanceof Error) {
        seen.refused++;
        expect(opened.name).toMatch(/^(StoreCorrupt|FormatTooNew)$/);
        expect(opened.message).toContain(file);
        expect(readFileSync(file).equals(bytes)).toBe(true);
        return;
      }
      const found = await content(repo);
      await opened.setValue(value("app.after"), true).finally(() => opened.close());
      const version = versions.findIndex((records) => isDeepStrictEqual(records, found));
      expect(version).not.toBe(-1);
      seen[version === COMMITS ? "whole" : "shortened"]++;
      // No commit is dropped from before the first byte that changed.
      const firstChange = clean.findIndex((byte, at) => byte !== bytes[at]);
      const intact = clean.subarray(
        0,
        firstChange < 0 ? undefined : clean.lastIndexOf("\n", Math.max(firstChange - 1, 0)) + 1,
      );
      expect(version).toBeGreaterThanOrEqual(intact.toString().split('"type":"entry"').length - 1);
      expect((await content(repo)).slice(0, -1)).toEqual(found);
    });
    await fc.assert(property, { seed: 7, numRuns: 500 });
    for (const count of Object.values(seen)) expect(count).toBeGreaterThan(5);
  },
);
