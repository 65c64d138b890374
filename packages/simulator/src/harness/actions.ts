import { applyEvent, type Models, type Outcome } from "@keelson/core";
import type {
  AgentLane,
  CompactionResult,
  NavigationResult,
  QueueResult,
  ResumeResult,
  RunResult,
  Tool,
} from "@keelson/runtime";
import type { Context } from "@keelson/session";
import { newInput, tokenOf } from "../application/marks.ts";
import { MODELS } from "../application/provider.ts";
import type { Process } from "../world/process.ts";
import type { World } from "../world/world.ts";
import { type Act, actOn, type LaneCall, repeatable, someSender } from "./act.ts";
import { someModels, someTools } from "./attach.ts";
import { checkAbortWasAsked, checkAnswer, checkNavigation } from "./replies.ts";
import { deliver, resolve, SCHEDULES, schedule, signal, unschedule } from "./wait-actions.ts";

type Started = RunResult | CompactionResult | NavigationResult;

const OUTPUT = { type: "object", required: ["done"] };

export type ActionName = keyof typeof ACTIONS;

/**
 * What users and hosts do, each with its weight. An action gets the run, `call` (which makes a public call on the
 * chosen lane) and what the disk says of that lane.
 */
const ACTIONS = {
  prompt: [10, prompt],
  accept: [2, accept],
  continue: [1, continueRun],
  compact: [2, (act) => operation(act, "compact", (lane, id, context) => lane.compact(id, context))],
  navigate: [2, navigate],
  send: [6, send],
  repeat: [3, ({ world, run, owner }) => world.pick(run.repeatable)?.(owner)],
  steer: [4, (act) => queue(act, "steer")],
  followUp: [2, (act) => queue(act, "followUp")],
  nextRun: [1, (act) => queue(act, "nextRun")],
  appendMessage: [1, appendMessage],
  appendCustomEntry: [1, appendCustomEntry],
  cancelQueued: [2, cancelQueued],
  abort: [2, abort],
  requestAbort: [2, requestAbort],
  decide: [6, (act) => decide(act, act.world.pick(act.records.callsThatAre("awaiting_approval")))],
  signal: [6, signal],
  resolve: [4, (act) => resolve(act, act.world.pick(act.records.callsThatAre("awaiting_result")))],
  schedule: [2, schedule],
  unschedule: [1, (act) => unschedule(act, act.world.pick(SCHEDULES))],
  deliver: [3, deliver],
  resume: [4, (act) => goOn(act, "resume")],
  drive: [2, drive],
  waitForIdle: [1, ({ call }) => call("waitForIdle", (lane, context) => lane.waitForIdle(context))],
  recordUsage: [1, ({ call }) => call("recordUsage", (lane) => lane.recordUsage({ input: 7 }))],
  watch: [3, watch],
  setModel: [1, ({ call, world }) => call("setModel", (lane) => lane.setModel(world.pick(MODELS)))],
  setActiveTools: [1, setActiveTools],
  setTools: [1, ({ run, owner }) => setTools(owner, someTools(run, owner))],
  setModels: [1, ({ run, owner }) => setModels(owner, someModels(run, owner))],
} satisfies Record<string, [weight: number, perform: (act: Act) => void]>;

/** The actions of one run, each as often as its weight there. */
export function actionDeck(world: World) {
  return Object.entries(ACTIONS).flatMap(([name, [weight]]) =>
    Array<ActionName>(weight * (name === "prompt" ? 1 : world.intensity(name))).fill(name as ActionName),
  ) as [ActionName, ...ActionName[]];
}

export function perform(action: ActionName, act: Act) {
  act.world.count("actions", action);
  ACTIONS[action][1](act);
}

function someEntry({ world, records }: Act) {
  return world.pick([null, ...records.entries.keys()]);
}

function promptRequest(act: Act) {
  const { world } = act;
  const { token, text } = newInput(world);
  const request = {
    kind: "prompt" as const,
    prompt: text,
    ...someSender(world),
    at: world.chance(0.05) ? someEntry(act) : undefined,
    output: world.chance(0.1) ? OUTPUT : undefined,
    limits: world.chance(0.1) ? world.pick([{ maxTurns: 1 }, { maxTokens: 100 }]) : undefined,
  };
  act.promises.sending(token, request);
  return request;
}

