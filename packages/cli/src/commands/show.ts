import { type Command, Option } from "commander";
import {
  BACKGROUND_CONTEXT,
  type Entry,
  MAIN_LANE,
  modelName,
  type Repo,
  readSnapshots,
  type Session,
  sessionName,
} from "keelson";
import { PAGE_BYTES, readTotalUsage, readTree, viewSession, waitsOfLanes } from "keelson/read";
import { releaseAdvice } from "../command-line.ts";
import { CommandError } from "../errors.ts";
import { jsonOption, onlyOne, sessionOption, storeOption } from "../options.ts";
import { atPaceOfOutput, outrunStalledReader, print, printJson, printJsonWith } from "../output.ts";
import { readLaunch, resumeAdvice } from "../run/launch-record.ts";
import { lanesNow, namedSession } from "../sessions.ts";
import { withStore } from "../store.ts";
import { oneLine } from "../text.ts";
import { describeSetAside, describeStatus, describeUsage } from "../view/describe.ts";
import { entryLines, stateLines, waitLines } from "../view/transcript.ts";
import { drawTree, summarize } from "../view/tree.ts";
import { waitAdvice } from "../view/waits.ts";
import { readStatus } from "../work.ts";

interface ShowFlags {
  readonly store: string;
  readonly session?: string;
  readonly lane?: string;
  readonly all?: boolean;
  readonly tree?: boolean;
  readonly json?: boolean;
}

/** Adds `keelson show`. */
export function addShow(program: Command): void {
  program
    .command("show")
    .description("print a session's conversation, and where its run stands")
    .argument("[session]", "the same as --session")
    .addOption(storeOption())
    .addOption(sessionOption("the session (default: the newest)"))
    .option("--lane <name>", "the lane (default: main)", onlyOne)
    .option("--all", "with compacted history, thinking and whole tool results")
    .addOption(new Option("--tree", "draw every branch, one entry a line").conflicts(["lane", "all"]))
    .addOption(jsonOption())
    .action((argument: string | undefined, flags: ShowFlags) =>
      withStore(flags.store, { create: false }, async (repo) => {
        const id = namedSession(argument, flags) ?? (await newest(repo));
        outrunStalledReader();
        await viewSession(repo, id, (session) => (flags.tree ? showTree : showLane)(session, flags));
      }),
    );
}

async function newest(repo: Repo): Promise<string> {
  const [session] = await repo.list({ order: "newest", limit: 1 });
  if (!session) throw new CommandError("This store has no sessions. Start one with run or chat.");
  return session.id;
}

async function showTree(session: Session, { json }: ShowFlags): Promise<void> {
  const entries = await readTree(session, { summarize }, BACKGROUND_CONTEXT);
  if (json) return printJson({ sessionId: session.id, entries });
  for (const line of drawTree(entries)) print(line);
}

async function showLane(session: Session, flags: ShowFlags): Promise<void> {
  const lanes = await lanesNow(session);
  const wanted = flags.lane ?? MAIN_LANE;
  const names = lanes.map(({ name }) => name);
  if (flags.lane && !names.includes(wanted)) {
    throw new CommandError(`This session has no lane "${wanted}". It has: ${names.join(", ")}.`);
  }
  const [snapshot] = names.includes(wanted)
    ? await readSnapshots(session, { now: Date.now(), lane: wanted, transcriptBytes: PAGE_BYTES })
    : [];
  const setAside = lanes[0]?.setAside;
  const entries = walkHistory(session, snapshot?.tipId ?? null, flags);
  const name = await session.getValue(sessionName);
  const usage = await readTotalUsage(session, BACKGROUND_CONTEXT);
  const status = await readStatus(session, lanes);
  const others = lanes.filter((lane) => lane.name !== wanted);
  if (flags.json) {
    const { transcript, transcriptCut: _onlyOfSnapshot, ...state } = snapshot ?? {};
    const fields = { sessionId: session.id, name, status, setAside, usage, ...state, lanes: names };
    return transcript ? printJsonWith(fields, "transcript", entries) : printJson(fields);
  }

  const model = snapshot?.configuration.model;
  const facts = [
    status,
    model?.provider && modelName(model),
    describeUsage(usage.totalTokens, usage.costUsd),
  ];
  print(
    oneLine(`Session ${session.id}${name ? ` (${name})` : ""}: ${facts.filter(Boolean).join(", ")}`),
    "bold",
  );
  for (const lane of others) print(oneLine(`Also lane ${lane.name}: ${describeStatus(lane.status)}`), "dim");
  print("");
  let isFirst = true;
  for await (const entry of atPaceOfOutput(entries)) {
    if (isFirst && entry.parentId) print("Earlier entries were compacted. --all shows them.", "dim");
    isFirst = false;
    for (const line of entryLines(entry, model, flags.all)) print(...line);
  }
  for await (const line of atPaceOfOutput(snapshot ? stateLines(snapshot) : [])) print(...line);
  const shown = new Set([wanted, ...(snapshot?.operation?.waits ?? []).map(({ lane }) => lane)]);
  const waits = waitsOfLanes(lanes);
  for (const line of waits.filter(({ lane }) => !shown.has(lane)).flatMap(waitLines)) print(...line);
  const ref = { store: flags.store, session: session.id };
  if (setAside) {
    print(`\n${describeSetAside(setAside)}`, "red");
    print(releaseAdvice(ref));
  } else if (status !== "idle" && status !== "undelivered") {
    print("");
    for (const advice of waits.flatMap((wait) => waitAdvice(wait, ref))) print(advice);
    print(resumeAdvice(ref, await readLaunch(session)));
  }
}

/** The entries come from the store, since a snapshot leaves out what is large. */
async function* walkHistory(
  session: Session,
  tipId: string | null,
  { all }: ShowFlags,
): AsyncIterable<Entry> {
  if (tipId === null) return;
  yield* session.walkBranch({
    from: tipId,
    order: "oldestFirst",
    stopAtType: all ? undefined : "compaction",
  });
}
