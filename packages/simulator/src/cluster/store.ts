import type { Backend } from "@keelson/cluster/internal";
import { Session, SessionNotFound, SessionReadOnly, type Storage } from "@keelson/session";
import { OwnershipLost } from "@keelson/storage-postgres";
import { type LeaseClock, Owner, type OwnerRows } from "@keelson/storage-postgres/internal";
import type { Life } from "../hosted/life.ts";
import type { Node } from "../hosted/node.ts";
import type { Cluster } from "./cluster.ts";
import type { Connection } from "./connection.ts";
import * as owners from "./database/owners.ts";
import type { Ask } from "./database/tables.ts";
import { readsOf } from "./reads.ts";
import { writerOf } from "./writer.ts";

/** What `PostgresStore` is to a node, with the real `Owner` and its leases. */
export function storeOn(cluster: Cluster, connection: Connection): Backend["store"] {
  const { site, world, server } = cluster;
  const { ask, node } = connection;
  const { tables } = server;
  const { memory } = site.volume;
  /** The session that each claim was for, by the claim's number. */
  const claimed = new Map<number, Life>();
  const owner = new Owner(ownerRowsOn(cluster, connection, claimed), leaseClockOf(node));
  const read = async <Value>(work: () => Promise<Value>) => await ask("read", work);
  const unused = () =>
    Promise.reject(new Error("No node imports a session, or deletes one through its repo."));

  const store: Backend["store"] = {
    owner,
    announce: () => undefined,
    async open(id, mode, context) {
      if (mode === "read") return read(() => memory.open(id, mode, context));
      const claim = await owner.claim(id, mode);
      const holder = cluster.hold(node, claim, claimed.get(claim.number) as Life);
      holder.hasMade = mode !== "write";
      return writerOf(cluster, connection, holder, owner, (writes) => store.announce(id, writes));
    },
    glance: (id) => new Session(id, glanceAt(cluster, ask, id), true, () => {}),
    forceDelete: (id) => ask("delete", () => owners.deleteSession(tables, id, "delete"), "patient"),
    async discard(id, lastSeq) {
      const claim = await owner.claim(id, "write");
      const discard = () => {
        const { records } = site.life(id).disk;
        if (owners.deleteSession(tables, id, "discard", claim) === "lost") throw new OwnershipLost(id);
        world.check("only an empty session is discarded", records.all("lane").size === 0, id);
      };
      try {
        if (claim.lastSeq === lastSeq) await ask("delete", discard, "patient");
      } finally {
        await owner.release(claim);
      }
    },
    shared: {
      read: async (keys, context) =>
        await ask("read", () => site.volume.shared.read(keys, context), "patient"),
      async swap(swap, context) {
        const swapped = () => {
          // It is flushed, so there is nothing to take back.
          tables.journal.wrote(() => {});
          return site.volume.shared.swap(swap, context);
        };
        return await ask("swap", swapped, "patient");
      },
      scan: (prefix, context) => site.volume.shared.scan(prefix, context),
    },
    list: (query, context) => read(() => memory.list(query, context)),
    scanIndex: (query, context) => read(() => memory.scanIndex(query, context)),
    restore: unused,
    delete: unused,
    close: () => owner.close(),
  };
  return store;
}

/** A node's lease has a connection of its own. When that ends, its lock is gone and the node looks dead. */
function ownerRowsOn(
  cluster: Cluster,
  { ask, arrive, node }: Connection,
  claimed: Map<number, Life>,
): OwnerRows {
  const { site, server, leaseMs } = cluster;
  const { tables } = server;
  const ids: string[] = [];
  const unlock = () => {
    for (const id of ids) tables.locks.delete(id);
  };
  const disconnect = () => {
    unlock();
    arrive(1, () => rows.onDisconnect());
  };
  const onLine: Ask = (statement, work, patience) =>
    ask(statement, work, patience).catch((error: unknown) => {
      disconnect();
      throw error;
    });
  node.onDeath(unlock);
  server.onDown.add(disconnect);

  const rows: OwnerRows = {
    leaseMs,
    onDisconnect() {},
    register(id) {
      ids.push(id);
      return onLine("register", () => {
        owners.register(tables, id, leaseMs);
        cluster.renewedAt.set(id, tables.now);
        if (node.dead) unlock();
      });
    },
    renew(id, asked) {
      const renew = () => {
        const intact = owners.renew(tables, id, asked);
        if (intact) cluster.renewedAt.set(id, tables.now);
        if (node.dead) unlock();
        return intact;
      };
      return onLine("renew", renew, "patient");
    },
    confirm: () => onLine("confirm", () => {}),
    claim: (asked, mode) =>
      ask("claim", () => {
        const row = owners.claim(tables, asked, mode);
        if (row.outcome !== "claimed") return row;
        const life = site.life(asked.sessionId);
        if (life.state === "unmade") void site.create(life.id);
        claimed.set(asked.number, life);
        return row;
      }),
    release: (claim) => ask("release", () => owners.release(tables, claim)),
    releaseStrays: (...args) => onLine("release strays", () => owners.releaseStrays(tables, ...args)),
    resign: (id) => ask("resign", () => owners.resign(tables, id)),
    close: async () => unlock(),
  };
  return rows;
}

function leaseClockOf({ clock }: Node): LeaseClock {
  return {
    elapsedMs: clock.now,
    nextTurn: () => new Promise((resolve) => clock.setTimer(resolve, 0)),
    every(intervalMs, callback) {
      const tick = () => {
        cancel = clock.setTimer(tick, intervalMs);
        callback();
      };
      let cancel = clock.setTimer(tick, intervalMs);
      return () => cancel();
    },
  };
}

/** Each read is of a moment of its own. One that finds a result, or that a message was taken back, flushes. */
function glanceAt({ site, server }: Cluster, ask: Ask, id: string): Storage {
  let first: Life | undefined;
  const present = () => {
    first ??= site.life(id);
    if (first.state !== "stored") throw new SessionNotFound(id, "deleted");
    return first;
  };
  const reads = readsOf((read) => ask("glance", () => read(present())));
  return {
    ...reads,
    lastSeq: 0,
    async getValue(namespace, key, context) {
      return await ask("glance", () => {
        const { records, storage } = present().disk;
        const sent = namespace === "keelson.send" ? records.all("send").get(key) : undefined;
        const hasResult = namespace === "keelson.result" && records.all("result").has(key);
        if (hasResult || (sent && "cancelled" in sent)) server.tables.journal.wrote(() => {});
        return storage.getValue(namespace, key, context);
      });
    },
    commit: () => Promise.reject(new SessionReadOnly(id)),
    async sync() {},
    async close() {},
  };
}
