import { BACKGROUND_CONTEXT, memoryStore, type Storage } from "@keelson/session";
import type { Life } from "../hosted/life.ts";

type Reads = Omit<Storage, "lastSeq" | "commit" | "sync" | "close">;

/** A deleted session's rows are gone, and a read of them finds nothing. */
const NOTHING = await memoryStore().open("nothing", "create", BACKGROUND_CONTEXT);

/** The reads of a session. `ask` makes each a statement, which sees what is stored by the time that it runs. */
export function readsOf(ask: <Value>(read: (life: Life) => Promise<Value>) => Promise<unknown>): Reads {
  const reading = <Value>(read: (storage: Storage) => Promise<Value>) =>
    ask(({ state, disk }) => read(state === "erased" ? NOTHING : disk.storage)) as Promise<Value>;
  return {
    getEntry: (...args) => reading((storage) => storage.getEntry(...args)),
    scanBranch: (...args) => reading((storage) => storage.scanBranch(...args)),
    scanEntries: (...args) => reading((storage) => storage.scanEntries(...args)),
    getValue: (...args) => reading((storage) => storage.getValue(...args)),
    scanValues: (...args) => reading((storage) => storage.scanValues(...args)),
    readList: (...args) => reading((storage) => storage.readList(...args)),
    readUsage: (...args) => reading((storage) => storage.readUsage(...args)),
    async *dump(context) {
      yield* await reading(async (storage) => storage.dump(context));
    },
  };
}
