// What the sessions of a store have used of their quotas, as the provider sees it. Keelson may count more than that, by
// its estimates. So a request is held to the least that can have been counted, and a refusal to the most.
import type { ModelResponse, Quota } from "@keelson/core";
import type { Usage, Write } from "@keelson/session";
import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import type { Volume } from "../session/volume.ts";
import type { World } from "../world/world.ts";
import type { Node, Opening } from "./node.ts";

/** A request holds its slot for a minute from its answer, or from 30 seconds after it was allowed. */
const HELD_MS = 90_000;
const MINUTE_MS = 60_000;
const NO_LIMIT = Number.POSITIVE_INFINITY;

/** What the checks need of a site. */
interface Neighbours {
  readonly world: World;
  readonly volume: Volume;
  readonly nodes: ReadonlySet<Node>;
  readonly stored: readonly Pick<Run, "disk">[];
  readonly hasLostWork: boolean;
}

/** A request that a port was handed. One that is cut off before it leaves the port may count too. */
interface Handed {
  readonly at: number;
  readonly runId: string;
  readonly opening: Opening;
  /** The shared values that count it, which power loss replaces. */
  readonly counts: unknown;
  answeredAt?: number;
  /** When its deferred response was last polled or given up. What that reports counts then, however old the request. */
  polledAt?: number;
  usage?: Usage;
  /** Whether its usage is the whole of it, so that no estimate is added. */
  isWhole?: boolean;
  /** When its usage was stored. Its quotas were told before that, unless the store failed. */
  countedAt?: number;
}

export class Quotas {
  readonly #site: Neighbours;
  readonly #handed: Handed[] = [];

  constructor(site: Neighbours) {
    this.#site = site;
  }

  /** Notes a request, and checks that it was allowed while tokens and cost were below their limits. */
  async send(opening: Opening, runId: string, request: () => Promise<ModelResponse>) {
    const { world, volume } = this.#site;
    if (!opening.stale && !opening.dead) this.#checkSpend(opening.life.run, runId);
    const handed: Handed = { at: world.now, runId, opening, counts: volume.shared };
    this.#handed.push(handed);
    const response = await request();
    const { usage, stopReason } = response.message;
    Object.assign(handed, { usage, answeredAt: world.now, isWhole: stopReason === "stop" && !opening.stale });
    return response;
  }

  checkCommit(run: Run, writes: readonly Write[], changes: readonly Change[]) {
    if (!run.settings.quotas) return;
    for (const write of writes) {
      const bill = write.type === "usage" && write.row.usage.cacheRead;
      const handed = bill && this.#handed.find(({ usage }) => usage?.cacheRead === bill);
      if (handed && !handed.opening.node.diskBroke) handed.countedAt = run.world.now;
    }
    for (const { name, key, before } of changes) {
      if (name !== "op.state" || !before?.at.startsWith("deferred.")) continue;
      const handed = this.#handed.findLast(({ runId }) => runId === key);
      if (handed) handed.polledAt = run.world.now;
    }
    for (const { name, after } of changes) {
      if (name !== "result" || after?.error?.code !== "quota_reached") continue;
      const isFull = run.settings.quotas.some((quota) => quota.onReach === "fail" && this.#mayBeFull(quota));
      run.world.check("a quota fails a run only when it is full", isFull, after.runId);
    }
  }

  #checkSpend({ world, settings, disk }: Run, runId: string) {
    for (const quota of settings.quotas ?? []) {
      // Nothing shows when the request was allowed, but that was after its run's last answer.
      const previous = this.#handed.findLast((each) => each.runId === runId);
      const askedAfter = previous?.answeredAt ?? previous?.at ?? disk.records.get("op.meta", runId).startedAt;
      const counted = this.#under(quota, MINUTE_MS).filter(
        ({ counts, countedAt, runId: its }) =>
          counts === disk.volume.shared && countedAt && (its === runId || countedAt < askedAfter),
      );
      world.check(
        "no request goes once a quota is spent",
        !isSpent(quota, counted),
        `${runId} under ${quota.key}`,
      );
    }
  }

  #mayBeFull(quota: Quota) {
    const { stored, hasLostWork, nodes } = this.#site;
    if (hasLostWork) return true;
    // Any other operation may have been allowed a request that it has yet to send, or is giving back.
    const allowed = stored.reduce((sum, { disk }) => sum + disk.records.all("op.state").size, 0);
    if (quota.requests) return this.#under(quota, HELD_MS).length + allowed >= quota.requests;
    const sent = this.#under(quota, HELD_MS, ({ at, polledAt }) => polledAt ?? at);
    const hasEstimate = sent.some(({ isWhole }) => !isWhole) || [...nodes].some(({ diskBroke }) => diskBroke);
    return hasEstimate || isSpent(quota, sent);
  }

  /** The requests that a quota counts. @param withinMs How far back a quota by the minute is taken to look. */
  #under({ key, per }: Quota, withinMs: number, timeOf = ({ at }: Handed) => at) {
    const since = per === "day" ? 0 : this.#site.world.now - withinMs;
    return this.#handed.filter(
      (handed) =>
        timeOf(handed) > since && handed.opening.life.run.settings.quotas?.some((quota) => quota.key === key),
    );
  }
}

function isSpent({ tokens = NO_LIMIT, costUsd = NO_LIMIT }: Quota, requests: readonly Handed[]) {
  const sum = (part: (usage: Usage) => number) =>
    requests.reduce((total, { usage }) => total + (usage ? part(usage) : 0), 0);
  return sum(({ totalTokens }) => totalTokens) >= tokens || sum(({ cost }) => cost.total) >= costUsd;
}
