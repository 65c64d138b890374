// node store-life.mjs TASK: takes a store through each kind of change, and says when each call has resolved.
import { writeSync } from "node:fs";
import { BACKGROUND_CONTEXT, Session, value } from "@keelson/session";
import { openRepo } from "./workload.mjs";

const { backend, directory, durability, bulkMiB = 0, migrateOnly } = JSON.parse(process.argv[2]);
const note = value("app", "note");

async function step(name, call) {
  const result = await call();
  writeSync(1, `acknowledged ${name}\n`);
  return result;
}

/** What the runtime does for `redact`. */
async function redact(session) {
  const [{ seq }] = await session.scanValues(note);
  const record = { type: "set", namespace: note.namespace, key: note.key, value: "redacted", seq };
  await session.mutate(() => Session.replace(session, [record], BACKGROUND_CONTEXT));
  await session.sync();
  await Session.erase(session, BACKGROUND_CONTEXT);
}

const repo = await openRepo(backend, directory, { durability });
if (migrateOnly) await step("migrate", () => repo.migrate());
else {
  const kept = await step("create", () => repo.create({ id: "kept" }));
  await step("commit", () => kept.setValue(note, "secret-of-kept"));
  for (let count = 0; count < bulkMiB; count++)
    await step("bulk", () => kept.setValue(value("app", "bulk"), String(count % 10).repeat(2 ** 20 - 100)));
  if (bulkMiB > 0) await step("bulk", () => kept.deleteValue(value("app", "bulk")));
  const record = { type: "set", namespace: note.namespace, key: note.key, value: "secret-of-gone", seq: 1 };
  await step("import", () => repo.import("gone", [record]));
  await step("redact", () => redact(kept));
  await step("delete", () => repo.delete("gone"));
  if (bulkMiB > 0) {
    await step("import", () => repo.import("idle", []));
    await step("prune", () => repo.prune({ idleForMs: 0, prefix: "idle" }));
  }
}
await repo.close();
