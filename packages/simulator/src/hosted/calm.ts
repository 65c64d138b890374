// The calm. Nothing is restarted, resumed or nudged: the simulator only plays the people and systems that runs wait for.
// Their commands open a session too, so they wait until it is owed nothing, and can make up for no wake that was lost.
import { elapse } from "../world/elapse.ts";
import { perform } from "./actions.ts";
import { answerQuestion, signal } from "./answers.ts";
import { type Act, actOn } from "./client.ts";
import { operation } from "./commands.ts";
import type { Life } from "./life.ts";
import { Liveness } from "./liveness.ts";
import { give } from "./order.ts";
import type { Site } from "./site.ts";

const LOOK_EVERY_MS = 250;
/** Longer than the longest backoff, and than a run sleeps before it asks its quota again. */
const LONGEST_SILENCE_MS = 600_000;
const LONGEST_CALM_MS = 3_600_000;

/** Lets time pass until nothing is owed and no run is open. */
export async function settle(site: Site) {
  const { world } = site;
  const liveness = new Liveness(site);
  const calmAt = world.now;
  let last = { progress: -1, at: calmAt };
  while (!world.violation) {
    const debts = liveness.review();
    const resting = site.stored.filter((life) => !debts.some((debt) => debt.life === life));
    const waiting = resting.filter(
      ({ disk, exits }) => exits.isAside || disk.records.all("op.state").size > 0,
    );
    if (debts.length + waiting.length === 0 && site.nodes.size === site.deployment.size) return;
    for (const life of waiting) {
      const node = site.someNode();
      if (node && ![...life.pending].some(({ isPrompt }) => isPrompt))
        playOutside(actOn(site, node, life.id));
    }

    // A run that waits again and again is never late, and gets nowhere.
    const progress = site.stored.reduce((sum, life) => sum + progressOf(life), 0);
    if (progress !== last.progress) last = { progress, at: world.now };
    const goesOn = world.now < last.at + LONGEST_SILENCE_MS && world.now < calmAt + LONGEST_CALM_MS;
    world.check("everything settles", goesOn, () => debts[0]?.what ?? `${waiting[0]?.id} waits`);
    const nextAt = waiting.length > 0 ? 0 : Math.min(world.now + 60_000, ...debts.map(({ dueAt }) => dueAt));
    const { writes } = site;
    await elapse(world, LOOK_EVERY_MS);
    if (nextAt > world.now && debts.length > 0)
      await elapse(world, nextAt - world.now, () => site.writes > writes);
  }
}

/** A search for what was refused stores no entry, and a quota can hold it to one probe a minute. */
const progressOf = ({ disk, outboxes, run }: Life) =>
  disk.records.entries.size + outboxes.heard.size + run.witness.probes.size;

/** Answers the questions that it was told of, and sends each signal that never times out. */
function playOutside(act: Act) {
  const { site, life, records } = act;
  if (life.exits.isAside) return release(act);
  for (const question of life.outboxes.questions)
    if (!site.plan.hasOnWait || life.outboxes.heard.has(question.id)) answerQuestion(act, question);
  for (const call of records.all("op.call").values()) {
    for (const { name, until, offer } of ("waits" in call && call.waits) || [])
      if (until === undefined && !offer) give(act, signal(act, name));
  }
}

/** The users of a session that is set aside go on writing to it, until an operator comes. */
function release(act: Act) {
  const { world, life } = act;
  if (world.chance(0.5)) {
    perform(
      world.pick(["send", "send", "signal", "schedule", "cancelQueued", "approve", "watch", "compact"]),
      act,
    );
    return;
  }
  const aborts = world.chance(0.5);
  // An abort must be the end of a tool that kills.
  if (!aborts || life.exits.poison) life.exits.mend();
  if (aborts) give(act, { command: { kind: "abort" }, note: ({ run }) => run.promises.aborting.add("main") });
  else give(act, operation(act, { kind: "continue" }));
}
