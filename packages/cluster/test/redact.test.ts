import { postgresRepo } from "@keelson/storage-postgres";
import { applyEvent, unwrap } from "keelson";
import { standIn } from "keelson/hosting";
import { expect } from "vitest";
import { tool } from "../../keelson/test/support.ts";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";
import { agentWith, join } from "./support.ts";

const { postgres, test } = usePostgres("the tests of redaction on a cluster");
const SECRET = "4111-secret";

/** The tables of the store, pg-boss's too, in which a row has the text. */
async function holders(url) {
  const rows = await postgres.sql(
    url,
    `SELECT tablename FROM pg_tables WHERE schemaname = current_schema()
      AND query_to_xml(format('SELECT t::text FROM %I t', tablename), false, false, '')::text LIKE $1 ORDER BY 1`,
    [`%${SECRET}%`],
  );
  return rows.map(({ tablename }) => tablename);
}

test("no table has the text once it is redacted, and a watcher on another node forgets it", async () => {
  const url = postgres.newUrl();
  const worker = await join(url, { agent: agentWith([tool("pay", () => "Paid", { approval: true })]) });
  const node = await join(url);
  const sent = unwrap(await node.send("s", SECRET, { id: "m" }));
  const { tipId: answerId } = await sent.answer();
  const watch = await node.watch("s");
  let { snapshot } = watch;
  watch.start((event) => (snapshot = applyEvent(snapshot, event)));
  const asked = async () => {
    await node.send("s", "use pay");
    return eventually(() => snapshot.operation.approvals[0].invocationId);
  };
  const idle = () => eventually(() => expect(snapshot.operation).toBeNull());
  const invocationId = await asked();
  expect((await node.redact("s", sent.entryId)).error).toMatchObject({ name: "LaneBusy" });
  unwrap(await node.approve("s", invocationId, { args: { card: SECRET } }));
  await idle();
  const callId = snapshot.transcript.find(({ id }) => id === invocationId).parentId;
  await asked();
  const drained = unwrap(await node.send("s", `Also ${SECRET}`));
  unwrap(await node.abort("s"));
  await idle();
  expect(await holders(url)).toEqual(["commands", "entries", "session_values"]);

  // This model's answer to a result repeats it, with the note of the edit.
  const echoId = snapshot.transcript.find(({ parentId }) => parentId === invocationId).id;
  for (const id of [sent.entryId, answerId, callId, echoId, drained.entryId])
    unwrap(await node.redact("s", id));
  expect(await holders(url)).toEqual([]);
  await eventually(() => expect(JSON.stringify(snapshot)).not.toContain(SECRET));
  expect(unwrap(await node.send("s", SECRET, { id: "m" })).duplicate).toBe(true);
  expect((await unwrap(await node.send("s", "Next")).answer()).kind).toBe("completed");
  expect([await holders(url), worker.errors]).toEqual([[], []]);

  // An offer that lapsed, as one of a command that was killed does, is reached by a harness that is no node too.
  await Promise.all([worker.close(), node.close()]);
  await postgres.sql(
    url,
    `INSERT INTO commands (session, code_points, kind, body, replied_at) VALUES ('s', '{115}', 'send', $1, now())`,
    [SECRET],
  );
  const repo = await postgresRepo(url);
  unwrap(await (await standIn(await repo.open("s"))).redact(sent.entryId));
  await repo.close();
  expect(await holders(url)).toEqual([]);
});
