// What the outside world does to runs that wait, and to timers.
import { AgentHarness, deliverDue } from "@keelson/runtime";
import { scriptedModels } from "@keelson/runtime/testing";
import { memoryRepo } from "@keelson/session";
import { newMark } from "../application/marks.ts";
import { type Act, repeatable, someSender } from "./act.ts";

export const SIGNALS = ["paid", "shipped"] as const;
export const SCHEDULES = ["daily", "weekly"] as const;
/** A run lasts a few seconds, so its schedules count in those. Each slot starts a second. */
const CRONS = ["* * * * * *", "*/2 * * * * *"] as const;

/** A signal's value is its id, by which it is followed. Some do not fit the schema of some waits. */
export function signal(act: Act, name: string = act.world.pick(SIGNALS)) {
  const { world, promises } = act;
  const id = `${world.chance(0.2) ? "bad" : "good"}${world.serial()}`;
  repeatable(
    act,
    `signal(${name}, ${id})`,
    (lane, context) => lane.signal(name, id, { id }, context),
    () => promises.signal(id),
  );
}

export function resolve(act: Act, invocationId: string | undefined) {
  if (!invocationId) return;
  const result = newMark(act.world, "answer");
  repeatable(
    act,
    `resolve(${invocationId}, ${result})`,
    (lane, context) => lane.resolve(invocationId, result, {}, context),
    () => act.promises.resolution(invocationId, result),
  );
}

/** A repeat of it is what each start of a process would do. */
export function schedule(act: Act) {
  const name = act.world.pick(SCHEDULES);
  const options = { cron: act.world.pick(CRONS), message: `slot ${name}`, ...someSender(act.world) };
  const { schedulers } = act.promises;
  schedulers.set(options.message, [...(schedulers.get(options.message) ?? []), options]);
  repeatable(
    act,
    `schedule(${name}, ${options.cron})`,
    (lane, context) => lane.schedule(name, options, context),
    () => {},
  );
}

export function unschedule({ call }: Act, name: string) {
  call(`unschedule(${name})`, (lane, context) => lane.unschedule(name, context));
}

export function deliver({ owner }: Act) {
  owner.call("deliverDue", (context) => deliverDue(owner.harness, context));
}

let loaded: Promise<void> | undefined;

/** The first schedule of a process loads a library from the real disk, which would take a time that no seed fixes. */
export function loadSchedules() {
  loaded ??= (async () => {
    const session = await memoryRepo().create();
    const { harness } = await AgentHarness.create({ session, models: scriptedModels([]) });
    await harness.schedule("first", { cron: CRONS[0], message: "Load" });
    await harness.close();
  })();
  return loaded;
}
