import { AgentHarness, type OpenOperation } from "@keelson/runtime";
import { addHandlers } from "../application/hooks.ts";
import { MODELS, provider } from "../application/provider.ts";
import { makeTools } from "../application/tools.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { stackOf } from "../world/world.ts";

/** What the application does when its process starts. Gives the operations that it found open. */
export async function attach(run: Run, owner: Process): Promise<readonly OpenOperation[]> {
  const { world } = run;
  const session = await run.disk.open(owner);
  run.promises.verify();
  const registries = { models: someModels(run, owner), tools: someTools(run, owner) };
  // Long inputs in a small window bring one compaction after another.
  const model = MODELS[world.intensity("small window") > 1 && world.intensity("wordy inputs") > 0 ? 1 : 0];
  owner.options = { ...run.settings, ...registries, model, clock: owner.clock };
  try {
    const { harness, open } = await AgentHarness.create({ ...owner.options, session });
    owner.harness = harness;
    addHandlers(run, owner);
    if (world.intensity("tool gated") + world.intensity("subagents") > 2) await watchSuspensions(run, owner);
    return open;
  } catch (error) {
    world.check("only storage faults the harness", owner.mayFault, stackOf(error));
    return owner.crash();
  }
}

export function someModels(run: Run, owner: Process) {
  const models = MODELS.filter(() => !run.world.fault("model is missing", 0.1));
  return provider(run, owner, models);
}

export function someTools(run: Run, owner: Process) {
  const tools = makeTools(run, owner);
  const present = tools.filter(() => !run.world.fault("tool is missing", 0.1));
  run.witness.hasLackedTools ||= present.length < tools.length;
  return present;
}

/** A run that went to sleep on a question which had been answered would never be woken. */
async function watchSuspensions({ world, promises }: Run, owner: Process) {
  const watch = await owner.harness.watchSession();
  watch.start((event) => {
    if (event.type !== "run_suspend" || event.reason !== "approval") return;
    for (const { invocationId } of event.approvals)
      world.check("no wake-up is lost", !promises.decisions.has(invocationId), invocationId);
  });
}
