import { list, value } from "../addresses.ts";
import type { EntryType } from "../entries.ts";
import { PENDING_NAMESPACE } from "../reserved.ts";
import type { Session } from "../session.ts";
import { INDEX_NAMESPACE } from "../store-index.ts";
import { type Write, write } from "../writes.ts";
import { show } from "./expect.ts";
import { addEntry, range, seededRandom, usage } from "./samples.ts";

const TYPES: readonly EntryType[] = ["message", "message", "custom", "compaction", "branch_summary"];
const NAMESPACES = ["n", "n.a", PENDING_NAMESPACE, INDEX_NAMESPACE];
const KEYS = ["", "a", "ab", "a%", "A", "\0", "\ud83d", "\u{1f600}", "\uffff"];

/** A call that can be made on either backend, and its description for a failure. */
export interface Call<Target> {
  readonly name: string;
  run(target: Target): Promise<unknown>;
}

/** Draws calls on a session from a small set of names, so that they often meet. */
export class RandomCalls {
  readonly below: (bound: number) => number;
  #count = 0;

  constructor(seed: number) {
    this.below = seededRandom(seed);
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)] as T;
  }

  /** `choice`, one time in three. */
  maybe<T>(choice: T): T | undefined {
    return this.below(3) === 0 ? choice : undefined;
  }

  /** A commit, which is now and then one that must be refused. */
  commit(entryIds: readonly string[]): Call<Session> {
    const known = [...entryIds];
    const writes = range(1 + this.below(6)).map(() => this.#write(known));
    return { name: `commit ${show(writes)}`, run: (session) => session.commit(writes) };
  }

  read(entryIds: readonly string[], lastSeq: number): Call<Session> {
    const [namespace, key] = [this.pick(NAMESPACES), this.pick(KEYS)];
    const page = { limit: this.maybe(this.below(5)), cursor: this.maybe(this.below(lastSeq + 2)) };
    const id = this.pick([...entryIds, "absent"]);
    const query = {
      from: this.pick([...entryIds.slice(-5), id]),
      stopAtType: this.maybe(this.pick(TYPES)),
      stopAtId: this.maybe(id),
      type: this.maybe(this.pick(TYPES)),
      customType: this.maybe(this.maybe(this.pick(["x", "y"]))),
      order: this.pick([undefined, "newestFirst", "oldestFirst"] as const),
      limit: page.limit,
    };
    const twoPages = async (session: Session) => {
      const first = await session.scanBranch(query);
      return [first, await session.scanBranch({ ...query, cursor: first.at(-1)?.id })];
    };
    const address = show([namespace, key]);
    return this.pick<Call<Session>>([
      { name: `getEntry ${id}`, run: (session) => session.getEntry(id) },
      { name: `scanEntries ${show(page)}`, run: (session) => session.scanEntries(page) },
      { name: `readUsage ${show(page)}`, run: (session) => session.readUsage(page) },
      { name: `getValue ${address}`, run: (session) => session.getValue(value(namespace, key)) },
      { name: `scanValues ${address}`, run: (session) => session.scanValues(value(namespace, key)) },
      { name: `readList ${address} ${show(page)}`, run: (s) => s.readList(list(namespace, key), page) },
      ...range(3).map(() => ({ name: `two pages of scanBranch ${show(query)}`, run: twoPages })),
    ]);
  }

  #write(entryIds: string[]): Write {
    const fresh = `id${this.#count++}`;
    const rarely = (mistake: string) => (this.below(25) === 0 ? mistake : undefined);
    const [namespace, key] = [this.pick(NAMESPACES), this.pick(KEYS.slice(0, this.pick([2, KEYS.length])))];
    const data = this.pick([null, this.#count, key, { fresh }]);
    const draw = this.below(12);
    if (draw < 4) {
      const parentId = rarely("absent") ?? this.pick([...entryIds.slice(-3), entryIds.at(-1) ?? null]);
      const id = rarely(entryIds[0] ?? fresh) ?? fresh;
      entryIds.push(id);
      return addEntry(id, parentId, this.pick(TYPES), this.pick(["x", "y"]));
    }
    if (draw < 5) return write.usage(usage(this.maybe("repeated") ?? fresh));
    if (draw < 7) return write.set(value(namespace, key), data);
    if (draw < 9) return write.append(list(namespace, key), data);
    return draw < 11 ? write.delete(value(namespace, key)) : write.deleteList(list(namespace, key));
  }
}
