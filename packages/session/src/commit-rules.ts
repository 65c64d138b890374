import { CommitRefused } from "./errors.ts";
import type { Write } from "./writes.ts";

/** A set of ids. */
interface Ids {
  has(id: string): boolean;
}

/**
 * For backends that know their ids in memory.
 * @throws CommitRefused if a write repeats an id or names a parent that does not exist by then.
 */
export function checkCommit(writes: readonly Write[], entryIds: Ids, usageIds: Ids): void {
  const entries = new Set<string>();
  const rows = new Set<string>();
  for (const write of writes) {
    if (write.type === "entry") {
      const { id, parentId } = write.entry;
      if (entryIds.has(id) || entries.has(id)) refuse(`entry ${JSON.stringify(id)} already exists`);
      if (parentId !== null && !entryIds.has(parentId) && !entries.has(parentId)) {
        refuse(`the parent ${JSON.stringify(parentId)} of entry ${JSON.stringify(id)} does not exist`);
      }
      entries.add(id);
    } else if (write.type === "usage") {
      const { id } = write.row;
      if (usageIds.has(id) || rows.has(id)) refuse(`usage row ${JSON.stringify(id)} already exists`);
      rows.add(id);
    }
  }
}

function refuse(reason: string): never {
  throw new CommitRefused(`Nothing was written, because ${reason}. Use new ids and existing parents.`);
}
