import { Console } from "node:console";
import { type Command, Option } from "commander";
import {
  AgentHarness,
  type Attribution,
  type LaneSnapshot,
  MAIN_LANE,
  modelName,
  newId,
  type Repo,
  readSnapshots,
  type Session,
  SessionNotFound,
  StoreNotFound,
} from "keelson";
import { lanePins } from "keelson/core";
import { PAGE_BYTES, readSetAside } from "keelson/read";
import { type LoadedAgent, loadAgent } from "../agent/load-agent.ts";
import { releaseAdvice, type SessionRef } from "../command-line.ts";
import { CommandError } from "../errors.ts";
import { type AgentFlags, addAgentOptions, sessionOption, storeOption } from "../options.ts";
import { note } from "../output.ts";
import { onlyPending } from "../sessions.ts";
import { openStore } from "../store.ts";
import { lanesWithMessages } from "../work.ts";
import { checkLaunch, type Purpose } from "./check-launch.ts";
import { checkContinuity } from "./continuity.ts";
import { omittedFlags, readLaunch, recordLaunch } from "./launch-record.ts";
import { Runs } from "./runs.ts";

/** The flags of every command that calls a model. */
export interface LaunchFlags extends AgentFlags, Attribution {
  readonly store: string;
  readonly session?: string;
  readonly json?: boolean;
  readonly step?: boolean;
  readonly force?: boolean;
}

/** A harness on a session, with what was there before it. */
export interface Launched {
  readonly harness: AgentHarness;
  readonly flags: LaunchFlags & SessionRef;
  readonly lanes: readonly LaneSnapshot[];
  readonly runs: Runs;
}

/** Adds the options that name a session and its agent. */
export function addLaunchOptions(command: Command, sessionHelp: string): Command {
  return addAgentOptions(command.addOption(storeOption()).addOption(sessionOption(sessionHelp)));
}

/** `--step`. */
export function stepOption(): Option {
  return new Option("--step", "stop before each step, as a debugger does");
}

/** `--force`. */
export function forceOption(): Option {
  return new Option("--force", "go on even with other tools or another model than the run had");
}

/** Puts an agent on a session for the length of `use`. Whatever can be refused is, before the first write. */
export async function launch(
  purpose: Purpose,
  given: LaunchFlags,
  use: (launched: Launched) => Promise<void>,
): Promise<void> {
  // What an agent logs would pass for a part of the answer, or break the stream of JSON.
  globalThis.console = new Console(process.stderr);
  const creates = purpose === "run" || purpose === "chat";
  const unlessNew = (error: unknown) => {
    if (creates && (error instanceof StoreNotFound || error instanceof SessionNotFound)) return undefined;
    throw error;
  };
  let repo = await openStore(given.store, { create: false }).catch(unlessNew);
  let agent: LoadedAgent | undefined;
  let harness: AgentHarness | undefined;
  try {
    const id = given.session ?? (creates ? newId() : await onlyPending(repo as Repo, purpose));
    const flags = { ...given, session: id };
    const existing = await repo?.open(id).catch(unlessNew);
    const setAside = existing && (await readSetAside(existing));
    if (setAside)
      throw new CommandError(`Session "${id}" is set aside. ${setAside.reason} ${releaseAdvice(flags)}`);
    const lanes = existing ? await readOverview(existing) : [];
    const record = existing && (await readLaunch(existing));
    const queued = existing ? await lanesWithMessages(existing) : [];
    checkLaunch(purpose, flags, lanes, record, queued);

    agent = await agentFor(flags, existing, lanes);
    repo ??= await openStore(flags.store, { create: true });
    const session = existing ?? (await repo.create({ id }));
    const concerns = ({ lane }: { lane: string }) => purpose === "resume" || lane === MAIN_LANE;
    const { options, switched } = await checkContinuity(session, lanes.filter(concerns), agent, flags.force);
    const created = await AgentHarness.create({
      ...options,
      session,
      drive: flags.step ? "manual" : "automatic",
    });
    harness = created.harness;

    const leftAlone = created.open
      .filter((open) => !concerns({ lane: (purpose !== "compact" && open.reportsTo) || open.lane }))
      .map(({ operationId }) => operationId);
    const runs = new Runs(harness, await speakersAmong(session, lanes.filter(concerns)), leftAlone);
    for (const lane of switched) await (await harness.lane(lane)).setModel(agent.options.model);
    const summarises = purpose === "compact" || created.open.some(({ kind }) => kind !== "run");
    if (!summarises) {
      const omitted = omittedFlags(record, flags).join(" and ");
      if (omitted) note(`This session last ran with ${omitted}, which this run is without.`, "yellow");
      await recordLaunch(session, flags);
    }
    // A pin would otherwise win over `--model`.
    const { provider, id: modelId } = agent.options.model;
    if (modelName(await harness.getModel()) !== modelName({ provider, modelId })) {
      await harness.setModel(agent.options.model);
    }
    await use({ harness, flags, lanes, runs });
  } finally {
    await harness?.close();
    await Promise.all([agent?.close(), repo?.close()]);
  }
}

/** Every lane's snapshot. Only that of `main` has more than the end of its transcript. */
async function readOverview(session: Session): Promise<LaneSnapshot[]> {
  const now = Date.now();
  const lanes = await readSnapshots(session, { now, transcriptBytes: 0 });
  const others = lanes.filter(({ lane }) => lane !== MAIN_LANE);
  const main = await readSnapshots(session, { now, lane: MAIN_LANE, transcriptBytes: PAGE_BYTES });
  return [...main, ...others];
}

/** `main`, and those of the lanes that are no subagent's. */
async function speakersAmong(session: Session, lanes: readonly LaneSnapshot[]): Promise<string[]> {
  const speakers = [MAIN_LANE];
  for (const { lane } of lanes) if (!(await session.getValue(lanePins(lane)))?.profile) speakers.push(lane);
  return speakers;
}

async function agentFor(
  flags: LaunchFlags,
  session: Session | undefined,
  lanes: readonly LaneSnapshot[],
): Promise<LoadedAgent> {
  const pinned = (await session?.getValue(lanePins(MAIN_LANE)))?.model;
  const used = lanes.filter(({ configuration }) => configuration.model.provider !== "");
  const last = used.find(({ lane }) => lane === MAIN_LANE) ?? used[0];
  const kept = pinned && !flags.model ? modelName(pinned) : undefined;
  const agent = await loadAgent({ ...flags, model: flags.model ?? kept }, last?.configuration.model);
  if (kept) note(`This session is pinned to ${kept}. --model changes that.`, "dim");
  return agent;
}
