import { fileURLToPath } from "node:url";
import { vi } from "vitest";
import { reportError } from "../src/errors.ts";
import { createProgram } from "../src/program.ts";

const BIN = fileURLToPath(new URL("../bin/keelson.js", import.meta.url));
const EVENTS = ["exit", "SIGHUP", "SIGINT", "SIGTERM"];

/**
 * Runs a command in the test's own process, which spares it the start of Node. It is for one command at a time, and only
 * for one that reads no input. What it would print as the process exits is not heard.
 */
export async function runInProcess(directory, args, { env = {} } = {}) {
  const output = { stdout: "", stderr: "" };
  const spies = Object.keys(output).map((name) =>
    vi.spyOn(process[name], "write").mockImplementation((text) => {
      output[name] += text;
      return true;
    }),
  );
  const before = { cwd: process.cwd(), argv: process.argv, console };
  const listeners = new Set(EVENTS.flatMap((event) => process.listeners(event)));
  process.argv = [process.execPath, BIN, ...args];
  process.chdir(directory);
  for (const [name, value] of Object.entries({ KEELSON_STORE: undefined, ...env })) vi.stubEnv(name, value);
  try {
    const code = await createProgram()
      .parseAsync()
      .then(() => process.exitCode ?? 0, reportError);
    return { code, ...output };
  } finally {
    process.exitCode = undefined;
    vi.unstubAllEnvs();
    process.chdir(before.cwd);
    process.argv = before.argv;
    globalThis.console = before.console;
    for (const event of EVENTS)
      for (const listener of process.listeners(event))
        if (!listeners.has(listener)) process.off(event, listener);
    for (const spy of spies) spy.mockRestore();
  }
}
