import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { InvalidInput } from "keelson";
import { checkOptions } from "keelson/hosting";

/** Names with their values. */
export type Texts = Readonly<Record<string, string>>;

/** How to reach an MCP server: a program to start, or a streamable HTTP endpoint. */
export type McpTransport =
  | {
      /** Run directly, with no shell. */
      readonly command: string;
      readonly args?: readonly string[];
      /** The program inherits only PATH, HOME and the like, so pass any key that it needs here. */
      readonly env?: Texts;
      readonly cwd?: string;
    }
  | {
      readonly url: string | URL;
      /** A function is asked before each call, so that a token can be renewed. */
      readonly headers?: Texts | (() => Texts | Promise<Texts>);
    };

/**
 * The options of one kind of server, and none of the other's. No refusal repeats a value, which could be a key.
 * @throws InvalidInput
 */
export function checkTransport(options: McpTransport): McpTransport {
  if ("url" in options && options.url !== undefined) {
    const { url, headers } = checkOptions(options, "an MCP server at a url", ["url", "headers"]);
    if (!URL.canParse(String(url))) throw noServer();
    return { url, headers: typeof headers === "function" ? headers : checkTexts(headers, "headers") };
  }
  if (!("command" in options) || typeof options.command !== "string" || !options.command) throw noServer();
  const {
    command,
    args = [],
    env,
    cwd,
  } = checkOptions(options, "an MCP program", ["command", "args", "env", "cwd"]);
  if (/[\s=]/.test(command) && !existsSync(resolve(cwd ?? ".", command))) {
    throw new InvalidInput(
      "An MCP server's command holds a space or a =, and is no file. Name the program alone, and pass connectMcp the rest as `args` and `env`.",
    );
  }
  if (!Array.isArray(args) || args.some((word) => typeof word !== "string")) {
    throw new InvalidInput("An MCP server's args are not all text. Pass an array of strings.");
  }
  return { command, args, env: checkTexts(env, "env"), cwd };
}

function noServer(): InvalidInput {
  return new InvalidInput("An MCP server needs a `command`, or a `url` such as https://example.com/mcp.");
}

/** An unset variable would be left out, and the values of a `Headers` or a `Map` would not be redacted. */
export function checkTexts(texts: Texts | undefined, option: string) {
  if (texts === undefined) return undefined;
  if (typeof texts !== "object" || texts === null || Symbol.iterator in texts) {
    throw new InvalidInput(`An MCP server's ${option} must be a plain object. Pass names with their values.`);
  }
  const [name] = Object.entries(texts).find(([, value]) => typeof value !== "string") ?? [];
  if (name)
    throw new InvalidInput(`${name} in an MCP server's ${option} is not text. Set it, or leave it out.`);
  return texts;
}
