import { HarnessFault } from "@keelson/core";
import {
  type Commit,
  type Context,
  Session,
  SessionReadOnly,
  StoreCorrupt,
  type Write,
} from "@keelson/session";
import type { Hub } from "../hub.ts";
import { ancestorsOf } from "./family.ts";
import type { LaneKernel } from "./kernel.ts";
import { type CommitPlan, Transaction } from "./transaction.ts";

/** Drafts a change. It may read, but never performs an effect. If it throws, nothing of it is written. */
export type Planner<T> = (tx: Transaction) => T | Promise<T>;

/** A planner's result, and a promise that says when the direct listeners have heard its events. */
export interface Published<T> {
  readonly result: T;
  readonly delivery: Promise<void> | undefined;
}

interface Command {
  readonly context: Context;
  readonly planner: Planner<unknown>;
  resolve(published: Published<unknown>): void;
  reject(error: unknown): void;
}

type Group = Map<LaneKernel, Command>;

/** Bounds how long one job holds the line. */
const MAX_GROUP = 128;

/** The one way in which lanes change: plan, commit, publish, as a job on the session's mutation line. */
export class Committer {
  readonly #hub: Hub;
  /** Our latest job, while it has not started and other lanes may join it. */
  #open: { readonly group: Group; readonly job: Promise<void> } | undefined;

  constructor(hub: Hub) {
    this.#hub = hub;
  }

  /** @param sharable The planner depends on its own lane alone, so other lanes' steps can go in the same commit. */
  run<T>(lane: LaneKernel, context: Context, planner: Planner<T>, sharable: boolean): Promise<Published<T>> {
    return new Promise((resolve, reject) => {
      const command = { context, planner, resolve, reject } as Command;
      if (sharable && this.#join(lane, command)) return;
      const group: Group = new Map().set(lane, command);
      const job = this.#hub.session.mutate((commit) => this.#perform(group, commit, context));
      this.#open = sharable ? { group, job } : undefined;
      job.catch((error: unknown) => {
        for (const member of group.values()) member.reject(this.#hub.stopped ?? error);
      });
    });
  }

  /** Only the last job on the line can be joined, or a step would overtake what the application wrote before it. */
  #join(lane: LaneKernel, command: Command): boolean {
    if (!this.#open || !Session.isLastJob(this.#hub.session, this.#open.job)) return false;
    const { group } = this.#open;
    if (group.has(lane) || group.size >= MAX_GROUP) return false;
    group.set(lane, command);
    return true;
  }

  async #perform(group: Group, commit: Commit, context: Context): Promise<void> {
    const hub = this.#hub;
    if (this.#open?.group === group) this.#open = undefined;
    const planned: { readonly command: Command; readonly plan: CommitPlan; readonly result: unknown }[] = [];
    const writes: Write[] = [];

    for (const [lane, command] of group) {
      if (hub.stopped) throw hub.stopped;
      const plan: CommitPlan = { now: hub.clock.now(), writes, events: [], drafts: [], callbacks: [] };
      const earlier = writes.length;
      try {
        let result = command.planner(new Transaction(lane, plan));
        if (result instanceof Promise) result = await result;
        for (const draft of plan.drafts) draft.lane.seal(draft);
        planned.push({ command, plan, result });
      } catch (error) {
        writes.length = earlier;
        const corrupt = error instanceof HarnessFault || error instanceof StoreCorrupt;
        command.reject(corrupt ? hub.fault(error, command.context) : error);
      }
    }
    if (hub.stopped) throw hub.stopped;

    try {
      if (writes.length > 0) await commit(writes, context);
      for (const { command, plan, result } of planned) {
        command.resolve({ result, delivery: this.#publish(plan, command.context) });
      }
    } catch (error) {
      const told = error instanceof SessionReadOnly ? error : hub.fault(error, context);
      for (const { command } of planned) command.reject(told);
    }
  }

  /** Nothing here awaits, so a watcher sees the old state and then the events, or only the new state. */
  #publish({ drafts, callbacks, events }: CommitPlan, context: Context): Promise<void> | undefined {
    const hub = this.#hub;
    // A run shows what the runs that work for it are waiting for.
    const above = hub.delegated.size > 0 ? drafts.flatMap(({ lane }) => ancestorsOf(lane)) : [];
    for (const draft of drafts) draft.lane.adopt(draft, context);
    for (const callback of callbacks) callback();
    for (const { lane } of drafts) events.push(...lane.progressEvents());
    for (const { lane } of above) events.push(...lane.progressEvents());
    const delivery = hub.bus.emitBatch(events, context);
    for (const { lane } of drafts) lane.waiters.notify(lane.state, delivery);
    return delivery;
  }
}
