import { applyEvent } from "keelson";
import { MODELS } from "./provider.mjs";

const OUTPUT = { type: "object", required: ["done"] };

/**
 * What users and hosts do, each with its weight. An action gets the run, `call` (which makes a public call on the
 * chosen lane) and what the disk says of that lane.
 */
const ACTIONS = {
  prompt: [10, (act) => operation(act, promptRequest(act))],
  accept: [2, (act) => operation(act, promptRequest(act), "accept")],
  continue: [1, (act) => operation(act, { at: act.world.pick([undefined, someEntry(act)]) }, "continue")],
  compact: [2, (act) => operation(act, {}, "compact")],
  navigate: [2, navigate],
  send: [6, send],
  repeat: [3, ({ world, run, owner }) => world.pick(run.repeatable)?.(owner)],
  steer: [4, (act) => queue(act, "steer")],
  followUp: [2, (act) => queue(act, "followUp")],
  nextRun: [1, (act) => queue(act, "nextRun")],
  appendMessage: [1, (act) => queue(act, "appendMessage")],
  appendCustomEntry: [1, (act) => queue(act, "appendCustomEntry", act.world.pick(["shown", "hidden"]))],
  cancelQueued: [2, cancelQueued],
  abort: [
    2,
    ({ call, promises }) => call("abort", (lane, context) => lane.abort(context), abortHeard(promises)),
  ],
  requestAbort: [2, requestAbort],
  decide: [6, (act) => decide(act, act.world.pick(act.run.gatedCalls()))],
  resume: [4, (act) => goOn(act, "resume")],
  drive: [2, drive],
  waitForIdle: [1, ({ call }) => call("waitForIdle", (lane, context) => lane.waitForIdle(context))],
  recordUsage: [1, ({ call }) => call("recordUsage", (lane) => lane.recordUsage({ input: 7 }))],
  watch: [3, watch],
  setModel: [1, ({ call, world }) => call("setModel", (lane) => lane.setModel(world.pick(MODELS)))],
  setActiveTools: [1, setActiveTools],
  setTools: [1, ({ owner }) => register(owner, "tools", owner.someTools())],
  setModels: [1, ({ owner }) => register(owner, "models", owner.someModels())],
};

/** The actions of one run, each as often as its weight there. */
export function actionDeck(world) {
  return Object.entries(ACTIONS).flatMap(([name, [weight]]) =>
    Array(weight * (name === "prompt" ? 1 : world.intensity(name))).fill(name),
  );
}

/** What an action on this lane is given. */
export function actor(run, owner, name) {
  const { world, promises } = run;
  const { records } = run.disk;
  const callAs = (by, label, make, heard) =>
    by.call(`${name}.${label}`, async (context) => make(await laneOf(by, name), context), heard);
  const call = (...args) => callAs(owner, ...args);
  return { run, world, promises, records, owner, name, call, callAs, head: records.all("lane").get(name) };
}

export function perform(action, act) {
  act.world.count("actions", action);
  ACTIONS[action][1](act);
}

/** A lane that is at hand is called in the same tick, with no sync before it. */
async function laneOf(owner, name) {
  if (!owner.lanes.has(name)) owner.lanes.set(name, await owner.harness.lane(name));
  return owner.lanes.get(name);
}

function newInput(world) {
  const token = `in${world.serial()}`;
  return { token, text: world.chance(0.2) ? token + " wordy".repeat(200) : token };
}

function someEntry({ world, records }) {
  return world.pick([null, ...records.entries.keys()]);
}

function promptRequest(act) {
  const { world } = act;
  return {
    kind: "prompt",
    prompt: newInput(world).text,
    at: world.chance(0.05) ? someEntry(act) : undefined,
    output: world.chance(0.1) ? OUTPUT : undefined,
    limits: world.chance(0.1) ? world.pick([{ maxTurns: 1 }, { maxTokens: 100 }]) : undefined,
  };
}

