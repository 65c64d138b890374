// The two connections on which a node listens. What they carry is lost, late and doubled.
import type { HintLine, RelayLine } from "@keelson/cluster/internal";
import type { Cluster } from "./cluster.ts";
import type { Connection } from "./connection.ts";
import { HINTS, type Listener } from "./server.ts";

/** A hint that is late is overtaken by others. */
export function hintLineOn(cluster: Cluster, { ask, arrive, node }: Connection): HintLine {
  const { world, server } = cluster;
  const risk = cluster.isStormy ? 0.08 : 0;
  // As behind a pooler in transaction mode. Its polls must then do all the work.
  const isDeaf = cluster.isStormy && world.fault("node hears no hints", 0.12);
  const listener: Listener = {
    hear({ payload }) {
      if (isDeaf) return cluster.noteLoss();
      const deliver = (delayMs: number) =>
        arrive(delayMs, () => server.listeners.has(listener) && line.onHint(payload));
      const isLate = world.fault("hint is late", risk);
      if (isLate || world.fault("hint is doubled", risk)) deliver(world.pick([5, 50, 400, 3000]));
      if (isLate || world.fault("hint is lost", risk)) cluster.noteLoss();
      else deliver(world.between(0, 2));
    },
    cut: () => server.listeners.delete(listener),
  };
  const line: HintLine = {
    onHint() {},
    listen: () => ask("listen", () => void (node.dead || server.listeners.set(listener, [HINTS]))),
    send: (payload) => ask("hint", () => server.notify({ channel: HINTS, payload })),
    close: async () => listener.cut(),
  };
  node.onDeath(listener.cut);
  return line;
}

/** PostgreSQL keeps the order of the relay's notifications, but anyone who can connect can play one again. */
export function relayLineOn(cluster: Cluster, { ask, arrive, node }: Connection): RelayLine {
  const { world, server } = cluster;
  const risk = cluster.isStormy ? 0.06 : 0;
  let lastAt = 0;
  const inOrder = (delayMs: number, happen: () => void) => {
    lastAt = Math.max(lastAt, world.now + delayMs);
    arrive(lastAt - world.now, happen);
  };
  const close = () => server.listeners.delete(listener);
  const listener: Listener = {
    hear(notification) {
      const deliver = () => line.onNotification(notification);
      if (world.fault("relay's connection is cut", risk / 3)) return listener.cut();
      if (world.fault("relay loses a notification", risk)) return cluster.noteLoss();
      inOrder(world.fault("relay is slow", risk) ? world.pick([30, 400]) : 1, deliver);
      if (world.fault("relay repeats a notification", risk))
        arrive(lastAt - world.now + world.pick([0, 100]), deliver);
    },
    cut() {
      close();
      cluster.noteLoss();
      inOrder(1, () => line.onCut());
    },
  };
  const line: RelayLine = {
    onNotification() {},
    onCut() {},
    readSecret: () => ask("listen", () => "secret"),
    listen: (channels) => ask("listen", () => void (node.dead || server.listeners.set(listener, channels))),
    notify: (notifications) =>
      ask("relay", () => {
        for (const notification of notifications) server.notify(notification);
      }),
    close: async () => void close(),
  };
  node.onDeath(close);
  return line;
}
