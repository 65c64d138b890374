import type { Job, Jobs } from "@keelson/cluster/internal";
import { type Ask, type JobRow, overTheWire, type Tables } from "./tables.ts";

/** A fetched job expires after 10 s. pg-boss's maintenance may take 5 s to see that, and the retry waits one more. */
const REDELIVERY_MS = 16_000;

/** pg-boss's queue, with the policy `short`. */
export function jobsOn(tables: Tables, ask: Ask): Jobs {
  const { jobs } = tables;
  const add = ({ key, wake }: Job, isUrgent: boolean, delayMs: number) => {
    if (jobs.where((row) => row.key === key && row.fetchedAt === undefined).length > 0) return;
    const id = String(tables.nextNumber("jobs"));
    jobs.put({ id, key, wake: overTheWire(wake), isUrgent, startAfter: tables.now + Math.ceil(delayMs) });
  };
  const isDue = ({ startAfter, fetchedAt }: JobRow) =>
    (fetchedAt === undefined ? startAfter : fetchedAt + REDELIVERY_MS) <= tables.now;

  return {
    add: (added) =>
      ask("queue", () => {
        for (const job of added) add(job, job.isUrgent, 0);
      }),
    addLater: (job, delayMs) => ask("queue", () => add(job, false, delayMs)),
    fetch: (count, urgentFirst) =>
      ask("fetch", () => {
        const due = jobs.where(isDue);
        if (urgentFirst) due.sort((a, b) => Number(b.isUrgent) - Number(a.isUrgent));
        const fetched = due.slice(0, count);
        for (const job of fetched) jobs.put(job, { fetchedAt: tables.now });
        return fetched.map(({ id, wake }) => ({ id, wake }));
      }).catch(() => []),
    remove: (ids) =>
      ask("remove", () => {
        for (const job of jobs.where(({ id }) => ids.includes(id))) jobs.delete(job);
      }),
    async stop() {},
  };
}
