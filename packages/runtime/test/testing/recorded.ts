import { replayRun, scriptedModels } from "@keelson/runtime/testing";
import { unwrap } from "@keelson/session";
import { z } from "zod";
import { tool, world } from "../support.ts";

export const ORDER = z.object({ order: z.number() });
export const GO = { prompt: "Go", operationId: "r" };
export const call = (name, args = {}) => ({ toolCalls: [{ name, args }] });
export const REFUND = [call("refund", { order: 7 }), "Done"];
export const refund = (more = {}, execute = () => "Refunded") =>
  tool("refund", execute, { parameters: ORDER, ...more });

/** Records the run `r` that `play` makes, and gives the function that replays it, by default with the same agent. */
export async function record(script, agent = {}, play = (harness) => harness.prompt(GO)) {
  const place = world();
  const { harness, session } = await place.open(script, agent);
  await play(harness, place);
  return (options = {}) => replayRun({ session, runId: "r", agent, ...options });
}

/** Plays a run that asks for one approval, and gives it this decision. */
export const deciding = (decision, options) => async (harness) => {
  const [{ invocationId }] = unwrap(await harness.prompt(GO)).approvals;
  unwrap(await harness[decision](invocationId, options));
  unwrap(await harness.resume());
};

/** The options of a live replay whose model follows this script. */
export const live = (script, agent = {}) => ({
  live: true,
  agent: { ...agent, models: scriptedModels(script) },
});
