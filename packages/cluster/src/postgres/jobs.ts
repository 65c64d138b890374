import type { Database } from "@keelson/storage-postgres";
import PgBoss from "pg-boss";
import type { Job, Jobs } from "../backend.ts";
import { WAKE_QUEUE } from "./schema.ts";

/** The queue of wakes, in pg-boss. `start` makes its tables, and begins its maintenance. */
export function bossJobs(
  database: Database,
  report: (error: unknown) => void,
): Jobs & { start(): Promise<unknown> } {
  const boss = new PgBoss({
    db: { executeSql: async (text, values) => ({ rows: await database.query(text, values) }) },
    schema: database.settings.schema,
    schedule: false,
    // This is when the jobs of a worker that died are handed out again.
    maintenanceIntervalSeconds: 5,
  });
  boss.on("error", report);
  return {
    start: () => boss.start(),
    async add(jobs) {
      // In one order, so that two nodes that queue the same sessions cannot deadlock.
      const sorted = jobs.toSorted((a, b) => (a.key < b.key ? -1 : 1));
      await boss.insert(
        sorted.map((job) => ({
          name: WAKE_QUEUE,
          singletonKey: job.key,
          data: dataOf(job),
          priority: Number(job.isUrgent),
        })),
      );
    },
    async addLater(job, delayMs) {
      await boss.send(WAKE_QUEUE, dataOf(job), {
        singletonKey: job.key,
        startAfter: Math.ceil(delayMs) / 1000,
      });
    },
    async fetch(batchSize, priority) {
      const jobs = await boss.fetch<{ wake: string }>(WAKE_QUEUE, { batchSize, priority });
      return jobs.map(({ id, data }) => ({ id, wake: JSON.parse(data.wake) }));
    },
    remove: async (ids) => void (await boss.deleteJob(WAKE_QUEUE, [...ids])),
    stop: () => boss.stop({ graceful: false }),
  };
}

/** The wake is text inside the job, as in the jobs that earlier releases queued. */
function dataOf({ wake }: Job) {
  return { wake: JSON.stringify(wake) };
}
