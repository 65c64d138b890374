import type { Command } from "commander";
import { CommandError, EXIT } from "../errors.ts";
import {
  type AgentFlags,
  addAgentOptions,
  jsonOption,
  notBlank,
  onlyOne,
  sessionOption,
  storeOption,
} from "../options.ts";
import { note, print, printJson } from "../output.ts";
import { namedSession, requiredSession } from "../sessions.ts";
import { withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { counted, withProgress } from "./progress.ts";
import { removeSession } from "./remove.ts";

interface Flags {
  readonly store: string;
  readonly session?: string;
  readonly json?: boolean;
}

/** Adds `export`, `import`, `fork`, `rm`, `check` and `migrate`. Those that need the schema library load it when they run. */
export function addDataCommands(program: Command): void {
  const command = (name: string, description: string) =>
    program.command(name).description(description).addOption(storeOption());

  command("export", "write a whole session to a file")
    .argument("[file]", "a new file (default: standard output)", notBlank)
    .addOption(sessionOption("the session to export").makeOptionMandatory())
    .action(runExport);
  command("import", "make a session from an export or a pi session file")
    .argument("<file>", "the file, or - for an export on standard input", notBlank)
    .addOption(sessionOption("the new session's id (default: the id in the file)"))
    .addOption(jsonOption())
    .action(runImport);
  command("fork", "copy a session's history into a new session")
    .argument("[session]", "the same as --session")
    .addOption(sessionOption("the session to copy"))
    .option("--as <id>", "the new session's id (default: a random one)", onlyOne)
    .option("--lane <name>", "copy only this lane's branch", onlyOne)
    .option("--at <entry>", "copy only the branch that ends at this entry", onlyOne)
    .addOption(jsonOption())
    .action(runFork);
  command("rm", "delete a session")
    .alias("delete")
    .argument("[session]", "the same as --session")
    .addOption(sessionOption("the session to delete"))
    .option("--force", "delete it even if it has unfinished work")
    .addOption(jsonOption())
    .action(runRemove);
  addAgentOptions(command("check", "verify a store, or with --agent that new code can finish its open work"))
    .argument("[session]", "the same as --session")
    .addOption(sessionOption("check only this session"))
    .option("--prefix <text>", "with --agent: only the sessions whose id starts with this", onlyOne)
    .addOption(jsonOption())
    .action(runCheck);
  command("migrate", "bring a store to the format of this release")
    .addOption(jsonOption())
    .action(runMigrate);
}

async function runExport(
  file: string | undefined,
  { store, session }: Flags & { session: string },
): Promise<void> {
  const { exportSession } = await import("./export.ts");
  await withStore(store, { create: false }, (repo) =>
    exportSession(repo, session, file === "-" ? undefined : file),
  );
}

async function runImport(file: string, { store, session, json }: Flags): Promise<void> {
  const { importSession } = await import("./import.ts");
  const imported = await importSession(file, store, session);
  if (json) return printJson(imported);
  const { id, entries, messages, notes } = imported;
  for (const text of notes) note(oneLine(text));
  const size = `${counted(entries, "entry", "entries")}, with ${counted(messages, "message")}`;
  print(`Imported session ${JSON.stringify(id)}: ${size}.`);
}

async function runFork(
  argument: string | undefined,
  flags: Flags & { as?: string; lane?: string; at?: string },
): Promise<void> {
  const session = requiredSession(argument, flags);
  const { store, as, lane, at, json } = flags;
  const { id } = await withStore(store, { create: false }, (repo) =>
    withProgress("Forking", () => repo.fork(session, { id: as, lane, at })),
  );
  if (json) printJson({ id });
  else print(id);
}

async function runRemove(argument: string | undefined, flags: Flags & { force?: boolean }): Promise<void> {
  const session = requiredSession(argument, flags);
  const { store, force, json } = flags;
  await withStore(store, { create: false }, (repo) =>
    withProgress("Deleting", () => removeSession(repo, store, session, force)),
  );
  if (json) printJson({ sessionId: session, deleted: true });
  else note(`Deleted session ${JSON.stringify(session)}.`);
}

async function runCheck(
  argument: string | undefined,
  flags: Flags & AgentFlags & { prefix?: string },
): Promise<void> {
  const { store, json, agent, model, fallback, baseUrl, mcp, prefix } = flags;
  if (agent !== undefined) {
    const { checkDeploy } = await import("./check-deploy.ts");
    return checkDeploy({ ...flags, agent, session: namedSession(argument, flags) });
  }
  if ((model ?? fallback ?? baseUrl ?? mcp ?? prefix) !== undefined)
    throw new CommandError(
      "--model, --fallback, --base-url, --mcp and --prefix are for the check of an agent. Add --agent FILE.",
    );
  const { checkStore } = await import("./check.ts");
  const findings = await checkStore(store, namedSession(argument, flags));
  const { sessions, records, problems } = findings;
  if (problems.length > 0) process.exitCode = EXIT.failed;
  if (json) return printJson(findings);
  for (const { session: id, problem } of problems) {
    print(oneLine(id === undefined ? problem : `Session ${JSON.stringify(id)}: ${problem}`));
  }
  const verdict = problems.length === 0 ? "no problems" : counted(problems.length, "problem");
  print(`Checked ${counted(sessions, "session")} and ${counted(records, "record")}: ${verdict}.`);
}

async function runMigrate({ store, json }: Flags): Promise<void> {
  const { migrateStore } = await import("./migrate.ts");
  const { from, to } = await withStore(store, { create: false }, migrateStore);
  if (json) printJson({ from, to });
  else if (from === to) print(`The store has format ${to} already.`);
  else print(`Migrated the store from format ${from} to format ${to}.`);
}
