import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { BACKGROUND_CONTEXT, PENDING_NAMESPACE, value, write } from "@keelson/session";
import { jsonlRepo } from "@keelson/storage-jsonl";
import { onTestFinished } from "vitest";

export const note = value("app.note");
export const pendingFlag = value(PENDING_NAMESPACE, "main");

export function scratchDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "keelson-jsonl-"));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** A new store, and the file that its session "s" has or will have. */
export async function newStore(options?) {
  const directory = scratchDirectory();
  const repo = await jsonlRepo(directory, options);
  onTestFinished(() => repo.close());
  return { directory, repo, file: join(directory, "s.jsonl") };
}

/** The `index`th entry of a chain e1, e2, … */
export function entry(index, text = `héllo 🌍 ${index}`) {
  return write.entry({
    id: `e${index}`,
    parentId: index > 1 ? `e${index - 1}` : null,
    timestamp: index,
    type: "message",
    message: { role: "user", content: text, timestamp: index },
  });
}

export function commitUnsynced(session, writes) {
  return session.mutate((commit) => commit(writes, BACKGROUND_CONTEXT));
}

export async function entryIds(session) {
  return (await session.scanEntries()).map(({ id }) => id);
}

export async function exported(repo, id = "s") {
  const records = [];
  for await (const record of repo.export(id)) records.push(record);
  return records;
}

/** A file's lines, each with its newline. */
export function linesOf(file) {
  return readFileSync(file, "utf8").split(/(?<=\n)/);
}

/** Runs one scenario of child.mjs, after an optional shell command such as `ulimit`. */
export function startChild(scenario, directory, before = ":") {
  const script = fileURLToPath(new URL("./child.mjs", import.meta.url));
  const child = spawn(
    "sh",
    ["-c", `${before}; exec "$@"`, "sh", process.execPath, script, scenario, directory],
    {
      stdio: ["pipe", "pipe", "inherit"],
    },
  );
  const closed = once(child, "close");
  const said: string[] = [];
  const output = createInterface({ input: child.stdout }).on("line", (line) => said.push(line));
  const kill = async () => {
    child.kill("SIGKILL");
    await closed;
  };
  onTestFinished(kill);
  const heard = async (count = 1) => {
    while (said.length < count) await once(output, "line");
  };
  return { said, heard, closed, kill };
}
