import { vi } from "vitest";
import { reportError } from "../src/errors.ts";
import { createProgram } from "../src/program.ts";

/**
 * Runs a command in the test's own process, which spares it the start of Node. It is for one command at a time, and only
 * for one that loads no agent and reads no input. The hints that it prints cannot be pasted.
 */
export async function runInProcess(directory, args, { env = {} } = {}) {
  const output = { stdout: "", stderr: "" };
  const spies = Object.keys(output).map((name) =>
    vi.spyOn(process[name], "write").mockImplementation((text) => {
      output[name] += text;
      return true;
    }),
  );
  const before = process.cwd();
  process.chdir(directory);
  for (const [name, value] of Object.entries({ KEELSON_STORE: undefined, ...env })) vi.stubEnv(name, value);
  try {
    const code = await createProgram()
      .parseAsync(args, { from: "user" })
      .then(() => process.exitCode ?? 0, reportError);
    return { code, ...output };
  } finally {
    process.exitCode = undefined;
    vi.unstubAllEnvs();
    process.chdir(before);
    for (const spy of spies) spy.mockRestore();
  }
}
