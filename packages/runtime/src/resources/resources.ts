/** Instructions for one kind of task, in the Agent Skills format. */
export interface Skill {
  readonly name: string;
  readonly description: string;
  /** The Markdown body of its SKILL.md. */
  readonly content: string;
  /** Where its SKILL.md is. Paths in the body are relative to that folder. */
  readonly filePath: string;
  /** Keeps it out of the list that the model sees. */
  readonly disableModelInvocation?: boolean;
}

/** A prompt with places for arguments. */
export interface PromptTemplate {
  readonly name: string;
  readonly description?: string;
  readonly content: string;
}

/** What `skill` and `promptFromTemplate` can name. */
export interface Resources {
  readonly skills?: readonly Skill[];
  readonly promptTemplates?: readonly PromptTemplate[];
}

/** The user message that invokes a skill. */
export function formatSkillInvocation(skill: Skill, instructions?: string): string {
  const opening = `<skill name="${escapeXml(skill.name)}" location="${escapeXml(skill.filePath)}">`;
  return `${opening}\n${skill.content}\n</skill>${instructions ? `\n\n${instructions}` : ""}`;
}

/** A list of skills for a system prompt, or "" if the model may invoke none. It needs a tool that reads files. */
export function formatSkillList(skills: readonly Skill[] = []): string {
  const rows = skills
    .filter((skill) => !skill.disableModelInvocation)
    .map(({ name, filePath, description }) => {
      return `<skill name="${escapeXml(name)}" location="${escapeXml(filePath)}">${escapeXml(description)}</skill>`;
    });
  if (rows.length === 0) return "";
  const lead =
    "When a task fits one of these skills, read the file at its location first. Paths in it are relative to its folder.";
  return `${lead}\n\n<available_skills>\n${rows.join("\n")}\n</available_skills>`;
}

/**
 * Fills in a template. It takes one pass, so an argument that looks like a place stays as it was typed. No text is
 * lost: `$20` with no such argument is a price, and arguments that have no place follow the template.
 */
export function formatTemplate(template: PromptTemplate, args: readonly string[]): string {
  const places = /\$(?:([1-9]\d*)|\{\$\}|@|ARGUMENTS\b|\{@:(\d+)(?::(\d+))?\})/g;
  const unplaced = new Map(args.entries());
  const text = template.content.replace(
    places,
    (place, position?: string, from?: string, length?: string) => {
      if (place.endsWith("$}")) return "$";
      const start = Math.max(Number(position ?? from ?? 1) - 1, 0);
      const taken = args.slice(start, start + Number(position ? 1 : (length ?? args.length)));
      for (const offset of taken.keys()) unplaced.delete(start + offset);
      return position && taken.length === 0 ? place : taken.join(" ");
    },
  );
  return unplaced.size > 0 ? `${text}\n\n${[...unplaced.values()].join(" ")}` : text;
}

function escapeXml(text: string): string {
  return text
    .replaceAll("&", "&amp;")
    .replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;")
    .replaceAll('"', "&quot;");
}
