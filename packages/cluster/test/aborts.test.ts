// An abort is noted, applied, and applied again if its reply is lost. Timers and subagents go on between these steps.
import { AgentHarness, messageText, ok, subagent, unwrap } from "keelson";
import { scriptedModels } from "keelson/testing";
import { expect } from "vitest";
import { tool } from "../../keelson/test/support.ts";
import { eventually, usePostgres } from "../../storage-postgres/test/setup.ts";
import { newStore, throughTakeover } from "./store.ts";
import { answer, join } from "./support.ts";

const { postgres, test } = usePostgres("the tests of repeated aborts");

const ask = tool("ask", undefined, { external: true });
const about = { name: "helper", description: "Helps", systemPrompt: "Help" };
const helper = subagent({ ...about, tools: [ask], background: true });
/** "use X" anywhere in the last message calls X. */
const models = scriptedModels(({ messages }) => {
  const name = /use (ask|helper)/.exec(messageText(messages.at(-1)))?.[1];
  return name ? { toolCalls: [{ name, args: { task: "use ask" } }] } : "Done.";
});
const agent = () => ({ models, tools: [helper, ask] });
const NOTHING_DRAINED = { steer: [], followUp: [] };

/** A session that has answered `first`. If that starts a helper, the helper is waiting. */
async function sessionAfter(first, sender = {}) {
  const { url, sql } = await newStore(postgres);
  const questions = [];
  let harness: AgentHarness;
  const onOpen = (open) => (harness = open);
  const [worker, front] = await Promise.all([
    join(url, { agent, onOpen, onWait: (question) => questions.push(question) }),
    join(url),
  ]);
  await answer(front.send("s", first, sender));
  if (first === "use helper") await eventually(() => expect(questions).toHaveLength(1));

  /** Runs `work` while the abort's note is on its way to the mailbox. */
  async function whileNoting(call, work) {
    await sql(`CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(hashtext(TG_TABLE_SCHEMA)); RETURN NEW; END';
      CREATE TRIGGER hold BEFORE UPDATE OF body ON commands FOR EACH ROW WHEN (NEW.reply IS NULL) EXECUTE FUNCTION hold();
      SELECT pg_advisory_lock(hashtext(current_schema))`);
    const reply = call();
    const held = "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    await eventually(async () => expect(await sql(held)).toHaveLength(1));
    await work(harness);
    await sql("SELECT pg_advisory_unlock_all()");
    return reply;
  }

  /** Aborts twice over. `afterNote` comes before the first attempt, and `beforeRepeat` before the second. */
  async function abort({ afterNote, beforeRepeat, ...options }) {
    async function close(how) {
      await worker.close(how);
      const between = (await AgentHarness.create({ session: await front.repo.open("s"), ...agent() }))
        .harness;
      await beforeRepeat?.(between);
      await between.close();
    }
    const call = () => front.abort("s", options);
    // A refusal is a reply like any other here.
    const reply = async () => ok(await (afterNote ? whileNoting(call, afterNote) : call()));
    return throughTakeover({ url, sql }, { agent, worker: { ...worker, close } }, reply);
  }

  /** The ids of the runs that still go on, the main lane's first. */
  async function atWork() {
    const { snapshot, unsubscribe } = await front.watch("s");
    unsubscribe();
    return [snapshot.operation, ...(snapshot.background ?? [])].flatMap((run) => run?.id ?? []);
  }
  const leaves = (ids) => eventually(async () => expect(await atWork()).toEqual(ids));
  return { abort, atWork, leaves };
}

/** Begins a run that waits, as a timer would, and adds its id to `ids`. */
const beginInto =
  (ids, sender = {}) =>
  async (harness) => {
    const { operationId } = unwrap(await harness.accept({ kind: "prompt", prompt: "use ask", ...sender }));
    ids.push(operationId);
  };

test.each(["afterNote", "beforeRepeat"])(
  "an abort of an idle lane spares a run that begins %s",
  async (when) => {
    const { abort, leaves } = await sessionAfter("hello");
    const later = [];
    expect((await abort({ [when]: beginInto(later) })).error?.name).toBe("NothingToAbort");
    await leaves(later);
  },
);

test.each(["afterNote", "beforeRepeat"])(
  "an abort of only subagents spares a run that begins %s",
  async (when) => {
    const { abort, atWork, leaves } = await sessionAfter("use helper");
    const [id] = await atWork();
    const later = [];
    const reply = unwrap(await abort({ [when]: beginInto(later) }));
    expect(reply).toMatchObject({ operationId: id, drained: NOTHING_DRAINED, background: [{ id }] });
    await leaves(later);
  },
);

test("an abort that finds only another actor's subagents is refused again, and spares its actor's later run", async () => {
  const { abort, atWork, leaves } = await sessionAfter("use helper", { actor: "bob" });
  const bobs = await atWork();
  const later = [];
  const reply = await abort({ ifActor: "ann", beforeRepeat: beginInto(later, { actor: "ann" }) });
  expect(reply.error?.name).toBe("ActorMismatch");
  await leaves([...later, ...bobs]);
});
