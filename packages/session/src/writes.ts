import type { ListAddress, ValueAddress } from "./addresses.ts";
import type { NewEntry } from "./entries.ts";
import type { NewUsageRow } from "./usage.ts";

interface Addressed {
  readonly namespace: string;
  readonly key: string;
}

/** A write that leaves something in the session. */
export type AddingWrite =
  | { readonly type: "entry"; readonly entry: NewEntry }
  | { readonly type: "usage"; readonly row: NewUsageRow }
  | (Addressed & { readonly type: "set"; readonly value: unknown })
  | (Addressed & { readonly type: "append"; readonly value: unknown });

/** One change within a commit. Deleting what is not there is not an error. */
export type Write = AddingWrite | (Addressed & { readonly type: "delete" | "deleteList" });

/** A live piece of a session, with the `seq` of the write that made it. Dumps and restores carry these. */
export type SessionRecord = AddingWrite & { readonly seq: number };

/** An entry, a usage row or a value, to take the place of the one that has its `seq` and its id or address. */
export type Replacement = Exclude<SessionRecord, { readonly type: "append" }>;

/** Builds the writes of a commit. */
export const write = {
  entry: (entry: NewEntry): Write => ({ type: "entry", entry }),
  /** An application's own row has the `source` "application". `Repo.spend` counts no other that the runtime did not write. */
  usage: (row: NewUsageRow): Write => ({ type: "usage", row }),
  set: <T>({ namespace, key }: ValueAddress<T>, value: NoInfer<T>): Write => ({
    type: "set",
    namespace,
    key,
    value,
  }),
  delete: ({ namespace, key }: ValueAddress<unknown>): Write => ({ type: "delete", namespace, key }),
  append: <T>({ namespace, key }: ListAddress<T>, value: NoInfer<T>): Write => ({
    type: "append",
    namespace,
    key,
    value,
  }),
  deleteList: ({ namespace, key }: ListAddress<unknown>): Write => ({ type: "deleteList", namespace, key }),
};
