import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const CHILD = fileURLToPath(new URL("./child.mjs", import.meta.url));
const TIMEOUT_MS = 50_000;

/**
 * Runs the workload in a child process until that ends, and gives what it said.
 * @param options.under A command to run it under, such as strace.
 * @param options.onLine Is given the child, and how many lines it has said.
 */
export async function runChild(task, { under = [], onLine } = {}) {
  const [command, ...args] = [...under, process.execPath, CHILD, JSON.stringify(task)];
  const child = spawn(command, args, { stdio: ["ignore", "pipe", "inherit"], timeout: TIMEOUT_MS });
  const said = [];
  createInterface({ input: child.stdout }).on("line", (line) => {
    said.push(line);
    onLine?.(child, said.length);
  });
  const [code, signal] = await once(child, "close");
  return { said, code, signal };
}
