// Takes each request to the counters of its quotas.
//
// A grant is stored before the request's intent, and what the request came to before its outcome. So no crash can leave
// a request that the provider has seen, or a response that the session holds, out of the counters. In between, the
// stored estimate is kept ahead of the output, so a crash loses none of that either.
import {
  type Amount,
  ARRIVAL_MS,
  admit,
  type Counter,
  type Counters,
  counterKey,
  type Draft,
  estimateOf,
  type Frame,
  failure,
  HAD_TURN,
  labelled,
  leaveLines,
  type ModelResponse,
  type NextCounters,
  NOTHING,
  type OperationError,
  PERIOD_MS,
  type Place,
  plus,
  type Quota,
  type QuotaAnswer,
  quotasFor,
  raise,
  recount,
  reportedBy,
  type Sized,
  spentBy,
  stopOperation,
  THINKING_TOKENS_PER_MS,
  type Timed,
  textTokens,
  unenforceableQuota,
  waitForQuota,
  writtenBy,
} from "@keelson/core/internal";
import type { DeferredHandle } from "@keelson/session";
import { updateCounters, updateShared } from "../commit/quota-counters.ts";
import { fingerprint } from "../input/fingerprint.ts";
import type { Drive, RequestGrant } from "./drive.ts";
import { Interrupted } from "./effects.ts";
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
  const quotas = quotasFor(drive.shared.config.quotas, request.model.provider);
  if (quotas.length === 0) return undefined;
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
export async function leaveQuotaLines(drive: Drive, places: readonly Place[] | undefined): Promise<void> {
  // The session may have been imported from another store.
  if (!places || !drive.shared.session.hasSharedValues) return;
  await updateShared<Counter, void>(drive, places.map(counterKey), (counters, now) => ({
    result: undefined,
    set: leaveLines(places, counters, now),
  }));
}

/** Counts what a poll reports. A poll is made again after a crash, so the same change notes that it was counted. */
export async function countPoll(drive: Drive, response: ModelResponse): Promise<void> {
  const quotas = quotasFor(drive.shared.config.quotas, response.message.provider);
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
  #sentAt = 0;
  #answeredAt: number | undefined;
  #seenTokens = 0;
  /** The output at which the estimate is next raised. */
  #goodUntil = 0;
  #stopTimer = () => {};
  /** Each change starts from the estimate that the last one left, so they go one at a time. */
  #lastChange: Promise<unknown> = Promise.resolve();

  constructor(drive: Drive, quotas: readonly Quota[], request: Sized) {
    this.#drive = drive;
    this.#quotas = quotas;
    this.#request = request;
  }

  async ask(places: readonly Place[] | undefined): Promise<QuotaAnswer> {
    const { amount, goodUntil } = estimateOf(this.#request);
    this.#goodUntil = goodUntil;
    this.#askedAt = this.#now;
    const answer = await updateShared<Counter, QuotaAnswer>(
      this.#drive,
      this.#quotas.map(counterKey),
      (counters, now) => {
        const { result, set } = admit(this.#quotas, counters, now, amount, places);
        return { result, set: labelled(this.#quotas, this.#drive.shared.session.id, counters, now, set) };
      },
    );
    if (answer.kind === "granted") this.#estimate = answer.estimate;
    return answer;
  }

  async keepFresh(): Promise<void> {
    if (Math.abs(this.#now - this.#askedAt) <= SEND_WITHIN_MS) return;
    this.#stopTimer();
    await this.#inTurn(async () => {
      await this.#withdraw();
      const answer = await this.ask(this.#quotas.map(({ key, per }) => ({ key, per, ...HAD_TURN })));
      if (answer.kind === "held") await leaveQuotaLines(this.#drive, answer.places);
      if (answer.kind !== "granted") throw new Interrupted();
    });
    this.sent();
  }

  giveBack(): Promise<void> {
    this.#stopTimer();
    return this.#inTurn(() => this.#withdraw());
  }

  sent(): void {
    this.#sentAt = this.#now;
    this.#watchThinking();
  }

  heard(frame: Frame): void {
    this.#answeredAt ??= this.#now;
    if ("delta" in frame) this.#seenTokens += textTokens(frame.delta);
    if (this.#seenTokens >= this.#goodUntil) this.#keepAhead();
  }

  async settle(response: ModelResponse): Promise<void> {
    this.#stopTimer();
    // If this fails the estimate stands, which is no reason to lose an answer that has been paid for.
    await this.#inTurn(() => this.#count(response)).catch(() => {});
  }

  #takeEstimate(): Timed | undefined {
    const estimate = this.#estimate;
    this.#estimate = undefined;
    return estimate;
  }

  async #withdraw(): Promise<void> {
    const estimate = this.#takeEstimate();
    if (estimate) await this.#update((counters, now) => recount(this.#quotas, counters, now, estimate, []));
  }

  /** Thinking may bring no frames. */
  #watchThinking(): void {
    this.#stopTimer();
    if (!this.#request.thinks || !Number.isFinite(this.#goodUntil)) return;
    const delayMs = this.#sentAt + this.#goodUntil / THINKING_TOKENS_PER_MS - this.#now;
    this.#stopTimer = this.#drive.effects.setTimer(() => this.#keepAhead(), delayMs);
  }

  #keepAhead(): void {
    const written = writtenBy(this.#request, this.#seenTokens, this.#now - this.#sentAt);
    const { amount, goodUntil } = estimateOf(this.#request, written);
    this.#goodUntil = goodUntil;
    this.#watchThinking();
    // Nothing waits for it, and the next one makes up for one that fails.
    void this.#inTurn(async () => {
      const estimate = this.#estimate;
      if (!estimate) return;
      const extra = { ...plus(amount, estimate, -1), at: estimate.at };
      await this.#update((counters, now) => raise(this.#quotas, counters, now, extra));
      this.#estimate = { ...plus(estimate, extra), at: estimate.at };
    });
  }

  #inTurn<T>(change: () => Promise<T>): Promise<T> {
    const done = this.#lastChange.then(change);
    this.#lastChange = done.catch(() => {});
    return done;
  }

  async #count(response: ModelResponse): Promise<void> {
    const estimate = this.#takeEstimate();
    if (!estimate) return;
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
    const spent = spentBy(this.#request, response, {
      elapsedMs: this.#now - this.#sentAt,
      wasAborted: this.#drive.gateClosed,
    });
    if (spent) await this.#update((counters, now) => replace(counters, now, estimate, spent));
  }

  get #now(): number {
    return this.#drive.shared.clock.now();
  }

  #update(change: (counters: Counters, now: number) => NextCounters): Promise<void> {
    return updateCounters(this.#drive, this.#quotas, change);
  }
}

/** As `updateCounters`, together with the note of what a deferred response has been counted as. */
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
    if (!changed) return { result: undefined };
    const next = labelled(quotas, drive.shared.session.id, counters as Counters, now, changed.next);
    return {
      result: undefined,
      set: [{ value: changed.count, expiresAt: now + 2 * PERIOD_MS.month }, ...next],
    };
  });
}