const newOperation = (world: World) => ({ operationId: `op${world.serial()}` });

function operation(
  act: Act,
  method: string,
  start: (lane: AgentLane, id: { operationId: string }, context: Context) => Promise<Started>,
  heard?: (outcome: Outcome) => void,
) {
  const id = newOperation(act.world);
  const make: LaneCall<Started> = (lane, context) => start(lane, id, context);
  repeatable(act, `${method}(${id.operationId})`, make, (outcome) => {
    heard?.(outcome);
    act.promises.outcome(outcome);
    checkAbortWasAsked(act, outcome);
  });
}

function prompt(act: Act) {
  const request = promptRequest(act);
  operation(
    act,
    "prompt",
    (lane, id, context) => lane.prompt({ ...request, ...id }, context),
    // A manual drive that is parked has been accepted too.
    () => act.promises.input(tokenOf(request.prompt)),
  );
}

function accept(act: Act) {
  const request = { ...promptRequest(act), ...newOperation(act.world) };
  const make = (lane: AgentLane, context: Context) => lane.accept(request, context);
  repeatable(act, `accept(${request.operationId})`, make, () => act.promises.input(tokenOf(request.prompt)));
}

function continueRun(act: Act) {
  const at = act.world.pick([undefined, someEntry(act)]);
  operation(act, "continue", (lane, id, context) => lane.continue({ at, ...id }, context));
}

function navigate(act: Act) {
  const options = { summarize: act.world.chance(0.6), label: "Here" };
  const target = someEntry(act);
  operation(
    act,
    "navigateTree",
    (lane, id, context) => lane.navigateTree(target, { ...options, ...id }, context),
    (outcome) => checkNavigation(act, outcome, target, options.summarize),
  );
}

function send(act: Act) {
  const { world, promises } = act;
  const [{ token, text }, from] = [newInput(world), someSender(world)];
  const isDelayed = world.chance(0.25 * world.intensity("delayed messages"));
  const notBefore = isDelayed ? world.now + world.pick([0, 20, 150, 2000]) : undefined;
  const whenBusy = world.pick(["steer", "followUp"]);
  const asks = () => world.chance(0.1 * world.intensity("runs of their own"));
  const at = asks() || asks() ? someEntry(act) : undefined;
  const terms = { at, output: asks() ? OUTPUT : undefined, limits: asks() ? { maxTurns: 1 } : undefined };
  const options = { id: token, whenBusy, drive: world.chance(0.9), notBefore, ...terms, ...from };
  promises.sending(token, options);
  const make = (lane: AgentLane, context: Context) => lane.send(text, options, context);
  repeatable(act, `send(${token})`, make, (receipt, by) => {
    promises.input(token);
    act.run.queued.push({ token, name: act.name, entryId: receipt.entryId });
    by.call(`answer(${token})`, receipt.answer, (result) => {
      promises.outcome(result);
      checkAnswer(act, result, receipt.entryId);
    });
  });
}

function appendCustomEntry(act: Act) {
  const customType = act.world.pick(["shown", "odd", "hidden"]);
  addInput(act, "appendCustomEntry", newInput(act.world), (lane, text, context) =>
    lane.appendCustomEntry(customType, text, context),
  );
}

function appendMessage(act: Act) {
  addInput(act, "appendMessage", newInput(act.world), (lane, text, context) =>
    lane.appendMessage(text, context),
  );
}

function queue(act: Act, method: "steer" | "followUp" | "nextRun") {
  const [input, from] = [newInput(act.world), someSender(act.world)];
  act.promises.sending(input.token, from);
  addInput(act, method, input, (lane, text, context) => lane[method](text, from, context));
}

function addInput(
  { run, promises, name, call }: Act,
  method: string,
  { token, text }: { readonly token: string; readonly text: string },
  add: (lane: AgentLane, text: string, context: Context) => Promise<QueueResult>,
) {
  const make = (lane: AgentLane, context: Context) => add(lane, text, context);
  call(`${method}(${token})`, make, ({ entryId }) => {
    promises.input(token);
    run.queued.push({ token, name, entryId });
  });
}

