import type { Need, StoredCommand, Wake } from "@keelson/cluster/internal";
import { Journal, Table } from "./journal.ts";

/** What the sessions hold, which the simulator keeps in the same way for every kind of run. */
export interface Contents {
  lastSeq(session: string): number;
  indexKeys(session: string): Iterable<string>;
  erase(session: string): void;
  /** All that has been committed so far survives a crash. */
  flush(): void;
}

export interface OwnerRow {
  id: string;
  leaseMs: number;
  renewedAt: number;
}

export interface SessionRow {
  id: string;
  number: number;
  owner?: string;
  claim?: number;
  parkedUntil: number;
  pause?: Need["pause"];
}

export interface CommandRow {
  number: number;
  session: string;
  kind: StoredCommand["kind"];
  command: StoredCommand;
  takenAt?: number;
  reply?: string;
}

export interface JobRow {
  id: string;
  key: string;
  wake: Wake;
  isUrgent: boolean;
  startAfter: number;
  fetchedAt?: number;
}

/** What PostgreSQL keeps for a cluster. The simulator's session ids are their own stored names. */
export class Tables {
  readonly journal: Journal;
  readonly owners: Table<string, OwnerRow>;
  readonly sessions: Table<string, SessionRow>;
  readonly commands: Table<number, CommandRow>;
  readonly jobs: Table<string, JobRow>;
  readonly contents: Contents;
  /** The owners whose connections hold their advisory locks. */
  readonly locks = new Set<string>();
  /** When the server last started. */
  startedAt = Number.NEGATIVE_INFINITY;
  sweptAt = Number.NEGATIVE_INFINITY;
  readonly #time: { readonly now: number };
  readonly #sequences = { sessions: 0, commands: 0, jobs: 0 };

  constructor(time: { readonly now: number }, contents: Contents) {
    this.#time = time;
    this.contents = contents;
    this.journal = new Journal(() => contents.flush());
    this.owners = new Table(this.journal, ({ id }) => id);
    this.sessions = new Table(this.journal, ({ id }) => id);
    this.commands = new Table(this.journal, ({ number }) => number);
    this.jobs = new Table(this.journal, ({ id }) => id);
  }

  get now() {
    return this.#time.now;
  }

  nextNumber(sequence: "sessions" | "commands" | "jobs") {
    return ++this.#sequences[sequence];
  }

  /** A restart ends every connection, so it gives each owner a whole lease to come back. */
  isDead({ id, leaseMs, renewedAt }: OwnerRow) {
    const hasLapsed = Math.max(renewedAt, this.startedAt) + leaseMs < this.now;
    return hasLapsed || (renewedAt > this.startedAt && !this.locks.has(id));
  }

  evictDead(spared?: string) {
    for (const owner of this.owners.where((row) => row.id !== spared && this.isDead(row)))
      this.owners.delete(owner);
  }

  /** The lease that a session is claimed under, unless it has been ended. It may have run out. */
  leaseOf(session: string) {
    return this.owners.get(this.sessions.get(session)?.owner);
  }

  hasLiveHolder(session: string) {
    const lease = this.leaseOf(session);
    return lease !== undefined && !this.isDead(lease);
  }

  /** A session's commands that have no reply, oldest first. */
  waiting(session: string) {
    return this.commands.where((row) => row.session === session && row.reply === undefined);
  }
}

/** What is left of a value that has crossed a connection as JSON. */
export const overTheWire = <Value>(value: Value): Value =>
  value === undefined ? value : JSON.parse(JSON.stringify(value));

/** Runs one transaction on the server, and gives its answer. A `patient` one waits out a restart. */
export type Ask = <Value>(statement: string, work: () => Value, patience?: "patient") => Promise<Value>;
