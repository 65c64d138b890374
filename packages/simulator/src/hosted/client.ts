// How the application calls its host, and which refusals it has to accept.
import type { OperationResult } from "@keelson/core";
import type { Host } from "@keelson/host";
import type { Context } from "@keelson/session";
import type { Success } from "../world/process.ts";
import { never, stackOf } from "../world/world.ts";
import type { Life, Pending } from "./life.ts";
import type { Node } from "./node.ts";
import type { Site } from "./site.ts";

export type Act = ReturnType<typeof actOn>;

/** What an action on one session, through one process, is given. */
export function actOn(site: Site, node: Node, id: string) {
  const { world, plan } = site;
  const life = site.life(id);
  const { records } = life.disk;
  const lane = world.pick(plan.lanes) ?? "main";
  return { site, world, node, life, lane, records, head: records.all("lane").get(lane) };
}

/** The name of an error, or a pattern for its name and message, which may hold only for some sessions. */
export type Refusal = string | RegExp | { readonly text: RegExp; when(life: Life): boolean };

function matches(error: Error, refusal: Refusal, life: Life): boolean {
  if (typeof refusal === "string") return error.name === refusal;
  if (refusal instanceof RegExp) return refusal.test(`${error.name}: ${error.message}`);
  return refusal.when(life) && matches(error, refusal.text, life);
}

export interface Call<Given> extends Pick<Pending, "note"> {
  readonly label: string;
  readonly makes?: boolean;
  readonly deletes?: boolean;
  /** The refusals that this call can give for what it finds in its session. */
  readonly refusals?: readonly Refusal[];
  /** Whether its reply should have come by now. By default it should. */
  isDue?(): boolean;
  make(host: Host, context: Context): Promise<Given>;
  /** Hears of a success, unless a delete has left it unclear which session it was. */
  heard?(value: Success<Given>): unknown;
}

/** Makes a call, and checks that it is refused or fails only for a cause. */
export function call<Given>(
  { site, world, node, life, head }: Act,
  { label, make, heard, ...how }: Call<Given>,
) {
  // A handler may still be running as its process dies. Nobody would ever take its call off the list.
  if (node.dead) return never();
  const pending: Pending = { node, makes: how.makes === true, isPrompt: !how.isDue, note: how.note };
  const before = {
    state: life.state,
    deletes: life.deletesAsked - life.deletes.size,
    hasLane: head !== undefined,
    ...asideOf(life),
  };
  const mayBeGone = () => life.state !== "stored" || life.deletesAsked > before.deletes;
  const hasCause = (error: Error): boolean | undefined =>
    ({
      SessionNotFound: mayBeGone() || (before.state === "unmade" && !how.makes),
      SessionInUse: site.deployment.size > 1,
      SessionSetAside: before.isAside || life.exits.timesAside > before.timesAside || life.state === "erased",
      Closed: node.stopping || node.diskBroke,
      LaneNotFound: !before.hasLane || mayBeGone(),
    })[error.name];
  const checkCause = (error: Error, isReply = false) => {
    const holds = node.dead || site.deployment.explains?.(error) || hasCause(error);
    // What else is thrown is judged by the process that made the call.
    const isExpected = holds ?? (!isReply || how.refusals?.some((refusal) => matches(error, refusal, life)));
    world.check("a call is refused only for a cause", isExpected, () => `${label}: ${stackOf(error)}`);
    return holds;
  };

  const overtaken = how.deletes ? [...life.pending].filter((earlier) => earlier.node === node) : [];
  how.note?.(life);
  if (how.note && !site.deployment.ordersDelete) life.notes.add(how.note);
  life.pending.add(pending);
  if (how.deletes) {
    life.deletesAsked++;
    life.deletes.add(pending);
  }
  const what = `${life.id}.${label} on ${node.name}`;
  const debt = { what: `${what} (${world.serial()})`, dueAt: 0 };
  const attempt = async (context: Context) => {
    try {
      const given = await node.owing(
        () => (how.isDue?.() === false ? undefined : debt),
        make(node.host as Host, context),
      );
      const { ok, error } = (given ?? {}) as { ok?: boolean; error: Error };
      if (ok === false) checkCause(error, true);
      // A host that is closing has not taken the delete at all.
      if (error?.name !== "Closed") for (const earlier of overtaken) earlier.makes = false;
      return given;
    } catch (error) {
      if (checkCause(error as Error)) return { ok: false, error } as Given;
      throw error;
    } finally {
      for (const each of [life, site.life(life.id)]) forget(each, pending);
    }
  };
  return node.call(what, attempt, (value) => {
    if (life.state === "stored" || how.deletes) heard?.(value);
  });
}

export function forget(life: Life, pending: Pending) {
  life.pending.delete(pending);
  life.deletes.delete(pending);
}

const asideOf = ({ exits: { isAside, timesAside } }: Life) => ({ isAside, timesAside });

/**
 * Waits for an `answer()` or a `result()`, which is owed once the store has it.
 * @param runIdOf The run whose result it must be, as the store has it now. Null if none will come.
 */
export function awaitEnd(
  act: Act,
  label: string,
  wait: (context: Context) => Promise<OperationResult>,
  runIdOf: () => string | null | undefined,
) {
  const { world, life } = act;
  const isOver = (runId = runIdOf()) => runId === null || life.disk.records.all("result").has(runId ?? "");
  return call(act, {
    label,
    isDue: () => life.state === "erased" || life.exits.isAside || isOver(),
    make: (_, context) =>
      wait(context).catch((error: Error) => {
        if (error.name === "SendCancelled" && life.state === "stored")
          world.check(
            "an answer is that of the message's run",
            runIdOf() === null,
            `${label} is not cancelled`,
          );
        throw error;
      }),
    heard(result) {
      world.check(
        "an answer is that of the message's run",
        result.runId === runIdOf(),
        `${label}: ${result.runId}`,
      );
      life.run.promises.outcome(result);
    },
  });
}
