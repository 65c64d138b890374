import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";

const EXITS_TO_SET_ASIDE = 6;
const EXITS_AFTER_A_RELEASE = 2;
/** One exit makes no suspect, so nothing keeps the first two of a killer from being held against its neighbours. */
const EXITS_TO_SUSPECT = 2;

/** The places, other than a tool, in which a session can kill each process that runs it. */
export const POISONS = ["agent", "onOpen", "onResult", "onWait"] as const;

/** The unclean exits that one session was open in, as seen from outside. */
export class Exits {
  poison?: (typeof POISONS)[number] | undefined;
  /** How many processes in a row it has killed. */
  kills = 0;
  /** How often it has been set aside. */
  timesAside = 0;
  /** For each exit, whether it was the doing of another session that the host had cause to suspect. */
  #wereOthers: boolean[] = [];
  readonly #run: Run;

  constructor(run: Run) {
    this.#run = run;
  }

  get isAside() {
    return this.#run.disk.records.all("pending").has("aside");
  }

  /** Whether it has been open in enough exits for a host to have put it in line. */
  get mayBeSuspect() {
    return this.#wereOthers.length >= EXITS_TO_SUSPECT;
  }

  get isKiller() {
    const { invocations, disk } = this.#run;
    const kills = (id: string) => invocations.get(id)?.poisonous && disk.records.call(id);
    return this.poison !== undefined || [...invocations.keys()].some(kills);
  }

  /** A process has died with the session open. */
  count(killer: Exits | undefined) {
    this.#wereOthers.push(killer !== undefined && killer !== this && killer.kills >= EXITS_TO_SUSPECT);
  }

  /** Deploys a fix. */
  mend() {
    this.poison = undefined;
    for (const invocation of this.#run.invocations.values()) invocation.poisonous = false;
  }

  checkCommit(changes: readonly Change[]) {
    const { world } = this.#run;
    for (const { name, key, before, after } of changes) {
      if (name !== "pending" || key !== "aside" || before || !after) continue;
      world.count("hosting", "a session is set aside");
      const exits = this.#wereOthers;
      const isEnough = exits.length >= EXITS_TO_SET_ASIDE + this.timesAside * EXITS_AFTER_A_RELEASE;
      const isToBlame = this.kills > 0 || !exits.slice(-2).includes(true);
      const detail = `after ${exits.length} exits, of which it caused ${this.kills}`;
      world.check("only a killer is set aside", isEnough && isToBlame, detail);
      this.timesAside++;
    }
  }
}
