// What one commit of three 1 KB rows costs with no runtime at all.
import { closeSync, fdatasyncSync, openSync, writeSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { measure } from "./measure.mjs";
import { KILOBYTE } from "./script.mjs";

export async function rawCommits({ directory, store, durability }, count) {
  const { commit, close } = (store === "jsonl" ? file : database)(
    join(directory, "raw"),
    durability === "power",
  );
  const figures = await measure(() => {
    for (let made = 0; made < count; made++) commit();
  });
  close();
  return figures;
}

function file(path, synced) {
  const descriptor = openSync(path, "a");
  const commit = () => {
    writeSync(descriptor, KILOBYTE.repeat(3));
    if (synced) fdatasyncSync(descriptor);
  };
  return { commit, close: () => closeSync(descriptor) };
}

function database(path, synced) {
  const db = new Database(path);
  db.exec(
    `PRAGMA journal_mode = WAL; PRAGMA synchronous = ${synced ? "FULL" : "NORMAL"}; CREATE TABLE rows (body TEXT)`,
  );
  const insert = db.prepare("INSERT INTO rows VALUES (?), (?), (?)");
  return { commit: () => insert.run(KILOBYTE, KILOBYTE, KILOBYTE), close: () => db.close() };
}
