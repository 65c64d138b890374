// One Keelson node with the chat's agent: a host on a file, or a worker of a cluster.
import { createHost } from "keelson";
import { KILOBYTE, MODEL, plain, response } from "../script.mjs";
import { announce, openRepo } from "../subjects/keelson.mjs";
import { CHAT_TOOL, mayRun, respond, respondWithStamps, systemPrompt } from "./script.mjs";

/** What this process has done so far. */
export const counts = { sessionsOpened: 0, statements: 0, roundTrips: 0 };

function agentOptions(plan) {
  const tools = [{ ...CHAT_TOOL, execute: () => KILOBYTE }];
  const model = plan.gapMs ? respondWithStamps : respond;
  const models = {
    find: () => MODEL,
    async stream({ messages }, onFrame) {
      const last = messages.at(-1);
      const { calls, text } = await model(plan, { ...plain(last), toolCallId: last.toolCallId }, (delta) =>
        onFrame({ type: "text_delta", contentIndex: 0, delta }),
      );
      announce(calls, onFrame);
      return { message: text ? response([{ type: "text", text }], "stop") : response(calls, "toolUse") };
    },
  };
  return {
    agent: (id) => ({ model: MODEL, models, tools, systemPrompt: () => systemPrompt(id) }),
    onOpen(harness) {
      counts.sessionsOpened++;
      harness.hooks.on("before_tool", ({ toolName, args }) =>
        mayRun(toolName, args) ? undefined : { block: "Not allowed." },
      );
    },
    idleMs: plan.idleMs,
  };
}

/** Without `isWorker`, a node of a cluster only sends and watches. */
export async function startNode(job, { isWorker }) {
  const options = isWorker ? agentOptions(job.plan) : {};
  if (job.postgres) {
    await countStatements();
    const { createCluster } = await import("@keelson/cluster");
    const host = await createCluster({ url: job.postgres.url, ...options });
    return { host, close: () => host.close() };
  }
  const repo = await openRepo(job);
  const host = createHost({ repo, ...options });
  return { host, close: () => host.close().then(() => repo.close()) };
}

/**
 * Counts by the server's replies, on every connection of this process. So each statement of a query that has several
 * counts, as do BEGIN, COMMIT and the polling of the queue.
 */
async function countStatements() {
  const { prototype } = (await import("pg")).default.Connection;
  const { emit } = prototype;
  prototype.emit = function (name, ...rest) {
    if (name === "commandComplete" || name === "errorMessage") counts.statements++;
    else if (name === "readyForQuery") counts.roundTrips++;
    return emit.call(this, name, ...rest);
  };
}
