import {
  type Admission,
  addresses,
  admissionOf,
  beginCompaction,
  beginNavigation,
  beginRun,
  dueAtAcceptance,
  findCall,
  hasMarkedRun,
  historyLimit,
  type Limits,
  type Model,
  modelIdentity,
  modelName,
  ProviderContext,
  planCompaction,
  readTranscript,
  refuseIfHistoryFull,
} from "@keelson/core/internal";
import { type Context, errorMessage, frozen, InvalidInput } from "@keelson/session";
import { commit, type Transaction } from "../commit/committer.ts";
import type { LiveLane } from "../commit/live-lane.ts";
import { subagentsOf } from "../config/agents.ts";
import { requirePrice } from "../config/policies.ts";
import { LaneBusy, LaneMoved, MissingIdentities, NothingToCompact, OperationConflict } from "../errors.ts";
import { repeats } from "../input/fingerprint.ts";
import { attributeRun } from "./attribute.ts";
import { type CheckedRequest, checkRequest, type OperationRequest } from "./request.ts";

type Checked<Kind> = Extract<CheckedRequest, { kind: Kind }>;

/** Accepts a request in one commit, or finds that it was accepted before. It starts no work. */
export function accept(
  lane: LiveLane,
  input: OperationRequest,
  context: Context,
): Promise<{ readonly admission: Admission; readonly repeated: boolean }> {
  const { shared } = lane;
  const request = checkRequest(input, lane);
  // An id is unique among all lanes, and a parent is on another.
  const sharable = request.kind === "run" && !request.operationId && !request.parent;
  const planner = async (tx: Transaction) => {
    const earlier = request.operationId && (await earlierAdmission(lane, request, context));
    if (earlier) return { admission: earlier, repeated: true };
    if (request.kind === "run" && request.unknown) throw request.unknown;
    if (request.kind === "run") requireTip(tx, request.ifTip);
    if (tx.state.operation) throw new LaneBusy(lane.name, tx.state.operation.meta.id);
    if (shared.draining) throw shared.draining;

    if (request.kind === "run") await acceptRun(tx, request, context);
    else if (request.kind === "compaction") acceptCompaction(tx, request);
    else await acceptNavigation(tx, request, context);
    return { admission: frozen(admissionOf(tx)), repeated: false };
  };
  return commit(lane, context, planner, sharable);
}

/** How a request was admitted, if it was before. @throws OperationConflict if another request has its id. */
export async function earlierAdmission(
  lane: LiveLane,
  { operationId = "", fingerprint }: Pick<CheckedRequest, "operationId" | "fingerprint">,
  context: Context,
): Promise<Admission | undefined> {
  const earlier = await lane.shared.session.getValue(addresses.admission(operationId), context);
  if (!earlier) return undefined;
  const { fingerprint: first, limits: _, ...admission } = earlier;
  if (!repeats(first, fingerprint) || admission.lane !== lane.name) throw new OperationConflict(operationId);
  return frozen(admission);
}

async function acceptRun(tx: Transaction, request: Checked<"run">, context: Context): Promise<void> {
  const { shared } = tx.lane;
  const model = requireRunnable(tx.lane, request.limits);
  if (request.parent) {
    const parent = shared.lanes.get(request.parent.lane);
    const running =
      parent && findCall(parent.state, request.parent.invocationId)?.status === "effect_pending";
    if (!running || parent.state.operation?.state.control.status !== "running") {
      throw new InvalidInput(
        "The parent call has ended or was aborted. Pass the `call` of a tool that is running.",
      );
    }
  }
  const branch = await readOtherBranch(tx, request.at, context);
  const who = await attributeRun(tx, request, branch, context);
  const queued = dueAtAcceptance(tx.state.inbox, shared.config, who).some(
    ({ body }) => body.type === "message",
  );
  if (
    !queued &&
    request.messages.length === 0 &&
    !(request.continues && showsAnything(tx.lane, model, branch))
  ) {
    const problem = request.continues ? "There is no history to continue from" : "The prompt is empty";
    throw new InvalidInput(`${problem}. Prompt with some text, an image or a message.`);
  }
  beginRun(tx, { ...request, ...who, branch });
  refuseIfHistoryFull(tx);
}

/** Whoever judged a branch can so be sure that nothing was added to it, or is about to be. @throws LaneMoved */
export function requireTip(tx: Transaction, ifTip: string | null | undefined): void {
  const { name, operation, tipId } = tx.state;
  if (ifTip !== undefined && (operation || hasMarkedRun(tx) || tipId !== ifTip)) throw new LaneMoved(name);
}

