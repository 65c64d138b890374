// The application of the other kinds, as a host asks for it, with the handlers that only a host has.
import type { Models, Question } from "@keelson/core";
import type { Tool } from "@keelson/runtime";
import { addHandlers } from "../application/hooks.ts";
import { MODELS } from "../application/provider.ts";
import { someModels, someTools } from "../harness/attach.ts";
import { Injected, never, stackOf } from "../world/world.ts";
import { actOn } from "./client.ts";
import { answerQuestion } from "./commands.ts";
import type { Application } from "./deployment.ts";
import type { Exits } from "./exits.ts";
import type { Node, Opening } from "./node.ts";
import { countRequest } from "./quotas.ts";
import type { Site } from "./site.ts";

/** After each failure in a row a host waits twice as long, and up to a quarter more. */
const backoffMs = (failures: number) => 1.25 * Math.min(1000 * 2 ** (failures - 1), 300_000);

/** What `onError` may hear of without anything being tried again. */
const NOTICES =
  /^(HookFailed|ProviderUnavailable|SessionSetAside)$|cannot use its fallback|does not fit the schema|beside/;

/** What one process gives its host. */
export function applicationOf(site: Site, node: Node): Application {
  const { world, plan } = site;
  const inOpening =
    <Args extends unknown[], Value>(id: string, work: (opening: Opening, ...args: Args) => Promise<Value>) =>
    (...args: Args) => {
      if (node.dead) return never();
      const opening = [...node.openings].findLast(({ life }) => life.id === id);
      world.check("a session's code runs only while it is open", opening, id);
      return opening ? work(opening, ...args) : never();
    };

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

  /** @param offer Checks the call, and names its item. */
  async function handle(
    opening: Opening,
    name: "onResult" | "onWait",
    offer: () => string,
    more?: () => unknown,
  ) {
    const item = offer();
    world.story?.tell(`${name} of ${opening.life.id}: ${item}`);
    const isBusy = [...opening.effects].some((effect) => "name" in effect && effect.name === name);
    world.check("a handler is given one item at a time", !isBusy, item);
    await atWork(site, opening, { name }, async () => {
      await misbehave(site, opening, name);
      if (world.fault("crash in a handler", 0.03)) await opening.crash();
      if (world.fault("handler throws", 0.15)) throw new Injected("The handler threw.");
      await more?.();
    });
    if (node.dead) return;
    world.count("hosting", `${name} returns`);
    opening.life.outboxes.heard.add(item);
    if (world.fault("crash after a handler", 0.03)) await opening.crash();
  }

  const onResult: Application["onResult"] = (result, id) =>
    inOpening(id, (opening) =>
      handle(opening, "onResult", () => opening.life.outboxes.offerResult(result, !opening.stale)),
    )();

  const onWait = (question: Question, id: string) =>
    inOpening(id, (opening) => {
      const isPrompt = !opening.stale && !site.hasStalled;
      const answersItself = !world.calm && world.chance(0.2 * world.intensity("onWait answers"));
      return handle(
        opening,
        "onWait",
        () => opening.life.outboxes.offerQuestion(question, isPrompt),
        () => answersItself && answerQuestion(actOn(site, node, id), question),
      );
    })();

  return {
    clock: node.clock,
    concurrency: plan.concurrency,
    agent: (id) => inOpening(id, agent)(),
    onOpen: (harness, id) => inOpening(id, onOpen)(harness),
    ...(plan.hasOnResult && { onResult }),
    ...(plan.hasOnWait && { onWait }),
    onError: (error, id) => node.dead || hearError(site, node, error as Error, id),
  };
}

/** What any of the application's callbacks may do first: kill its process, or take its time. */
async function misbehave({ world }: Site, opening: Opening, place: Exits["poison"]) {
  if (opening.life.exits.poison === place) await opening.crash();
  if (world.fault("callback hangs", 0.03)) await opening.sleep(3000);
  else if (world.intensity("slow callbacks") > 0) await opening.sleep(world.pick([0, 0, 3, 40]));
}

function hearError(site: Site, node: Node, error: Error, id: string | undefined) {
  const { world, deployment } = site;
  world.story?.tell(`onError of ${id}: ${error.name}`);
  world.count("reports", error.name);
  if (NOTICES.test(error.name === "Error" ? error.message : error.name)) return;
  const isExplained =
    error.name === "MissingIdentities" || node.explains(error) || deployment.explains?.(error);
  world.check("onError hears only of real failures", isExplained, () => stackOf(error));
  if (id === undefined) return;
  const life = site.life(id);
  life.backsOffUntil = world.now + backoffMs(++life.failures);
}

/** Runs something of a session's that takes a place in `concurrency`. */
export async function atWork<T>(
  site: Site,
  opening: Opening,
  effect: { readonly name: string; readonly signal?: AbortSignal },
  work: () => Promise<T> | T,
): Promise<T> {
  const { world, plan } = site;
  const { node, life } = opening;
  if (node.dead) return never();
  site.tellOf(life.id);
  const what = `${effect.name} of ${life.id}`;
  world.check("a deleted session stays gone", life.state === "stored" || opening.stale, what);
  world.check("a session's code runs only while it is open", !opening.closed || opening.stale, what);
  opening.effects.add(effect);
  const working = [...node.openings].filter(({ isAtWork }) => isAtWork).length;
  world.check("concurrency is kept", working <= plan.concurrency, `${working} sessions, with ${what}`);
  try {
    return await work();
  } finally {
    opening.effects.delete(effect);
    // What is due may have had no place until now.
    if (working >= plan.concurrency) site.excuse(0);
  }
}

function watchedModels(site: Site, opening: Opening, models: Models): Models {
  const { plan } = site;
  return {
    ...models,
    ...(plan.sharesCredential && { credential: () => "shared" }),
    stream(request, onFrame, context) {
      countRequest(opening.life.run);
      const effect = { name: "a request", signal: request.signal };
      return atWork(site, opening, effect, () => models.stream(request, onFrame, context));
    },
  };
}

/** A tool that waits never returns from that entry, and a subagent's work shows in its own requests. */
function watchedTool(site: Site, opening: Opening, tool: Tool): Tool {
  if (tool.external || /waiter|child$/.test(tool.name)) return tool;
  return {
    ...tool,
    execute: (args, call) =>
      atWork(site, opening, { name: "a tool", signal: call.signal }, () => tool.execute(args, call)),
  };
}
