import type { Run } from "../session/run.ts";

/** Checks what must hold once all of a session's work has settled. */
export function checkEnd({ world, disk, promises, invocations }: Run) {
  promises.verify();
  for (const id of invocations.keys())
    world.check("a tool's result is true", disk.records.entries.has(id), `${id} ran and has none`);
}