/** The transcript of the entry that a run is to start from, unless that is the tip. @throws EntryNotFound */
export function readOtherBranch(
  { lane: { shared }, state }: Transaction,
  at: string | null | undefined,
  context: Context,
) {
  if (at === undefined || at === state.tipId) return undefined;
  return readTranscript(shared.session, at, shared.entryMemory(), context);
}

/** As `requireIdentities`, for a run, whose cap on cost binds its fallbacks and its subagents too. */
export function requireRunnable(lane: LiveLane, limits: Limits): Model {
  const { shared } = lane;
  const model = requireIdentities(lane, lane.configuration.activeToolNames, limits);
  const subagents = subagentsOf(shared.config.agents, lane.state.pins.profile);
  const theirs = subagents.flatMap(({ model, fallback }) => [model, ...fallback]);
  for (const other of [...(lane.agent?.fallback ?? []), ...theirs]) {
    const found = shared.findModel(modelIdentity(other));
    if (found) requirePrice(limits, found);
  }
  return model;
}

function showsAnything(lane: LiveLane, model: Model, branch = lane.transcript): boolean {
  const context = new ProviderContext(model, lane.shared.config.projectors);
  try {
    return branch.some((entry) => {
      context.addEntry(entry);
      return context.size().tokens > 0;
    });
  } catch {
    // The run meets the same throw of a projector, and fails with it.
    return true;
  }
}

function acceptCompaction(tx: Transaction, request: Checked<"compaction">): void {
  const { lane } = tx;
  const model = requireIdentities(lane, []);
  const { projectors, compaction, limits } = lane.shared.config;
  let context: ProviderContext;
  try {
    context = tx.contextFor(model);
  } catch (cause) {
    throw new InvalidInput(`An entry projector failed (${errorMessage(cause)}). Mend it, then compact.`, {
      cause,
    });
  }
  const tokensBefore = context.size(lane.settings.preambleTokens).tokens;
  const room = { contextWindow: model.contextWindow, maxBytes: historyLimit(limits), scale: context.scale };
  const keepFrom = planCompaction(lane.transcript, projectors, "manual", compaction, room);
  if (keepFrom === undefined) throw new NothingToCompact(lane.name);
  const goal = { kind: "compaction", reason: "manual", keepFrom, tokensBefore } as const;
  beginCompaction(tx, request, { goal, customInstructions: request.customInstructions });
}

async function acceptNavigation(
  tx: Transaction,
  request: Checked<"navigation">,
  context: Context,
): Promise<void> {
  const { targetId, label, customInstructions } = request;
  const ancestorId = await commonAncestor(tx.lane, targetId, context);
  const summarize = request.summarize && ancestorId !== tx.state.tipId;
  if (summarize) requireIdentities(tx.lane, []);
  const task = { goal: { kind: "navigation", targetId, label, ancestorId }, customInstructions } as const;
  beginNavigation(tx, request, request, summarize ? task : undefined);
}

/**
 * The newest entry of the transcript that is also above the target, or null.
 * @throws EntryNotFound if there is no such target.
 */
async function commonAncestor(
  lane: LiveLane,
  targetId: string | null,
  context: Context,
): Promise<string | null> {
  const own = new Set(lane.transcript.map((entry) => entry.id));
  const oldestSeq = lane.transcript[0]?.seq ?? Number.POSITIVE_INFINITY;
  if (targetId === null || own.has(targetId)) return targetId;
  for await (const { id, seq } of lane.shared.session.walkBranch({ from: targetId }, context)) {
    if (own.has(id)) return id;
    if (seq <= oldestSeq) break;
  }
  return null;
}

/**
 * The lane's model.
 * @throws MissingIdentities if it or one of these tools is not registered, and InvalidInput if `limits` cannot bind it.
 */
export function requireIdentities(
  lane: LiveLane,
  toolNames: readonly string[],
  limits: Limits = lane.settings.operation.limits,
): Model {
  const identity = lane.configuration.model;
  const { agent } = lane;
  const model = agent && lane.shared.findModel(identity);
  const tools = toolNames.filter((name) => !agent?.tools.has(name));
  if (model) requirePrice(limits, model);
  if (model && tools.length === 0) return model;
  throw new MissingIdentities(lane.name, frozen({ tools, model: model ? undefined : modelName(identity) }));
}
