import type { Write } from "@keelson/session";
import { checkCommit } from "../checks/commits.ts";
import type { Disk } from "../session/disk.ts";
import type { Applied } from "../session/records.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { Exits } from "./exits.ts";
import { Outboxes } from "./outboxes.ts";
import { checkSlots } from "./slots.ts";

/** A call that has no reply yet. */
export interface Pending {
  readonly node: Process;
  /** It makes the session if there is none. */
  makes: boolean;
  /** Its reply waits for no run. */
  readonly isPrompt: boolean;
  /** Tells the checks of a life what the call brings. If a delete overtakes it, the next life is told too. */
  readonly note?: ((life: Life) => void) | undefined;
}

/** One session, from before it is made until it is deleted. A later session under its id is another life. */
export class Life {
  readonly id: string;
  readonly disk: Disk;
  readonly run: Run;
  readonly outboxes: Outboxes;
  readonly exits: Exits;
  state: "unmade" | "stored" | "erased" = "unmade";
  readonly pending = new Set<Pending>();
  /** The notes of all calls so far. Where calls are stored, one can outlive its caller and reach a later life. */
  readonly notes = new Set<(life: Life) => void>();
  /** The deletes that have no reply yet, and how many have ever been asked for. */
  readonly deletes = new Set<Pending>();
  deletesAsked = 0;
  /** The schedules that anyone has asked for. */
  readonly schedules = new Set<string>();
  /** The failed runs that `retry` has taken up. */
  readonly retried = new Set<string>();
  /** How many failures `onError` has heard of, and when the longest backoff that they allow is over. */
  failures = 0;
  backsOffUntil = 0;

  constructor(run: Run) {
    this.id = run.disk.id;
    this.disk = run.disk;
    this.run = run;
    this.outboxes = new Outboxes(run);
    this.exits = new Exits(run);
  }

  checkCommit(writes: readonly Write[], applied: Applied, owner: Process) {
    checkCommit(this.run, writes, applied, owner);
    this.outboxes.checkCommit(applied.changes);
    this.exits.checkCommit(applied.changes);
    checkSlots(this.run, applied.changes, this.schedules);
  }
}
