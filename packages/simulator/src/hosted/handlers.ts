// The handlers of a host's two outboxes. They are slow, throw, and die before and after their work.
import type { OperationResult, Question } from "@keelson/core";
import { Injected } from "../world/world.ts";
import { answerQuestion } from "./answers.ts";
import { actOn } from "./client.ts";
import { atWork, misbehave } from "./effects.ts";
import type { Opening } from "./node.ts";
import type { Site } from "./site.ts";

type Handler = "onResult" | "onWait";

/** After each failure in a row a host waits twice as long. Jitter adds up to a quarter. */
export const backoffMs = (failures: number) => Math.min(1000 * 2 ** (failures - 1), 300_000);

export function onResult(site: Site, opening: Opening, result: OperationResult) {
  return handle(site, opening, "onResult", opening.life.outboxes.offerResult(result, !opening.stale));
}

export function onWait(site: Site, opening: Opening, question: Question) {
  const { world } = site;
  const { node, life } = opening;
  const item = life.outboxes.offerQuestion(question, !opening.stale && !site.hasStalled);
  const answersItself = !world.calm && world.chance(0.2 * world.intensity("onWait answers"));
  const answer = () => answersItself && answerQuestion(actOn(site, node, life.id), question);
  return handle(site, opening, "onWait", item, answer);
}

async function handle(site: Site, opening: Opening, name: Handler, item: string, work?: () => unknown) {
  const { world } = site;
  const { node, life, effects, refusals } = opening;
  world.story?.tell(`${name} of ${life.id}: ${item}`);
  world.check("a handler is given one item at a time", ![...effects].some((one) => one.name === name), item);
  // Items that have been refused share their backoffs, so only the first to be refused has one of its own.
  const refusal = life.outboxes.refused.size === 1 && life.outboxes.refused.has(item) && refusals.get(name);
  if (refusal)
    world.check("what is refused backs off", world.now >= refusal.at + backoffMs(refusal.count), item);

  await atWork(site, opening, { name }, async () => {
    await misbehave(site, opening, name);
    if (world.fault("crash in a handler", 0.03)) await opening.crash();
    if (world.fault("handler throws", 0.15)) throw refuse(site, opening, name, item);
    await work?.();
  });
  if (node.dead) return;
  world.count("hosting", `${name} returns`);
  life.outboxes.heard.add(item);
  if (world.fault("crash after a handler", 0.03)) await opening.crash();
}

function refuse({ world }: Site, opening: Opening, name: Handler, item: string) {
  const { node, life, refusals } = opening;
  const error = new Injected("The handler threw.");
  life.outboxes.refused.add(item);
  refusals.set(name, { count: (refusals.get(name)?.count ?? 0) + 1, at: world.now });
  const mayGoUnheard = opening.closed || opening.isCutOff || node.stopping;
  const checkHeard = () =>
    world.check("onError hears of a handler that throws", mayGoUnheard || node.reported.has(error), item);
  world.after(0, checkHeard, node);
  return error;
}
