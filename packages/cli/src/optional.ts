import { CommandError } from "./errors.ts";

/**
 * Loads an optional peer dependency, as in `loadOptional("@keelson/mcp", "--mcp", () => import("@keelson/mcp"))`.
 * @param feature What the user asked for that needs it.
 */
export async function loadOptional<Module>(
  name: string,
  feature: string,
  load: () => Promise<Module>,
): Promise<Module> {
  try {
    import.meta.resolve(name);
  } catch (cause) {
    throw new CommandError(`${feature} needs the package ${name}. Install it: npm install ${name}`, {
      cause,
    });
  }
  return load();
}
