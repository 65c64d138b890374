// A workflow of three steps for each message, started directly, with the history in a table of its own.
import assert from "node:assert/strict";
import { DBOS } from "@dbos-inc/dbos-sdk";
import pg from "pg";
import { KILOBYTE, plain, response } from "../script.mjs";
import { asked, CHAT_TOOL, mayRun, respond, resultOf, systemPrompt } from "./script.mjs";

const READ = { name: "read", text: "SELECT messages FROM history WHERE conversation = $1 ORDER BY position" };
const APPEND = {
  name: "append",
  text: "INSERT INTO history (id, conversation, messages) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
};

export async function serve({ plan, postgres, poolSize }) {
  const pool = new pg.Pool({ connectionString: postgres.url, max: poolSize });
  await pool.query(`CREATE TABLE history (id text PRIMARY KEY, conversation text, position bigserial, messages json);
    CREATE INDEX ON history (conversation, position)`);
  const read = async (conversation) =>
    (await pool.query(READ, [conversation])).rows.flatMap(({ messages }) => messages);
  const append = (id, conversation, messages) =>
    pool.query(APPEND, [id, conversation, JSON.stringify(messages)]);

  async function reply(conversation, text) {
    const added = [asked(text)];
    // The history is read once, and is no step's output, which would store it again for each message.
    let history;
    async function request() {
      history ??= await read(conversation);
      const last = [{ role: "system", content: systemPrompt(conversation) }, ...history, ...added].at(-1);
      const { calls, text } = await respond(plan, { ...last, ...plain(last) }, () => {});
      if (calls.length > 0) return response(calls, "toolUse");
      const message = response([{ type: "text", text }], "stop");
      await append(DBOS.workflowID, conversation, [...added, message]);
      return message;
    }
    for (;;) {
      const message = await DBOS.runStep(request, { name: "request" });
      if (message.stopReason === "stop") return plain(message).text;
      const [call] = message.content;
      assert.ok(mayRun(call.name, CHAT_TOOL.parameters.parse(call.arguments)));
      added.push(message, resultOf(call, await DBOS.runStep(async () => KILOBYTE, { name: call.name })));
    }
  }
  const workflow = DBOS.registerWorkflow(reply, { name: "reply" });

  DBOS.setConfig({
    name: "bench",
    systemDatabaseUrl: postgres.url,
    systemDatabasePoolSize: poolSize,
    enableOTLP: false,
    tracingEnabled: false,
    logLevel: "error",
  });
  await DBOS.launch();
  return {
    ask: (conversation, id, text) => DBOS.withNextWorkflowID(id, () => workflow(conversation, text)),
    seed: (conversation, messages) => append(conversation, conversation, messages),
    messages: async (conversation) => (await read(conversation)).map(plain),
    close: () => Promise.all([DBOS.shutdown(), pool.end()]),
  };
}
