import type { Notification } from "@keelson/cluster/internal";
import type { World } from "../world/world.ts";
import { type Contents, Tables } from "./database/tables.ts";

/** The channel of the hints between nodes. */
export const HINTS = "hints";

/** A connection that listens. */
export interface Listener {
  hear(notification: Notification): void;
  /** The server has ended the connection. */
  cut(): void;
}

/** The simulated PostgreSQL: its tables, its listeners, and its restarts. */
export class Server {
  readonly tables: Tables;
  readonly listeners = new Map<Listener, readonly string[]>();
  /** Called when it goes down, which ends every connection. */
  readonly onDown = new Set<() => void>();
  readonly #world: World;

  constructor(world: World, contents: Contents) {
    this.#world = world;
    this.tables = new Tables(world, contents);
  }

  get isDown() {
    return this.#world.now < this.tables.startedAt;
  }

  notify(notification: Notification) {
    for (const [listener, channels] of this.listeners)
      if (channels.includes(notification.channel)) listener.hear(notification);
  }

  /** Goes down for a time, and loses this many of its newest transactions. */
  restart(downMs: number, lost = 0) {
    const { tables } = this;
    this.#world.story?.tell(
      `DATABASE DOWN for ${downMs} ms, and loses ${lost} of ${tables.journal.unflushed} transactions`,
    );
    tables.journal.crash(lost);
    tables.startedAt = this.#world.now + downMs;
    tables.locks.clear();
    for (const listener of this.listeners.keys()) listener.cut();
    for (const heard of this.onDown) heard();
  }
}
