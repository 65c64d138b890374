// The application of the other kinds, as a host asks for it.
import { addHandlers } from "../application/hooks.ts";
import { MODELS } from "../application/provider.ts";
import { someModels, someTools } from "../harness/attach.ts";
import { Injected, never, stackOf } from "../world/world.ts";
import type { Application } from "./deployment.ts";
import { misbehave, watchedModels, watchedTool } from "./effects.ts";
import { backoffMs, onResult, onWait } from "./handlers.ts";
import type { Node, Opening } from "./node.ts";
import type { Site } from "./site.ts";

/** What `onError` may hear of without anything being tried again. */
const NOTICES =
  /^(HookFailed|ProviderUnavailable|SessionSetAside)$|cannot use its fallback|does not fit the schema|beside/;

/** What one process gives its host. */
export function applicationOf(site: Site, node: Node): Application {
  const { world, plan } = site;
  function inOpening<T>(id: string, work: (opening: Opening) => Promise<T>) {
    if (node.dead) return never();
    const opening = [...node.openings].findLast(({ life }) => life.id === id);
    world.check("a session's code runs only while it is open", opening, id);
    return opening ? work(opening) : never();
  }

  async function agent(opening: Opening) {
    const { run, exits } = opening.life;
    world.check("a session that is set aside runs no code", opening.stale || !exits.isAside, opening.life.id);
    await misbehave(site, opening, "agent");
    if (world.fault("agent throws", 0.02)) throw new Injected("The agent threw.");
    const models = watchedModels(site, opening, someModels(run, opening));
    const tools = someTools(run, opening).map((tool) => watchedTool(site, opening, tool));
    opening.options = { ...run.settings, models, tools, model: MODELS[0] };
    const { outbox: _outbox, drive: _drive, ...options } = opening.options;
    return options;
  }

  async function onOpen(opening: Opening, harness: Opening["harness"]) {
    opening.harness = harness;
    addHandlers(opening.life.run, opening);
    for (const { at } of opening.life.disk.records.all("op.state").values()) world.count("recoveries", at);
    await misbehave(site, opening, "onOpen");
    if (world.fault("onOpen throws", 0.01)) throw new Injected("onOpen threw.");
  }

  return {
    clock: node.clock,
    concurrency: plan.concurrency,
    agent: (id) => inOpening(id, agent),
    onOpen: (harness, id) => inOpening(id, (opening) => onOpen(opening, harness)),
    onResult: plan.hasOnResult
      ? (result, id) => inOpening(id, (opening) => onResult(site, opening, result))
      : undefined,
    onWait: plan.hasOnWait
      ? (wait, id) => inOpening(id, (opening) => onWait(site, opening, wait))
      : undefined,
    onError: (error, id) => node.dead || hearError(site, node, error as Error, id),
  };
}

function hearError(site: Site, node: Node, error: Error, id: string | undefined) {
  const { world, deployment } = site;
  world.story?.tell(`onError of ${id}: ${error.name}`);
  world.count("reports", error.name);
  node.reported.add(error);
  if (NOTICES.test(error.name === "Error" ? error.message : error.name)) return;
  const isExplained =
    error.name === "MissingIdentities" || node.explains(error) || deployment.explains?.(error);
  world.check("onError hears only of real failures", isExplained, () => stackOf(error));
  if (id === undefined) return;
  const life = site.life(id);
  life.backsOffUntil = world.now + 1.25 * backoffMs(++life.failures);
}
