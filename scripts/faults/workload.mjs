import { setTimeout } from "node:timers/promises";
import { AgentHarness } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";

/** The id of the one session that the workload uses. */
export const SESSION = "work";

const LANES = ["main", "second"];

/** Opens a store. Only its own backend is loaded, which keeps each short life cheap. */
export async function openRepo(backend, directory, options) {
  if (backend === "jsonl") return (await import("@keelson/storage-jsonl")).jsonlRepo(directory, options);
  return (await import("@keelson/storage-sqlite")).sqliteRepo(`${directory}/store.db`, options);
}

/**
 * Finishes what is open, then has each lane take `jobs` more. Each effect and each acknowledgement goes to `say`,
 * which stands for the outside world.
 */
export async function work(repo, { name, jobs, say }) {
  const session = await repo.open(SESSION, { create: true });
  const { harness } = await AgentHarness.create({ session, ...agent(say) });
  const serve = async (laneName) => {
    const lane = await harness.lane(laneName);
    while ((await lane.inspectExecution()).operation) await lane.resume();
    for (let job = 0; job < jobs; job++) {
      const id = `in-${name}-${laneName}-${job}`;
      const receipt = unwrap(await lane.send(`${id}-sent`, { id }));
      say(`acknowledged ${id}-sent`);
      unwrap(await lane.steer(`${id}-steered`));
      say(`acknowledged ${id}-steered`);
      const { runId, endedAt } = await receipt.answer();
      say(`ended ${runId} ${endedAt}`);
    }
  };
  try {
    await Promise.all(LANES.map(serve));
  } finally {
    await harness.close();
  }
}

function agent(say) {
  const tool = (name, replay) => ({
    name,
    description: name,
    parameters: { type: "object" },
    replay,
    async execute(_args, call) {
      say(`ran ${call.invocationId} ${replay}`);
      call.update("Half done", { checkpoint: true });
      await call.step("pause", () => setTimeout(1));
      return "Done ".repeat(200);
    },
  });
  const reply = ({ purpose, messages }) => {
    if (purpose !== "turn") return "Notes";
    const calls = [{ name: "mail" }, { name: "pay" }];
    return messages.at(-1).role === "user" ? { text: "On it 🌍", toolCalls: calls } : "Finished";
  };
  return {
    // A small window, so that compactions are hit too.
    models: scriptedModels(reply, { model: { contextWindow: 3000 } }),
    tools: [tool("mail", "never"), tool("pay", "safe")],
    retry: { maxAttempts: 1000, baseDelayMs: 1, maxDelayMs: 1 },
  };
}
