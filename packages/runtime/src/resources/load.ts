import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { checkName, errorMessage, InvalidInput } from "@keelson/session";
import { type MarkdownFile, readMarkdownFile, textField } from "./markdown-file.ts";
import type { PromptTemplate, Skill } from "./resources.ts";

/** A skill or template file that was left out. The others were loaded. */
export class InvalidResource extends Error {
  override readonly name = "InvalidResource";
  readonly filePath: string;

  constructor(filePath: string, cause: unknown) {
    super(`${JSON.stringify(filePath)} was not loaded. ${errorMessage(cause)}`, { cause });
    this.filePath = filePath;
  }
}

/**
 * Reads every folder with a SKILL.md at or under `directory`, in the Agent Skills format.
 * @throws InvalidInput if the directory itself cannot be read.
 */
export async function loadSkills(
  directory: string | URL,
): Promise<{ readonly skills: Skill[]; readonly problems: InvalidResource[] }> {
  const { loaded, problems } = await load(directory, skillEntries, toSkill);
  return { skills: loaded, problems };
}

/**
 * Reads every `.md` file under `directory`. `git/commit.md` is the template `git/commit`.
 * @throws InvalidInput if the directory itself cannot be read.
 */
export async function loadPromptTemplates(
  directory: string | URL,
): Promise<{ readonly promptTemplates: PromptTemplate[]; readonly problems: InvalidResource[] }> {
  const { loaded, problems } = await load(directory, templateEntries, toTemplate);
  return { promptTemplates: loaded, problems };
}

/** Of a folder's entries, those to read if they are files, and those to search if they are folders. */
type Chooser = (names: string[]) => { readonly files: string[]; readonly folders: string[] };

/** What lies beside a SKILL.md belongs to that skill, examples of other skills included. */
const skillEntries: Chooser = (names) => {
  const files = names.filter((name) => name.toLowerCase() === "skill.md");
  return { files, folders: files.length > 0 ? [] : names };
};

const templateEntries: Chooser = (names) => ({
  files: names.filter((name) => /\.md$/i.test(name)),
  folders: names,
});

function toSkill(file: MarkdownFile, filePath: string): Skill {
  const name = (textField(file, "name") ?? basename(dirname(filePath))).normalize();
  const description = textField(file, "description");
  if (!description) {
    throw new Error(
      "It has no description. Add `description:` at its top, between two lines of three dashes.",
    );
  }
  const hidden = textField(file, "disable-model-invocation") ?? "false";
  if (!/^(?:true|yes|false|no)$/i.test(hidden)) {
    throw new Error("Its disable-model-invocation is neither true nor false. Use one of those.");
  }
  const skill = { name, description, content: file.body, filePath };
  return /^(?:true|yes)$/i.test(hidden) ? { ...skill, disableModelInvocation: true } : skill;
}

function toTemplate(file: MarkdownFile, filePath: string, root: string): PromptTemplate {
  if (file.body === "") throw new Error("It holds no prompt. Write one, or delete the file.");
  // macOS can spell a file's name in another normal form than a keyboard does.
  const name = relative(root, filePath).slice(0, -".md".length).replaceAll(sep, "/").normalize();
  const description = textField(file, "description");
  return description ? { name, description, content: file.body } : { name, content: file.body };
}

async function load<Resource extends { readonly name: string }>(
  directory: string | URL,
  choose: Chooser,
  convert: (file: MarkdownFile, filePath: string, root: string) => Resource,
) {
  const root = resolve(
    directory instanceof URL ? fileURLToPath(directory) : checkName(directory, "The directory"),
  );
  // Imported on first use, since it would add a tenth to the time that Keelson takes to load.
  const { readdir, readFile, realpath, stat } = await import("node:fs/promises");
  const loaded: Resource[] = [];
  const problems: InvalidResource[] = [];
  const pathsByName = new Map<string, string>();
  const visited = new Set<string>();

  const read = async (filePath: string) => {
    const resource = convert(await readMarkdownFile(await readFile(filePath)), filePath, root);
    const earlier = pathsByName.get(resource.name);
    if (earlier) throw new Error(`It has the same name as ${JSON.stringify(earlier)}. Rename one of them.`);
    pathsByName.set(resource.name, filePath);
    loaded.push(resource);
  };
  const search = async (folder: string): Promise<void> => {
    // Links are followed, and one can lead back up.
    const real = await realpath(folder);
    if (visited.has(real)) return;
    visited.add(real);
    // Sorted, so that the list in a system prompt is the same on every machine.
    const names = (await readdir(folder)).filter((name) => name[0] !== "." && name !== "node_modules").sort();
    const { files, folders } = choose(names);
    for (const name of new Set([...files, ...folders])) {
      const path = join(folder, name);
      try {
        const kind = await stat(path);
        if (kind.isDirectory()) await search(path);
        else if (kind.isFile() && files.includes(name)) await read(path);
      } catch (cause) {
        problems.push(new InvalidResource(path, cause));
      }
    }
  };

  await search(root).catch((cause: unknown) => {
    const problem = `${JSON.stringify(root)} cannot be read as a directory (${errorMessage(cause)})`;
    throw new InvalidInput(`${problem}. Check the path.`, { cause });
  });
  return { loaded, problems };
}
