// Once faults have stopped, whatever is owed has to come within `PROMPT_MS` of when it fell due. What is owed is worked
// out from the stored state and from what the handlers and callers have heard, and never from the index. It is named by
// what a user would see, so a commit that changes none of that pays nothing.
//
// The time does not count in which the manual lets work lie: a backoff that `onError` was told of, a wait for a place in
// `concurrency`, the first seconds of a process, and the time until the next scan if another process or a failure hid it.
import { deliversAt, movesBy, waitsOf } from "../checks/index-rows.ts";
import type { Life } from "./life.ts";
import type { Debt, Node } from "./node.ts";
import type { Site } from "./site.ts";
import { debtTo } from "./watchers.ts";

/** Less than most runs' `scanMs`, so that a scan does not make up for a wake that was lost. */
const PROMPT_MS = 3000;
/** How often a host polls a deferred response. */
const POLL_DEFERRED_MS = 30_000;
/** What is due later than this, as next year's slot is, is no part of the run. */
const HORIZON_MS = 86_400_000;

/** Follows what is owed through the calm. */
export class Liveness {
  readonly #site: Site;
  #firstSeenAt = new Map<string, number>();

  constructor(site: Site) {
    this.#site = site;
  }

  /** Checks that nothing is late. Gives all that is owed, each with the time at which it falls due. */
  review(): Debt[] {
    const site = this.#site;
    const { world, deployment } = site;
    const seen = this.#firstSeenAt;
    const ofSessions = site.stored.flatMap((life) => debtsOf(site, life).map((debt) => ({ ...debt, life })));
    const debts = [
      ...ofSessions,
      ...[...site.nodes].flatMap((node) => crowding(site, node, ofSessions)),
      ...[...site.nodes].flatMap(({ awaited }) => [...awaited].flatMap((debt) => debt() ?? [])),
      ...[...site.watchers].flatMap((watcher) => debtTo(site, watcher) ?? []),
      ...(deployment.debts?.() ?? []),
    ].filter(({ dueAt }) => dueAt < world.now + HORIZON_MS);
    this.#firstSeenAt = new Map(debts.map(({ what }) => [what, seen.get(what) ?? world.now]));
    const pausedUntil = Math.max(0, ...[...site.nodes].map((node) => node.pausedUntil));

    return debts.map((debt: Debt) => {
      const { what, life, slackMs = 0, afterMs = 0 } = debt;
      const dueAt = Math.max(debt.dueAt, (seen.get(what) ?? world.now) + afterMs);
      const from = Math.max(dueAt, site.excusedUntil, pausedUntil, life?.backsOffUntil ?? 0);
      const isLate = world.now > from + PROMPT_MS + deployment.lateMs + slackMs;
      world.check("due work is done in time", !isLate, `${what} has been due for ${world.now - dueAt} ms`);
      return { ...debt, dueAt };
    });
  }
}

function debtsOf({ plan, deployment, world, holders }: Site, life: Life): Debt[] {
  const { id, disk, outboxes, exits } = life;
  const { records } = disk;
  const debts: Debt[] = [];
  const owe = (what: string, dueAt = 0, afterMs = 0) =>
    debts.push({ what: `${what} of ${id}`, dueAt, afterMs });
  let isWaiting = exits.isAside;

  for (const [lane, { operationId, tipId }] of exits.isAside ? [] : records.all("lane")) {
    owe(`a timer on ${lane} (${records.messages.size})`, deliversAt(records, lane));
    if (records.all("pending").has(`sent/${lane}`)) owe(`the run for what was sent to ${lane}`);
    if (!operationId) continue;
    const state = records.get("op.state", operationId);
    const at = movesBy(records, operationId);
    const step = `the next step after ${tipId} in ${operationId}`;
    if (at === "some time") owe(`${step}, poll ${"poll" in state && state.poll},`, 0, POLL_DEFERRED_MS);
    else owe(at > 0 ? `${step}, at ${at},` : step, at);
    const waits = records.callsOf(operationId).flatMap(waitsOf);
    isWaiting ||=
      state.control.status === "running" && (waits.length > 0 || ("quota" in state && !!state.quota));
  }
  for (const { runId } of plan.hasOnResult && !exits.isAside ? outboxes.results : [])
    if (!outboxes.heard.has(runId) || records.all("pending").has(`result/${runId}`))
      owe(`the result of ${runId}`);
  for (const question of plan.hasOnWait && !exits.isAside ? outboxes.questions : [])
    if (!outboxes.heard.has(question.id)) owe(`the question ${question.id}`);

  // A waiting run holds nothing, and an unused session is closed in the end.
  const isUnused = holders.has(life) && debts.every(({ dueAt }) => dueAt > world.now);
  if (isUnused) owe(`the close, after ${disk.log.length} commits,`, 0, isWaiting ? 0 : deployment.idleMs);
  return debts;
}

/** No more than `concurrency` unused sessions stay open. */
function crowding({ plan, world }: Site, { name, openings }: Node, debts: readonly Debt[]): Debt[] {
  const isUnused = (life: Life) =>
    !debts.some((debt) => debt.life === life && debt.dueAt <= world.now && !debt.afterMs);
  const unused = [...openings].filter(({ life }) => isUnused(life)).length;
  return unused > plan.concurrency
    ? [{ what: `the close of one of ${unused} sessions on ${name}`, dueAt: 0 }]
    : [];
}
