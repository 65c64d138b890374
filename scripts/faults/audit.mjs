import assert from "node:assert/strict";
import { addresses, readResult, readSnapshots } from "@keelson/core";
import { messageText } from "@keelson/session";
import { checkSqliteFile } from "@keelson/storage-sqlite";
import { openRepo, SESSION, work } from "./workload.mjs";

/** The fields of each line of a journal that starts with `word`. */
const heard = (journal, word) =>
  journal.filter((line) => line.startsWith(`${word} `)).map((line) => line.split(" ").slice(1));

/**
 * Holds a store to all that its processes told the outside world, and changes nothing in it.
 * @returns The states of its open operations.
 */
export async function audit(backend, directory, journal) {
  const repo = await openRepo(backend, directory);
  try {
    const [listed] = await repo.list();
    if (!listed) {
      assert.deepEqual(
        [...heard(journal, "acknowledged"), ...heard(journal, "ran")],
        [],
        "the session is lost",
      );
      return [];
    }
    const session = await repo.open(SESSION, { readOnly: true });
    const lanes = await readSnapshots(session, { now: Date.now() });
    const entries = (await session.scanEntries()).filter(({ type }) => type === "message");
    const pending = lanes.some(({ operation }) => operation);
    assert.equal(listed.pending, pending, "the listing is wrong about unfinished work");

    const queued = lanes.flatMap(({ queues }) => Object.values(queues).flat());
    const texts = [...entries, ...queued].map(({ message }) => messageText(message));
    const inputs = texts.filter((text) => text.startsWith("in-"));
    assert.equal(new Set(inputs).size, inputs.length, "an input is in two places");
    for (const [input] of heard(journal, "acknowledged")) assert(inputs.includes(input), `${input} is lost`);
    for (const [runId, endedAt] of heard(journal, "ended")) {
      assert.equal(
        (await readResult(session, runId))?.endedAt,
        Number(endedAt),
        `the result of ${runId} changed`,
      );
    }
    for (const { value } of await session.scanValues(addresses.result(""))) {
      assert.equal(value.kind, "completed", value.error?.message);
    }

    auditTools(journal, entries, lanes);
    const paidFor = (await session.readUsage()).filter(({ source }) => source === "assistant");
    const responses = entries.filter(({ message }) => message.role === "assistant");
    assert.deepEqual(
      paidFor.map(({ entryId }) => entryId),
      responses.map(({ id }) => id),
      "the ledger is wrong",
    );
    return (await session.scanValues(addresses.state(""))).map(({ value }) => value.at);
  } finally {
    await repo.close();
  }
}

function auditTools(journal, entries, lanes) {
  const runs = heard(journal, "ran");
  const once = runs.filter(([, replay]) => replay === "never").map(([id]) => id);
  assert.equal(new Set(once).size, once.length, "a never tool ran twice");
  const ran = new Set(runs.map(([id]) => id));
  const results = entries.filter(({ message }) => message.role === "toolResult");
  for (const { id, message } of results)
    assert(message.isError || ran.has(id), `${id} has a result and never ran`);
  const open = lanes.flatMap(({ operation }) =>
    operation ? [...operation.runningTools, ...operation.finishedTools] : [],
  );
  const known = new Set([...results.map(({ id }) => id), ...open.map(({ invocationId }) => invocationId)]);
  for (const id of ran) assert(known.has(id), `${id} ran and the store does not know`);
}

/** Lets a process that nothing disturbs finish the open work and take more, then audits the store. */
export async function finishAndAudit(backend, directory, journal) {
  const repo = await openRepo(backend, directory);
  await work(repo, { name: "last", jobs: 1, say: (line) => journal.push(line) }).finally(() => repo.close());
  assert.deepEqual(await audit(backend, directory, journal), [], "work is left open");
  if (backend === "sqlite") assert.deepEqual(await checkSqliteFile(`${directory}/store.db`), []);
}
