import { appendFileSync, copyFileSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { getHeapSnapshot } from "node:v8";
import { value } from "@keelson/session";
import { jsonlRepo } from "@keelson/storage-jsonl";
import { expect, onTestFinished, test, vi } from "vitest";
import { entry, linesOf, newStore } from "./support.ts";

const COUNT = 100;
const textOf = (mark, index) => `${mark}${index}`.padEnd(10_000, ".");
const bytesRead = () => Number(/^rchar: (\d+)/m.exec(readFileSync("/proc/self/io", "utf8"))?.[1]);

async function fill(repo, id, mark, count = COUNT) {
  const session = await repo.create({ id });
  for (let index = 1; index <= count; index++) await session.commit([entry(index, textOf(mark, index))]);
  return session;
}

/** A session of 1 MB that is open for writing, and another repo that has viewed it once. */
async function viewed() {
  const { directory, repo, file } = await newStore({ durability: "process" });
  const session = await fill(repo, "s", "a");
  const reader = await jsonlRepo(directory);
  onTestFinished(() => reader.close());
  const open = () => reader.open("s", { readOnly: true });
  /** The start of an entry's text, from a new view, and whether that read the whole file. */
  async function look(index) {
    const before = bytesRead();
    const view = await open();
    const start = (await view.getEntry(`e${index}`))?.message.content.replace(/\.+$/, "");
    await view.close();
    return [start, bytesRead() - before > statSync(file).size / 2 ? "whole" : "part"];
  }
  expect(await look(1)).toEqual(["a1", "whole"]);
  return { directory, repo, file, session, open, look };
}

const onLinux = test.runIf(process.platform === "linux");

onLinux("a later view reads only what it is asked for, and the lines that were added", async () => {
  const { session, look } = await viewed();
  expect(await look(50)).toEqual(["a50", "part"]);
  for (const index of [101, 102]) {
    await session.commit([entry(index, `new${index}`)]);
    expect(await look(index)).toEqual([`new${index}`, "part"]);
  }
});

onLinux("views that share a load do not change when a later one sees more", async () => {
  const { session, open, look } = await viewed();
  const [first, second] = [await open(), await open()];
  await first.close();
  await first.close();
  await session.commit([entry(101, "new")]);

  expect((await look(101))[0]).toBe("new");
  expect(await second.getEntry("e101")).toBeUndefined();
  expect(await second.scanEntries()).toHaveLength(COUNT);
});

onLinux.each([COUNT - 1, COUNT, COUNT + 1])(
  "a file of %i entries that is copied over it is read anew",
  async (count) => {
    const { directory, repo, file, session, look } = await viewed();
    await session.close();
    await look(1);
    await (await fill(repo, "t", "b", count)).close();
    copyFileSync(join(directory, "t.jsonl"), file);
    expect(await look(count)).toEqual([`b${count}`, "whole"]);
  },
);

onLinux("a session that was deleted and made again is read anew", async () => {
  const { repo, session, look } = await viewed();
  await session.close();
  await repo.delete("s");
  await fill(repo, "s", "b", COUNT + 1);
  expect(await look(2)).toEqual(["b2", "whole"]);
});

onLinux("a line that was seen half written is seen whole later", async () => {
  const { file, session, look } = await viewed();
  await session.commit([entry(101, "new")]);
  const whole = readFileSync(file);
  truncateSync(file, whole.length - 30);
  expect((await look(101))[0]).toBeUndefined();
  appendFileSync(file, whole.subarray(-30));
  expect((await look(101))[0]).toBe("new");
});

onLinux("damage after a view is reported with its line", async () => {
  const { file, look } = await viewed();
  const lines = linesOf(file);
  appendFileSync(file, lines[5]);
  await expect(look(1)).rejects.toThrow(`line ${lines.length + 1}: the line is repeated`);

  writeFileSync(file, lines.join(""));
  await look(1);
  // A file's times move in ticks.
  for (const { ctimeMs } = statSync(file); statSync(file).ctimeMs === ctimeMs; )
    writeFileSync(file, lines.join("").replace("a7.", "x7."));
  await expect(look(1)).rejects.toThrow("line 8: the line fails its checksum");
});

onLinux("what is kept of a deleted session holds none of its values", async () => {
  const { repo, session, look } = await viewed();
  for (let index = 0; index < 20; index++)
    await session.setValue(value(`app.customer.notes${index}`, `customer-number-${index}`), `card${index}.`);
  await session.close();
  await look(1);
  await repo.delete("s");
  expect((await text(getHeapSnapshot())).match(/value\\":\\"card\d+\./g)?.length ?? 0).toBeLessThan(3);
});

onLinux("what was loaded is let go after half a minute", async () => {
  const { look } = await viewed();
  vi.useFakeTimers({ toFake: ["setTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  expect(await look(1)).toEqual(["a1", "part"]);
  vi.advanceTimersByTime(30_000);
  expect(await look(1)).toEqual(["a1", "whole"]);
});
