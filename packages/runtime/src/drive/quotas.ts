// Takes each request to the counters of its quotas, which are among the store's shared values. `core/src/quotas/` decides.
//
// A grant is stored before the request's intent, and what the request came to before its outcome. So no crash can leave
// a request that the provider has seen, or a response that the session holds, out of the counters.
import {
  type Amount,
  ARRIVAL_MS,
  admit,
  type Counter,
  type Counters,
  counterKey,
  type Draft,
  estimateOf,
  failure,
  HAD_TURN,
  leaveLines,
  type ModelResponse,
  type NextCounters,
  NOTHING,
  type OperationError,
  PERIOD_MS,
  type Place,
  type Quota,
  type QuotaAnswer,
  recount,
  reportedBy,
  type Sized,
  spentBy,
  stopOperation,
  type Timed,
  unenforceableQuota,
  waitForQuota,
} from "@keelson/core/internal";
import type { DeferredHandle, SharedChange } from "@keelson/session";
import { fingerprint } from "../input/fingerprint.ts";
import type { Drive, RequestGrant } from "./drive.ts";
import { effect, type Preparation, type Step } from "./step.ts";

/** A request is sent within this time of its grant, which leaves it the rest to arrive in. */
const SEND_WITHIN_MS = ARRIVAL_MS / 3;

/** What has been counted of a deferred response: the estimate of its request, or all up to this poll. */
interface DeferredCount {
  readonly estimate?: Timed;
  readonly poll?: number;
}

/** From a `ready` state: leaves the request's grant with the drive, or else gives the step that stands in for it. */
export function* askQuotas(drive: Drive, draft: Draft, request: Sized): Preparation<Step | undefined> {
  const { quotas } = drive.shared.config;
  // The options were checked, but a lane may have pinned this model before a deploy brought the quota.
  const problem = unenforceableQuota(quotas, request.model);
  if (problem) return failing("configuration_error", problem);
  const grant = new Grant(drive, quotas, request);
  const answer = yield* effect(() => grant.ask(draft.operation.state.turn.places));
  if (answer.kind === "held") return { name: "wait", plan: (tx) => waitForQuota(tx, answer) };
  if (answer.kind === "refused") {
    const { key, limit, until } = answer;
    const next =
      until === undefined ? "Raise it" : `Raise it, or go on after ${new Date(until).toISOString()}`;
    return failing(
      "quota_reached",
      `The quota ${JSON.stringify(key)} has reached its limit of ${limit}. ${next}.`,
    );
  }
  drive.grant = grant;
  return undefined;
}

function failing(code: OperationError["code"], message: string): Step {
  return { name: "fail", plan: (tx) => stopOperation(tx, failure(code, message)) };
}

/** Lets those behind a run that is stopped move up. */
export async function leaveQuotaLines(drive: Drive, places: readonly Place[]): Promise<void> {
  // The session may have been imported from another store.
  if (drive.shared.session.hasSharedValues)
    await update(drive, places, (counters, now) => leaveLines(places, counters, now));
}

/** Counts what a poll reports. A poll is made again after a crash, so the same change notes that it was counted. */
export async function countPoll(drive: Drive, response: ModelResponse): Promise<void> {
  const { quotas } = drive.shared.config;
  const { state } = drive.operation;
  const spent = reportedBy(response);
  if (!spent || quotas.length === 0 || !("handle" in state)) return;
  const { handle, poll } = state;
  await updateDeferred(drive, quotas, handle, (counters, now, count) =>
    count?.poll === poll
      ? undefined
      : { next: recount(quotas, counters, now, count?.estimate, [{ ...spent, at: now }]), count: { poll } },
  );
}

class Grant implements RequestGrant {
  readonly #drive: Drive;
  readonly #quotas: readonly Quota[];
  readonly #request: Sized;
  /** What the counters hold for it. */
  #estimate: Timed | undefined;
  /** By this process's clock, so only the time since then means anything to the store. */
  #askedAt = 0;
  #answeredAt: number | undefined;

  constructor(drive: Drive, quotas: readonly Quota[], request: Sized) {
    this.#drive = drive;
    this.#quotas = quotas;
    this.#request = request;
  }

