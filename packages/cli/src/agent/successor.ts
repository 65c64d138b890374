// The catalogue of `@earendil-works/pi-ai`, for a project that has installed it. It is looked for from the user's files
// and never from this one, which would find whatever is installed beside the command.
import { existsSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { errorMessage, type Model, type Models, type PiModelCollection, piModels } from "keelson";
import { CommandError } from "../errors.ts";

const NAME = "@earendil-works/pi-ai";

/** Its `Models` object. */
export interface Successor extends PiModelCollection {
  checkAuth(provider: string): Promise<object | undefined>;
}

/** What looking for it found: the catalogue, or a sentence on why the one that is installed cannot be used. */
export interface FoundSuccessor {
  readonly successor?: Successor;
  readonly problem?: string;
}

/** Looks in the project of the agent file, and then in that of the working directory. */
export async function loadSuccessor(agentFile: string | undefined): Promise<FoundSuccessor> {
  const root = (agentFile && installedAbove(dirname(resolve(agentFile)))) ?? installedAbove(resolve("."));
  if (!root) return {};
  try {
    const { version, exports } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
    // On an older Node, npm quietly installs a 0.x, which has another interface.
    if (version.startsWith("0."))
      return { problem: `This project has ${NAME} ${version}, which is too old.` };
    const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
    if (major < 22 || (major === 22 && minor < 19))
      return { problem: `This project has ${NAME}, but Node ${process.versions.node} is too old for it.` };
    // Node has no way to resolve an import from another place, and `require` does not see this export.
    const entry = join(root, exports["./providers/*"].import.replace("*", "all"));
    return { successor: (await import(pathToFileURL(entry).href)).builtinModels() };
  } catch (cause) {
    const reason = errorMessage(cause).replace(/\.$/, "");
    throw new CommandError(`${root} failed to load: ${reason}. Run: npm install ${NAME}@1`, { cause });
  }
}

/** Whether this is one of its models. It sends a provider's key to any address, so one at another address is not. */
export function isServedBy(successor: Successor, { provider, id, baseUrl }: Model): boolean {
  const listed = successor.getModel(provider, id);
  return listed !== undefined && listed.baseUrl === baseUrl;
}

/** A port that has the successor serve its own models, and `builtIn` all others. */
export function withSuccessor(
  successor: Successor,
  builtIn: Models,
  apiKey: Record<string, string | undefined>,
): Models {
  const newer = piModels({ models: successor, apiKey });
  const portOf = (model: Model) => (isServedBy(successor, model) ? newer : builtIn);
  return {
    ...newer,
    find: (identity, supplied) => newer.find(identity, supplied) ?? builtIn.find(identity, supplied),
    load: builtIn.load,
    stream: (request, onFrame, context) => portOf(request.model).stream(request, onFrame, context),
  };
}

function installedAbove(directory: string): string | undefined {
  const root = join(directory, "node_modules", NAME);
  if (existsSync(join(root, "package.json"))) return root;
  return dirname(directory) === directory ? undefined : installedAbove(dirname(directory));
}