/** Makes a call that is safe to repeat, and keeps it to be repeated by any later process. */
function repeatable({ run, owner, callAs }, label, make, heard) {
  const again = (by) => callAs(by, label, make, (value) => heard(value, by));
  run.repeatable.push(again);
  again(owner);
}

function operation(act, fields, method = "prompt", ...before) {
  const request = { ...fields, operationId: `op${act.world.serial()}` };
  const token = request.prompt?.split(" ")[0];
  const make = (lane, context) => lane[method](...before, request, context);
  repeatable(act, `${method}(${request.operationId})`, make, (value) => {
    // A manual drive that is parked has been accepted too.
    if (token) act.promises.input(token);
    if (method !== "accept") act.promises.outcome(value);
  });
}

function navigate(act) {
  operation(act, { summarize: act.world.chance(0.6), label: "Here" }, "navigateTree", someEntry(act));
}

function send(act) {
  const { world, promises } = act;
  const { token, text } = newInput(world);
  const options = { id: token, whenBusy: world.pick(["steer", "followUp"]), drive: world.chance(0.9) };
  const make = (lane, context) => lane.send(text, options, context);
  repeatable(act, `send(${token})`, make, (receipt, by) => {
    promises.input(token);
    act.run.queued.push({ token, name: act.name, entryId: receipt.entryId });
    by.call(`answer(${token})`, receipt.answer, (result) => promises.outcome(result));
  });
}

function queue({ run, world, promises, name, call }, method, ...before) {
  const { token, text } = newInput(world);
  const make = (lane, context) => lane[method](...before, text, context);
  call(`${method}(${token})`, make, ({ entryId }) => {
    promises.input(token);
    run.queued.push({ token, name, entryId });
  });
}

function cancelQueued({ run, world, promises, owner }) {
  const item = world.pick(run.queued.slice(-3));
  if (!item) return;
  const { token, name, entryId } = item;
  promises.cancelling.add(token);
  const make = (lane, context) => lane.cancelQueued(entryId, context);
  actor(run, owner, name).call(`cancelQueued(${token})`, make, (answer) => {
    if (answer === "cancelled") promises.cancelled.add(token);
  });
}

const abortHeard = (promises) => (result) => {
  promises.aborted.add(result.runId);
  promises.outcome(result);
};

function requestAbort({ call, promises, head }) {
  const id = head?.operationId ?? head?.lastOperationId ?? "none";
  call(
    `requestAbort(${id})`,
    (lane, context) => lane.requestAbort(id, context),
    () => promises.aborted.add(id),
  );
}

export function decide({ world, call, promises }, invocationId) {
  if (!invocationId) return;
  const method = world.chance(0.7) ? "approve" : "deny";
  if (method === "approve") promises.approving.add(invocationId);
  const make = (lane, context) => lane[method](invocationId, {}, context);
  call(`${method}(${invocationId})`, make, (decision) => promises.decision(invocationId, decision));
}

/** Calls `resume`, `executeAction` or `runToCompletion`. */
export function goOn({ call, promises }, method) {
  call(
    method,
    (lane, context) => lane[method](context),
    (outcome) => promises.outcome(outcome),
  );
}

function drive({ world, call, promises, head }) {
  const operationId = head?.operationId ?? head?.lastOperationId ?? "none";
  const options = { operationId, waitForRetry: world.chance(0.5), pollDeferred: world.chance(0.5) };
  const make = (lane, context) => lane.drive(options, context);
  call(`drive(${Object.values(options)})`, make, (outcome) => promises.outcome(outcome));
}

function setActiveTools({ world, owner, call }) {
  const names = owner.options.tools.map(({ name }) => name).filter(() => world.chance(0.7));
  call(`setActiveTools(${names})`, (lane) => lane.setActiveTools(names));
}

/** Replaces the tools or the models. */
export function register(owner, property, value) {
  owner.options = { ...owner.options, [property]: value };
  const label = property === "tools" ? `setTools(${value.map(({ name }) => name)})` : "setModels";
  owner.call(label, () =>
    property === "tools" ? owner.harness.setTools(value) : owner.harness.setModels(value),
  );
}

function watch({ world, owner, name, call }) {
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
