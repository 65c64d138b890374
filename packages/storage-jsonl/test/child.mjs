import fs, { writeSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { indexRow, value, write } from "@keelson/session";
import { jsonlRepo } from "@keelson/storage-jsonl";

const [scenario, directory] = process.argv.slice(2);
const say = (text) => writeSync(1, `${text}\n`);
const forever = () => new Promise(() => process.stdin.resume());
const note = value("app.note");
const entry = (index, data = "") =>
  write.entry({
    id: `e${index}`,
    parentId: index > 1 ? `e${index - 1}` : null,
    timestamp: index,
    type: "custom",
    customType: "step",
    data,
  });

const repo = await jsonlRepo(directory);

/** Replaces a row of the index, and dies at the write of that commit. */
async function killAtCommit(isWritten) {
  const session = await repo.open("s");
  const realWrite = fs.writeSync;
  fs.writeSync = (fd, bytes, ...rest) => {
    if (!String(bytes).includes('"key":"new"')) return realWrite(fd, bytes, ...rest);
    if (isWritten) realWrite(fd, bytes, ...rest);
    process.kill(process.pid, "SIGKILL");
  };
  syncBuiltinESMExports();
  await session.commit([write.delete(indexRow("old")), write.set(indexRow("new"), 1)]);
}

const scenarios = {
  killBeforeCommit: () => killAtCommit(false),
  killAfterCommit: () => killAtCommit(true),

  async hold() {
    const session = await repo.open("s", { create: true });
    await session.commit([entry(1)]);
    say("open");
    await forever();
  },

  // Nearly every byte dies with the next commit, so the file is rewritten every few commits.
  async churn() {
    const session = await repo.open("s", { create: true });
    for (let index = session.lastSeq / 2 + 1; ; index++) {
      await session.commit([entry(index), write.set(note, { index, filler: "x".repeat(1_000_000) })]);
      say(index);
    }
  },

  async fill() {
    const session = await repo.open("s", { create: true });
    let count = 0;
    try {
      for (;;) {
        await session.commit([entry(count + 1, "x".repeat(3000))]);
        count++;
      }
    } catch (error) {
      const next = await session.setValue(note, 1).catch(({ name, cause }) => `${name} ${cause.code}`);
      say(JSON.stringify({ count, code: `${error.name} ${error.cause.code}`, next }));
    }
  },

  async large() {
    const writer = await repo.create({ id: "s" });
    for (let index = 1; index <= 80; index++) await writer.commit([entry(index, "x".repeat(1e6))]);
    await writer.close();
    const session = await repo.open("s");
    await session.commit([entry(81)]);
    const read = { count: 0, characters: 0 };
    for await (const { data } of session.walkBranch({ from: "e81" })) {
      read.count++;
      read.characters += data.length;
    }
    say(JSON.stringify(read));
  },

  remove: () => repo.delete("s"),

  async stallImport() {
    await repo.import(
      "s",
      (async function* () {
        for (let seq = 1; seq <= 100; seq++) yield { ...entry(seq, "x".repeat(10_000)), seq };
        say("stalled");
        await forever();
      })(),
    );
  },

  async addons() {
    const loaded = () => process.report.getReport().sharedObjects.some((path) => path.endsWith(".node"));
    await repo.list();
    say(loaded());
    await repo.create();
    say(loaded());
  },
};
await scenarios[scenario]();
await repo.close();
