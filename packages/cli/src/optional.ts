import { CommandError } from "./errors.ts";

/**
 * Loads an optional package.
 * @param install What to install for it. The build for installs from git puts that package's dependencies here.
 * @param feature What the user asked for that needs it.
 */
export async function loadOptional<Module>(
  install: string,
  feature: string,
  load: () => Promise<Module>,
): Promise<Module> {
  try {
    return await load();
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code !== "ERR_MODULE_NOT_FOUND") throw cause;
    throw new CommandError(`${feature} needs more than is installed. Run: npm install ${install}`, { cause });
  }
}
