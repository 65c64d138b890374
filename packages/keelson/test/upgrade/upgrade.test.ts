// A release, built from the history and run in its own process, parks work. This checkout finishes it.
import { beforeAll, describe, expect, test } from "vitest";
import { usePostgres } from "../../../storage-postgres/test/setup.ts";
import { openStore } from "../formats/open.mjs";
import { buildRelease, findReleases, THIS_CHECKOUT } from "./releases.ts";
import { newSite } from "./site.ts";
import { MAILBOX_STORIES, OUTCOME_UNKNOWN, STORIES, Teller, until } from "./stories.ts";

const { postgres, test: testOnPostgres } = usePostgres("the upgrade of PostgreSQL stores");
const BACKENDS = { sqlite: test, jsonl: test, postgres: testOnPostgres, cluster: testOnPostgres };

const isIdle = (node) => until(async () => expect(await node.call("pending")).toEqual([]));
const errorsOfNew = (site) => site.records().filter(({ error, isOld }) => error && !isOld);

async function exportAll(repo) {
  const records = [];
  for (const { id } of await repo.list())
    for await (const record of repo.export(id)) records.push([id, record]);
  return records;
}

for (const { version, commit, isThere } of findReleases()) {
  describe.skipIf(!isThere).each(Object.keys(BACKENDS))(
    `after an upgrade from ${version} on %s`,
    (backend) => {
      let release: string;
      beforeAll(() => {
        release = buildRelease(commit);
      });

      BACKENDS[backend]("each run that it left ends rightly, and its ids stay used", async () => {
        const site = newSite(backend, postgres.newUrl);
        const stories = Object.entries({ ...STORIES, ...(backend === "cluster" && MAILBOX_STORIES) });
        const tellers = stories.map(([id]) => new Teller(site, id));
        const tell = (stage, node) =>
          stories.flatMap(
            ([, story], index) => story[stage]?.(Object.assign(tellers[index], { node })) ?? [],
          );

        const old = await site.start(release);
        await Promise.all(tell("park", old));
        await old.kill();
        if (backend === "cluster") {
          const caller = await site.start(release, { isCaller: true });
          const posted = tell("post", caller).map((call) => call.catch(() => {}));
          const left = `SELECT (SELECT count(*)::int FROM commands WHERE reply IS NULL) AS commands,
          bool_or(start_after <= now()) AS "readyJobs", bool_or(start_after > now()) AS "delayedJobs"
          FROM job WHERE name = 'wakes' AND state = 'created'`;
          await until(async () =>
            expect(await postgres.sql(site.location, left)).toEqual([
              { commands: posted.length, readyJobs: true, delayedJobs: true },
            ]),
          );
          await caller.kill();
        }

        const current = await site.start(THIS_CHECKOUT);
        await Promise.all(tell("finish", current));
        const expected = Object.fromEntries(stories.map(([id, { ledger }]) => [id, ledger]));
        const ledgers = () => Object.fromEntries(stories.map(([id]) => [id, site.lines(id)]));
        await until(() => expect(ledgers()).toEqual(expected));

        const repeats = tellers.map(async ({ id, sent, parked }) => {
          const keysOf = (pattern) =>
            site.records(id).flatMap(({ line, key }) => (pattern.test(line) ? key : []));
          const [runId] = keysOf(/^\w+ result/);
          if (parked) expect(runId, id).toBe(parked.id);
          expect(new Set(keysOf(/^\w+ (?:pack|post)$/)).size, id).toBeLessThan(2);
          for (const { args, receipt } of sent) {
            expect(await current.call("send", id, ...args), id).toMatchObject({
              ...receipt,
              duplicate: true,
            });
            expect(await current.call("answer", id, ...args), id).toMatchObject({ runId });
            await expect(current.call("send", id, "another", args[1]), id).rejects.toMatchObject({
              name: "SendConflict",
            });
          }
        });
        await Promise.all(repeats);
        await isIdle(current);
        expect([ledgers(), errorsOfNew(site)]).toEqual([expected, []]);
      });

      BACKENDS[backend](
        "a process of it that is still alive can write nothing",
        async ({ onTestFinished }) => {
          const site = newSite(backend, postgres.newUrl);
          const survivor = await site.start(release);
          const busy = Object.assign(new Teller(site, "busy"), { node: survivor });
          const writes = (id) => [
            ["send", id, "hello"],
            ["setValue", id],
            ["setValue", `${id} made`],
            ["importSession", `${id} imported`],
            ["deleteSession", `${id} deleted`],
          ];
          // The same writes succeed before the migration.
          for (const id of ["before deleted", "after deleted", "after"]) await survivor.call("setValue", id);
          for (const write of writes("before")) await until(() => survivor.call(...write));
          await isIdle(survivor);
          await busy.leaveIn("call charge", "charge");

          const repo = await openStore(backend === "cluster" ? "postgres" : backend, site.location);
          onTestFinished(() => repo.close());
          if (backend === "jsonl") {
            // Nothing can stop a write to a file that is open, so the migration waits until none is.
            await expect(repo.migrate()).rejects.toMatchObject({ name: "MigrationNeeded" });
            await survivor.call("close", { timeoutMs: 0 });
          }
          await repo.migrate();
          const migrated = await exportAll(repo);
          await survivor.call("unstick");
          if (backend !== "jsonl") await busy.sees({ error: expect.any(String) });
          // Its host is closed on JSON Lines, where a refused `send` would prove nothing.
          for (const write of writes("after").slice(backend === "jsonl" ? 1 : 0))
            await expect(survivor.call(...write), String(write)).rejects.toThrow();
          expect(await exportAll(repo)).toEqual(migrated);

          const current = await site.start(THIS_CHECKOUT);
          await isIdle(current);
          expect([site.lines("busy"), site.lines("after"), errorsOfNew(site)]).toEqual([
            ["old request: call charge", "old charge", ...OUTCOME_UNKNOWN],
            [],
            [],
          ]);
        },
      );
    },
  );
}