  async ask(places: readonly Place[] | undefined): Promise<QuotaAnswer> {
    const amount = estimateOf(this.#request);
    this.#askedAt = this.#now;
    const answer = await updateShared<Counter, QuotaAnswer>(
      this.#drive,
      this.#quotas.map(counterKey),
      (counters, now) => admit(this.#quotas, counters, now, amount, places),
    );
    if (answer.kind === "granted") this.#estimate = answer.estimate;
    return answer;
  }

  get isFresh(): boolean {
    return Math.abs(this.#now - this.#askedAt) <= SEND_WITHIN_MS;
  }

  async renew(): Promise<boolean> {
    await this.giveBack();
    const answer = await this.ask(this.#quotas.map(({ key, per }) => ({ key, per, ...HAD_TURN })));
    if (answer.kind === "held") await leaveQuotaLines(this.#drive, answer.places);
    return answer.kind === "granted";
  }

  async giveBack(): Promise<void> {
    const estimate = this.#estimate;
    this.#estimate = undefined;
    if (estimate) await this.#update((counters, now) => recount(this.#quotas, counters, now, estimate, []));
  }

  answered(): void {
    this.#answeredAt ??= this.#now;
  }

  async settle(response: ModelResponse): Promise<void> {
    const estimate = this.#estimate as Timed;
    const sinceAnswerMs = Math.max(this.#now - (this.#answeredAt ?? this.#now), 0);
    const replace = (counters: Counters, now: number, part: Timed, spent: Amount) =>
      recount(this.#quotas, counters, now, part, [
        { ...NOTHING, requests: 1, at: Math.max(now - sinceAnswerMs, estimate.at) },
        { ...spent, at: now },
      ]);
    const { deferred, stopReason } = response.message;
    if (deferred && stopReason === "deferred") {
      // Its tokens and cost stay an estimate until a poll brings the answer.
      return updateDeferred(this.#drive, this.#quotas, deferred, (counters, now) => ({
        next: replace(
          counters,
          now,
          { ...NOTHING, requests: 1, at: estimate.at },
          reportedBy(response) ?? NOTHING,
        ),
        count: { estimate: { ...estimate, requests: 0 } },
      }));
    }
    const spent = spentBy(this.#request, response, this.#drive.gateClosed);
    if (spent) await this.#update((counters, now) => replace(counters, now, estimate, spent));
  }

  get #now(): number {
    return this.#drive.shared.clock.now();
  }

  #update(change: (counters: Counters, now: number) => NextCounters): Promise<void> {
    return update(this.#drive, this.#quotas, change);
  }
}

function update(
  drive: Drive,
  quotas: readonly Pick<Quota, "key" | "per">[],
  change: (counters: Counters, now: number) => NextCounters,
): Promise<void> {
  return updateShared<Counter, void>(drive, quotas.map(counterKey), (counters, now) => ({
    result: undefined,
    set: change(counters, now),
  }));
}

/** As `update`, together with the note of what a deferred response has been counted as. */
function updateDeferred(
  drive: Drive,
  quotas: readonly Quota[],
  { id }: DeferredHandle,
  change: (
    counters: Counters,
    now: number,
    count: DeferredCount | undefined,
  ) => { next: NextCounters; count: DeferredCount } | undefined,
): Promise<void> {
  const note = `keelson.quota/deferred/${fingerprint([drive.shared.session.id, drive.operationId, id])}`;
  const keys = [note, ...quotas.map(counterKey)];
  return updateShared<Counter | DeferredCount, void>(drive, keys, ([count, ...counters], now) => {
    const changed = change(counters as Counters, now, count as DeferredCount | undefined);
    const set = changed && [{ value: changed.count, expiresAt: now + 2 * PERIOD_MS.month }, ...changed.next];
    return { result: undefined, set };
  });
}

function updateShared<T, Result>(
  { shared, span }: Drive,
  keys: readonly string[],
  change: SharedChange<T, Result>,
): Promise<Result> {
  return shared.session.updateShared(keys, change, { now: () => shared.clock.now() }, span.context);
}
