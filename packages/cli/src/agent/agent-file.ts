import { statSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { type AgentOptions, errorMessage } from "keelson";
import { CommandError } from "../errors.ts";

/** The harness options that a module exports by default. */
export async function loadAgentFile(file: string): Promise<AgentOptions> {
  const path = resolve(file);
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) {
    throw new CommandError(`There is no agent file at ${path}. Check the path after --agent.`);
  }
  const { default: options }: { default?: unknown } = await import(pathToFileURL(path).href).catch(
    (cause: NodeJS.ErrnoException) => {
      const remedy =
        cause?.code === "ERR_UNKNOWN_FILE_EXTENSION"
          ? "End its name in .mjs or .js; .ts needs Node 22.18 or later."
          : `To see where, run: node ${file}`;
      const reason = errorMessage(cause).replace(/\.$/, "");
      throw new CommandError(`The agent file ${file} failed to load: ${reason}. ${remedy}`, { cause });
    },
  );
  if (typeof options !== "object" || options === null || Array.isArray(options)) {
    throw new CommandError(
      `The agent file ${file} exports no options. End it with: export default { systemPrompt, tools }`,
    );
  }
  if ("tools" in options && options.tools !== undefined && !Array.isArray(options.tools)) {
    throw new CommandError(`The tools of ${file} are not an array. Write: tools: [first, second]`);
  }
  const reserved = ["session", "drive"].find((name) => name in options);
  if (reserved) throw new CommandError(`The command sets \`${reserved}\` itself. Take it out of ${file}.`);
  return options;
}
