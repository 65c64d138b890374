import { type Command, Option } from "commander";
import type { Repo, RunInfo, RunStatus } from "keelson";
import { repeated, wholeNumber } from "../options.ts";
import { atPaceOfOutput, note, printJsonWith } from "../output.ts";
import { type ScopeFlags, scopeCommand, scopeOf } from "../scope.ts";
import { withStore } from "../store.ts";
import { describeTime, describeUsage } from "../view/describe.ts";
import { startTable } from "../view/table.ts";

const PAGE = 1000;
const HEADING = ["TIME", "STATUS", "SESSION", "RUN", "ACTOR", "USAGE"];

interface RunsFlags extends ScopeFlags {
  readonly status?: readonly RunStatus[];
  readonly failed?: boolean;
  readonly limit: number;
  readonly all?: boolean;
}

/** Adds `keelson runs`. */
export function addRuns(program: Command): void {
  scopeCommand(program, "runs", "list runs across sessions, newest first")
    .option("--status <status>", "such as completed, aborted, waiting or resumable (repeatable)", repeated)
    .option("--failed", "the same as --status failed")
    .option("--limit <count>", "at most this many", wholeNumber(1), 50)
    .addOption(new Option("--all", "however many there are").conflicts("limit"))
    .action((flags: RunsFlags) => withStore(flags.store, { create: false }, (repo) => list(repo, flags)));
}

async function list(repo: Repo, flags: RunsFlags): Promise<void> {
  const status = flags.failed ? (["failed", ...(flags.status ?? [])] as const) : flags.status;
  let left = flags.all ? Number.POSITIVE_INFINITY : flags.limit;
  const read = (cursor?: string) =>
    repo.runs({ ...scopeOf(flags), status, limit: Math.min(left, PAGE), cursor });
  let page = await read();
  async function* all() {
    for (;;) {
      yield* page.runs;
      left -= page.runs.length;
      if (!page.cursor || left === 0) return;
      page = await read(page.cursor);
    }
  }

  if (flags.json) await printJsonWith({}, "runs", all());
  else if (page.runs.length === 0) note("No runs match.");
  else {
    const printRow = startTable(HEADING, page.runs.map(cellsOf));
    for await (const run of atPaceOfOutput(all())) printRow(cellsOf(run));
  }
  if (page.cursor && left === 0) note("There are older ones. --limit or --all shows them.");
}

function cellsOf(run: RunInfo): string[] {
  const { status, error, sessionId, lane, runId, actor = "", totalTokens, costUsd = 0, unpricedTokens } = run;
  return [
    describeTime(run.endedAt ?? run.startedAt),
    error ? `${status} (${error.code})` : status,
    lane === "main" ? sessionId : `${sessionId} (${run.subagent ? "subagent" : `lane ${lane}`})`,
    runId,
    actor,
    totalTokens === undefined
      ? ""
      : describeUsage(totalTokens, costUsd) + (costUsd > 0 && unpricedTokens ? "+" : ""),
  ];
}
