import type { Claim } from "@keelson/storage-postgres/internal";
import type { Life } from "../hosted/life.ts";
import { type Node, Opening } from "../hosted/node.ts";
import type { Site } from "../hosted/site.ts";
import type { World } from "../world/world.ts";
import { holds } from "./database/owners.ts";
import { Server } from "./server.ts";

/** One session that a node has claimed and not released, as the checks know it. */
export interface Holder {
  readonly opening: Opening;
  readonly claim: Claim;
  /** When the server ended its claim, by a takeover or a delete. */
  oustedAt?: number;
  /** When a sync of its own last resolved. */
  syncedAt?: number;
  /** It has made the session, since there was none. */
  hasMade?: boolean;
  /** It has begun to read its mailbox. */
  readsMail?: boolean;
}

/** The statements whose failure leaves a protocol half done. Each run is hard on one of them. */
const DELICATE = [
  "post",
  "take",
  "amend",
  "reply",
  "commit",
  "claim",
  "release",
  "renew",
  "park",
  "queue",
  "fetch",
  "inspect",
  "delete",
] as const;

/** What the nodes of one run share: the server, the sessions that they have open, and the trouble that they have had. */
export class Cluster {
  readonly site: Site;
  readonly world: World;
  readonly server: Server;
  readonly leaseMs: number;
  /** Some runs have no fault of the cluster's own. In those, nothing may be left to a poll or to the sweep. */
  readonly isStormy: boolean;
  readonly holders = new Set<Holder>();
  /** When the server last renewed each lease, even one that has ended since. */
  readonly renewedAt = new Map<string, number>();
  /** When the last fault was over, if there has been one. */
  troubledUntil: number | undefined;
  /** The same, leaving out the hints, wakes and notifications that were lost. */
  heldUpUntil = 0;
  readonly #delicate: string;

  constructor(site: Site) {
    const { world } = site;
    this.site = site;
    this.world = world;
    this.leaseMs = world.pick([1000, 1000, 3000, 3000, 3000, 15_000]);
    this.isStormy = world.chance(0.8);
    this.#delicate = world.pick(DELICATE);
    this.server = new Server(world, {
      // A session's storage comes a moment after its row.
      lastSeq: (id) => site.life(id).disk.storage?.lastSeq ?? 0,
      indexKeys: (id) => site.life(id).disk.records.all("index").keys(),
      erase: (id) => site.erase(id),
      flush() {
        for (const { disk } of site.stored) disk.synced = disk.log.length;
      },
    });
  }

  /** Runs a transaction, and notes who has lost a session by it. */
  transact<Value>(work: () => Value): Value {
    const value = this.server.tables.journal.transact(work);
    this.#noteOusted();
    return value;
  }

  /** A node has heard that it has claimed a session. That may have been deleted or taken over meanwhile. */
  hold(node: Node, claim: Claim, life: Life) {
    const { site, world, server, holders } = this;
    const opening = holds(server.tables, claim) ? site.hold(life.id, node) : new Opening(world, node, life);
    const holder: Holder = { opening, claim };
    node.openings.add(opening);
    holders.add(holder);
    node.onDeath(() => holders.delete(holder));
    this.#noteOusted();
    return holder;
  }

  /** How likely each kind of fault is to strike this statement. */
  riskOf(statement: string) {
    if (!this.isStormy) return 0;
    // Commits are many, and a reply that fails is the only way to have a command applied again.
    if (statement === this.#delicate) return statement === "commit" ? 0.01 : 0.06;
    return statement === "reply" ? 0.04 : 0.001;
  }

  /** Notes that a hint, a wake or a notification was lost. */
  noteLoss() {
    this.troubledUntil = Math.max(this.troubledUntil ?? 0, this.world.now);
    this.site.excuse(0);
  }

  /** Notes a fault that holds a node or the server up for this long. */
  trouble(forMs = 0) {
    this.heldUpUntil = Math.max(this.heldUpUntil, this.world.now + forMs);
    this.troubledUntil = Math.max(this.troubledUntil ?? 0, this.world.now + forMs);
    this.site.excuse(forMs);
    this.site.hasStalled ||= forMs > 0;
  }

  /** A time that is well short of a lease, about as long, or longer than a takeover takes. */
  someOutage() {
    const { world, leaseMs } = this;
    return (
      world.pick([50, leaseMs / 2, leaseMs, leaseMs + 1500, leaseMs + 1500, leaseMs + 7000]) +
      world.between(0, 200)
    );
  }

  pause(node: Node) {
    const delayMs = this.someOutage();
    this.trouble(delayMs);
    node.pause(delayMs);
  }

  /** With `lost`, it has crashed and takes back that many transactions. */
  restartDatabase(lost = 0) {
    if (this.server.isDown) return;
    const downMs = this.world.pick([5, 300, 1500]);
    // An owner that died with the server keeps its sessions for a whole lease after that.
    this.trouble(downMs + this.leaseMs);
    this.server.restart(downMs, lost);
  }

  crashDatabase() {
    const { world, site, server } = this;
    const logged = site.stored.map((life) => ({ life, commits: life.disk.log.length }));
    this.restartDatabase(world.between(0, server.tables.journal.unflushed));
    for (const { life, commits } of logged) {
      if (life.disk.log.length === commits) continue;
      world.count("cluster", "a crash takes commits from a session");
      site.hasLostWork = true;
      for (const { opening } of this.holders) if (opening.life === life) outdate(opening);
      void life.disk.truncate(life.disk.log.length).then(() => life.run.promises.verify());
    }
  }

  #noteOusted() {
    const { world, site, server } = this;
    for (const holder of this.holders) {
      if (holder.oustedAt !== undefined || holds(server.tables, holder.claim)) continue;
      const { node, life } = holder.opening;
      world.story?.tell(`${node.name} has lost ${life.id}`);
      world.count(
        "cluster",
        life.state === "erased" ? "a holder's session is deleted" : "a live holder is replaced",
      );
      holder.oustedAt = world.now;
      // A sweep is not flushed, so a crash could give the lease back. The checks take a loss to be for good.
      server.tables.journal.flush();
      site.hasLostWork = true;
      life.exits.count(undefined);
      outdate(holder.opening);
    }
  }
}

/** It can store nothing more. */
function outdate(opening: Opening) {
  opening.stale = opening.diskBroke = opening.node.diskBroke = true;
}