function cancelQueued({ run, world, promises, owner }: Act) {
  const item = world.pick(run.queued.slice(-3));
  if (!item) return;
  const { token, name, entryId } = item;
  promises.cancelling.add(token);
  const make = (lane: AgentLane, context: Context) => lane.cancelQueued(entryId, context);
  actOn(run, owner, name).call(`cancelQueued(${token})`, make, (answer) => {
    if (answer === "cancelled") promises.cancelled.add(token);
  });
}

function abort({ world, call, promises, name }: Act) {
  promises.aborting.add(name);
  const keepBackground = world.chance(0.3);
  call(
    `abort(${keepBackground})`,
    (lane, context) => lane.abort({ keepBackground }, context),
    (result) => {
      promises.aborted.add(result.runId);
      promises.outcome(result);
    },
  );
}

function requestAbort({ world, call, promises, head, name }: Act) {
  promises.aborting.add(name);
  const operationId = world.chance(0.7) ? (head?.operationId ?? head?.lastOperationId) : undefined;
  call(
    `requestAbort(${operationId})`,
    (lane, context) => lane.requestAbort({ operationId }, context),
    ({ operationId: id, background = [] }) => {
      for (const stopped of [{ id }, ...background]) promises.aborted.add(stopped.id);
    },
  );
}

export function decide({ world, call, promises, records }: Act, invocationId: string | undefined) {
  if (!invocationId) return;
  const method = world.chance(0.7) ? "approve" : "deny";
  if (method === "approve") promises.approving.add(invocationId);
  const asked = records.call(invocationId);
  const isEdit = method === "approve" && world.chance(0.4);
  const options = isEdit && asked && "args" in asked ? { args: { ...asked.args, edit: world.serial() } } : {};
  const make = (lane: AgentLane, context: Context) => lane[method](invocationId, options, context);
  call(`${method}(${invocationId}${isEdit ? ", edited" : ""})`, make, (decision) =>
    promises.decision(invocationId, decision),
  );
}

export function goOn({ call, promises }: Act, method: "resume" | "executeAction" | "runToCompletion") {
  call(
    method,
    (lane, context): Promise<ResumeResult> => lane[method](context),
    (outcome) => promises.outcome(outcome),
  );
}

function drive({ world, call, promises, head }: Act) {
  const operationId = head?.operationId ?? head?.lastOperationId ?? "none";
  const options = { operationId, waitForRetry: world.chance(0.5), pollDeferred: world.chance(0.5) };
  const make = (lane: AgentLane, context: Context) => lane.drive(options, context);
  call(`drive(${Object.values(options)})`, make, (outcome) => promises.outcome(outcome));
}

function setActiveTools({ run, world, owner, call }: Act) {
  run.witness.hasLackedTools = true;
  const names = (owner.options.tools ?? []).map(({ name }) => name).filter(() => world.chance(0.7));
  call(`setActiveTools(${names})`, (lane) => lane.setActiveTools(names));
}

export function setTools(owner: Process, tools: readonly Tool[]) {
  owner.options = { ...owner.options, tools };
  owner.call(`setTools(${tools.map(({ name }) => name)})`, () => owner.harness.setTools(tools));
}

export function setModels(owner: Process, models: Models) {
  owner.options = { ...owner.options, models };
  owner.call("setModels", () => owner.harness.setModels(models));
}

function watch({ world, owner, name, call }: Act) {
  const slow = world.chance(0.3);
  call(
    "watch",
    (lane) => lane.watch(),
    ({ snapshot, start, unsubscribe }) => {
      const watcher = { name, snapshot, busy: false };
      owner.watchers.add(watcher);
      start(async (event) => {
        world.count("events", event.type);
        watcher.snapshot = applyEvent(watcher.snapshot, event);
        watcher.busy = true;
        if (slow) await owner.sleep(world.between(0, 6));
        watcher.busy = false;
      });
      if (world.chance(0.1)) world.after(100, () => owner.watchers.delete(watcher) && unsubscribe(), owner);
    },
  );
}
