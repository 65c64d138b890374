// What the order of a process's system calls must be, if power may go between any two of them.
import { dirname } from "node:path";

/** The files that hold commits, or that SQLite needs to make sense of those. */
const ESSENTIAL = /\.(jsonl|db|db-wal|db-journal)$|\/\.locks$/;
/** The line that closes a JSON Lines session has no writes. The mark of a store counts by its name alone. */
const DISPENSABLE_WRITE = /, "\{"n":\d+,[^[]*"writes":\[\],|\/\.locks>/;

/** The rules that the calls break, and the steps that were acknowledged. */
export function judge(calls, root) {
  const broken = new Set<string>();
  const acknowledged: string[] = [];
  /** For each file's content and each name, the line on which its last change returned, until a sync covers that. */
  const [contents, names] = [new Map<string, number>(), new Map<string, number>()];
  const existing = new Set<string>();
  const demand = (rule, holds) => holds || broken.add(rule);

  function change({ name, file, data, returned }) {
    const [path, newPath] = Array.from(data.matchAll(/"(\/[^"]*)"/g), ([, quoted]) => quoted);
    if (/write|truncate/.test(name)) {
      if (!file.startsWith(root) || DISPENSABLE_WRITE.test(data)) return;
      if (file.endsWith(".db")) {
        const isLogSynced = !contents.has(`${file}-wal`) && !contents.has(`${file}-journal`);
        demand("a log is synced before its database changes", isLogSynced);
      }
      if (name === "ftruncate" || /, 0\) += /.test(data)) dropLog(file);
      contents.set(file, returned);
    } else if (!path?.startsWith(root)) return;
    else if (name.startsWith("rename")) {
      if (ESSENTIAL.test(newPath)) demand("a file is synced before it takes a name", !contents.has(path));
      contents.delete(path);
      contents.delete(newPath);
      names.set(newPath, returned);
    } else if (/^(unlink|rmdir)/.test(name)) {
      dropLog(path);
      contents.delete(path);
      existing.delete(path);
      names.set(path, returned);
    } else if ((name.startsWith("mkdir") || data.includes("O_CREAT")) && !existing.has(path)) {
      existing.add(path);
      names.set(path, returned);
    }
  }

  /** A log is cut, begun anew or removed. */
  function dropLog(path) {
    const database = /^(.*\.db)-(wal|journal)$/.exec(path)?.[1];
    if (database) demand("a database is synced before its log goes", !contents.has(database));
  }

  function sync({ file, began }) {
    if (contents.get(file) < began) contents.delete(file);
    for (const [path, changedAt] of names)
      if (dirname(path) === file && changedAt < began) names.delete(path);
  }

  function acknowledge(step) {
    acknowledged.push(step);
    const isEssential = (path) => ESSENTIAL.test(path);
    const leadsToEssential = (path) =>
      [...existing].some((other) => isEssential(other) && other.startsWith(`${path}/`));
    demand("content is synced before it is acknowledged", ![...contents.keys()].some(isEssential));
    const isNeeded = (path) => isEssential(path) || leadsToEssential(path);
    demand("a name is synced before it is acknowledged", ![...names.keys()].some(isNeeded));
  }

  // A sync counts once it has returned, and anything else as soon as it begins.
  const isSync = ({ name }) => name.endsWith("sync");
  const at = (call) => (isSync(call) ? call.returned : call.began);
  for (const call of calls.filter(({ returned }) => returned !== undefined).sort((a, b) => at(a) - at(b))) {
    const step = stepOf(call.data);
    if (step) acknowledge(step);
    else if (isSync(call)) sync(call);
    else change(call);
  }
  return { broken: [...broken].sort(), acknowledged };
}

/** The step that this call says has been acknowledged, if any. */
export const stepOf = (call) => /write\(1<.*?>, "acknowledged (\w+?)\\?n"/.exec(call)?.[1];
