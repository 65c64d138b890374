import { BACKGROUND_CONTEXT } from "@keelson/session";
import type { JsonlOptions, jsonlStore } from "@keelson/storage-jsonl";
import type { Random } from "../world/random.ts";
import type { World } from "../world/world.ts";
import { Client } from "./client.ts";
import { Erasures } from "./model/erasures.ts";
import { History } from "./model/history.ts";
import { absent, readState } from "./model/state.ts";
import { Swaps } from "./model/swaps.ts";
import { File } from "./system/file.ts";
import { Machine } from "./system/machine.ts";

export const ROOT = "/data/store";
/** A plain id, one that is escaped in its file's name, and one that is too long for that. */
const IDS = ["alpha", "bravo/Ü", `carol${"/x".repeat(32)}`];

/** What one play is like. */
export interface Settings {
  readonly durability: NonNullable<JsonlOptions["durability"]>;
  readonly sessionCount: number;
  readonly processCount: number;
  readonly rounds: number;
  readonly startsInFormat1: boolean;
  /** What grows past the size at which the backend treats it differently. */
  readonly bulk: "nothing" | "dead records" | "live records" | "index" | "shared values";
}

/**
 * A store on a machine, and what the manual says that it holds. A play goes in rounds. The tasks of one round overlap,
 * but only one of them changes each session, so its history is a line.
 */
export class Scene {
  readonly world: World;
  readonly dice: Random;
  readonly settings: Settings;
  readonly machine: Machine;
  readonly histories: readonly History[];
  readonly swaps = new Swaps();
  readonly erasures = new Erasures();
  /** Whether the store had the mark of format 2 as this round began. */
  wasMigrated = false;
  /** A call has said that the store has format 2 for good. */
  staysMigrated = false;
  /** Whether a call failed or a process was killed in the last round. */
  metFault = false;
  /** How many more bulky texts may be written. */
  bulkLeft = 2;
  readonly #openStore: typeof jsonlStore;
  readonly #clients: Client[] = [];
  #serial = 0;

  constructor(world: World, dice: Random, settings: Settings, openStore: typeof jsonlStore) {
    this.world = world;
    this.dice = dice;
    this.settings = settings;
    this.machine = new Machine(world, dice);
    this.histories = IDS.slice(0, settings.sessionCount).map((id) => new History(id));
    this.#openStore = openStore;
  }

  /** A number that this play has not used. */
  serial() {
    return ++this.#serial;
  }

  get clients() {
    return this.#clients.filter(({ dead }) => !dead);
  }

  /** One of the processes. One that has ended is replaced. */
  someClient() {
    const index = this.dice.between(0, this.settings.processCount - 1);
    if (this.#clients[index]?.dead !== false) this.#clients[index] = this.newClient();
    return this.#clients[index];
  }

  newClient(name = `p${this.serial()}`) {
    const { durability } = this.settings;
    return new Client(this.machine, name, () => this.#openStore(ROOT, { durability }));
  }

  writerOf(history: History) {
    return this.clients.find(({ writers }) => writers.has(history));
  }

  /** Lets the tasks that were started run to their ends, and checks what they and any faults have left. */
  async endRound() {
    const { world, machine, histories } = this;
    await machine.settle();
    const lostPower = machine.blows.has("power loss");
    if (machine.blows.size > 0 || machine.disk.isFull) await this.#review(lostPower);
    this.metFault = machine.blows.has("failure") || machine.blows.has("kill");
    machine.blows.clear();
    machine.disk.isFull = false;

    for (const { state, texts, copiedTexts, isClaimed } of histories)
      if (isClaimed && state.exists) for (const text of copiedTexts) texts.add(text);
    if (this.erasures.endRound(histories) || lostPower) this.erasures.check(world, machine.disk);
    for (const history of histories) history.endRound();

    this.wasMigrated = machine.disk
      .walk()
      .some(([path, is]) => path === `${ROOT}/.locks` && is instanceof File);
    if (this.staysMigrated) world.check("a migration stays done", this.wasMigrated, "the mark is gone");
    for (const { name, calls, writers } of this.clients) {
      const locks = calls.openFiles.filter(({ lock }) => lock).map(({ path }) => path);
      const detail = `${name} has ${writers.size} writers and the locks [${locks}]`;
      world.check("a process holds one lock for each writer", locks.length === writers.size, detail);
    }
  }

  /** Has a process that meets no fault read each session. It repairs nothing, so the next writer still has to recover. */
  async #review(lostPower: boolean) {
    const { machine, world } = this;
    const { fate } = machine;
    machine.fate = undefined;
    if (lostPower) this.swaps.losePower();
    const reviewer = new Client(machine, "reviewer", () => this.#openStore(ROOT, { create: false }));
    const hasStore = machine.disk.walk().some(([path]) => path === ROOT);
    for (const history of this.histories) {
      if (!hasStore) history.review(world, absent(), lostPower);
      else {
        reviewer.act(`read ${history.id}`, async (store) => {
          const view = await reviewer.hearOr(
            store.open(history.id, "read", BACKGROUND_CONTEXT),
            "SessionNotFound",
          );
          history.review(world, view === "SessionNotFound" ? absent() : await readState(view), lostPower);
          // As one that waits for an answer would, whose writer has died.
          if (view === "SessionNotFound" || lostPower || this.dice.chance(0.7)) return;
          await view.confirm?.(BACKGROUND_CONTEXT);
          history.secure();
        });
      }
    }
    machine.disk.isFull = false;
    await machine.settle();
    reviewer.exit();
    machine.fate = fate;
  }
}
