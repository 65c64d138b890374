import { writeSync } from "node:fs";
import { value, write } from "@keelson/session";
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
const scenarios = {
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
