import { copyFileSync } from "node:fs";
import { checkSqliteFile } from "@keelson/storage-sqlite";
import Database from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { openRepo, place, withSql } from "./setup.ts";

function storeOfFormat1() {
  const { path } = place();
  copyFileSync(new URL("../../keelson/test/formats/samples/0.1.0/store.db", import.meta.url), path);
  return path;
}

test("a process of 0.1.0 that is still alive can write nothing more", async () => {
  const path = storeOfFormat1();
  const old = new Database(path);
  onTestFinished(() => old.close());
  // 0.1.0 starts each open, creation, import and delete with the first, and each commit and end of an import has the second.
  const findSession = old.prepare("SELECT number, last_seq FROM sessions WHERE id = ?");
  const advanceSession = old.prepare("UPDATE sessions SET last_seq = ? WHERE number = ? AND last_seq = ?");
  const { number, last_seq: seq } = findSession.get("Sample");
  expect(advanceSession.run(seq + 1, number, seq).changes).toBe(1);

  await (await openRepo(path)).migrate();
  expect(() => findSession.get("Sample")).toThrow("no such column: last_seq");
  expect(() => advanceSession.run(seq + 2, number, seq + 1)).toThrow("no such column: last_seq");
  // What 0.1.0 refuses when it opens a store.
  expect(old.pragma("user_version", { simple: true })).toBe(2);
});

test("a migrated store has the tables of a new one, and the due rows of its named sessions", async () => {
  const [path, fresh] = [storeOfFormat1(), place().path];
  withSql(path, (sql) =>
    sql.exec(`INSERT INTO sessions VALUES (2, 'é' || char(1) || '0000', 0, 1, 1), (3, NULL, 0, 0, 1), (4, 'idle', 0, 0, 0);
      INSERT INTO session_values SELECT number, 1, 'keelson.pending', 'lane/' || char(1) || '0000', '1'
        FROM sessions WHERE number IN (2, 3)`),
  );
  const repo = await openRepo(path);
  await repo.migrate();
  const others = (await repo.scanIndex()).filter(({ sessionId }) => sessionId !== "Sample");
  expect(others).toEqual([{ sessionId: "é\0", key: "due/0000000000000000/lane/\0", value: 0 }]);
  expect(await checkSqliteFile(path)).toEqual([]);

  await openRepo(fresh);
  const tables = (file) =>
    withSql(file, (sql) => sql.prepare("SELECT sql FROM sqlite_schema ORDER BY name").pluck().all());
  const plain = (text) => text?.replace(/\s+/g, " ");
  expect(tables(path).map(plain)).toEqual(tables(fresh).map(plain));
});
