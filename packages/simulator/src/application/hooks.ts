import type { HookInvocation, HookMap, HookName } from "@keelson/runtime";
import { type Message, messageText } from "@keelson/session";
import { checkActsFor } from "../checks/actors.ts";
import { checkGiven, isOfReport } from "../checks/results.ts";
import type { HookCall } from "../checks/witness.ts";
import type { Run } from "../session/run.ts";
import type { Process } from "../world/process.ts";
import { Injected, never } from "../world/world.ts";
import { marksIn, newMark, wordsOf } from "./marks.ts";
import { summarise } from "./model.ts";

type Event<Name extends HookName> = HookMap[Name]["event"] & HookInvocation;
type Answer<Name extends HookName> = HookMap[Name]["result"] | undefined;

/** What each hook answers, now and then. */
const ANSWERS: { [Name in HookName]: (event: Event<Name>, run: Run) => Answer<Name> } = {
  before_drive: () => undefined,
  before_run: (_, { world }) => ({ messages: [newMark(world, "hook")] }),
  transform_context: ({ systemPrompt }, { world }) => ({
    systemPrompt: `Rule ${world.serial()}. ${systemPrompt}`,
  }),
  before_request: (_, { world }) => ({ streamOptions: { temperature: world.next() } }),
  before_payload: () => ({ payload: { checked: true } }),
  after_response: ({ message }, { world }) => ({
    message: replaced(message, /say\d+;/g, newMark(world, "hook")),
  }),
  before_tool: ({ args }, { world }) =>
    world.chance(0.5) ? { block: "No." } : { args: { ...args, more: world.serial() } },
  after_tool: ({ result }, { world }) =>
    world.pick([
      { details: { seen: true } },
      { content: newMark(world, "hook") },
      { isError: !result.isError },
    ]),
  before_compaction: decideSummary,
  before_navigation: decideSummary,
  before_run_end: (_, { world }) => ({ messages: [newMark(world, "hook")] }),
};

/** No hook may return any of these. */
const WRONG_ANSWERS = [false, "No.", [], { deny: true }];

function decideSummary(
  { runId, previousSummary, messages }: Event<"before_compaction" | "before_navigation">,
  run: Run,
) {
  if (run.world.chance(0.5)) return { decline: true };
  return { summary: summarise(run, runId, previousSummary, messages.map(wordsOf).join("\n")) };
}

function replaced<Some extends Message>(message: Some, pattern: RegExp, text: string): Some {
  return JSON.parse(JSON.stringify(message).replace(pattern, text));
}

/** A redactor gives the same answer every time, so this is added to whatever else `transform_context` answers. */
function hideSecrets({ messages }: Event<"transform_context">, answer: Answer<"transform_context">) {
  const hasSecret = (message: Message) => messageText(message).includes("secret");
  if (!messages.some(hasSecret)) return answer;
  return {
    ...answer,
    messages: messages.map((each) => (hasSecret(each) ? replaced(each, /secret\d+;/g, "") : each)),
  };
}

const isOf = <Name extends HookName>(name: Name, call: HookCall): call is HookCall<Name> =>
  call.name === name;

/** Notes a call of a hook, and checks what it is told. */
function begin(run: Run, call: HookCall) {
  const { name, event } = call;
  run.world.story?.tell(`hook ${name} of ${event.runId}`);
  run.witness.hookCalls(name, "invocationId" in event ? event.invocationId : event.runId).push(call);
  checkActsFor(run, event.runId, event, name);
  if (!isOf("after_tool", call) || isOfReport(call)) return;
  const { invocationId, toolName, args, result } = call.event;
  const text = messageText(result);
  // A checkpoint stands in for a result that is lost.
  if (!/^(Working|Late)/.test(text))
    checkGiven(run, invocationId, toolName, args.id, { text, isError: !!result.isError });
}

/** Notes that a hook has returned, and what it has thereby passed. */
function finish({ witness }: Run, call: HookCall) {
  call.state = "returned";
  let passed = "";
  if (isOf("transform_context", call)) call.answer = hideSecrets(call.event, call.answer);
  else if (isOf("after_response", call)) passed = wordsOf(call.answer?.message ?? call.event.message);
  else if (isOf("after_tool", call)) passed = call.answer?.content ? "" : messageText(call.event.result);
  for (const mark of marksIn(passed)) witness.unchecked.delete(mark);
}

/** Gives a harness hooks and listeners that are slow, hang, throw and answer wrongly. */
export function addHandlers(run: Run, owner: Process) {
  const { world, promises, witness } = run;
  const { hooks, events } = owner.harness;
  const addHook = <Name extends HookName>(name: Name) => {
    witness.hooks.add(name);
    hooks.on(name, async (event) => {
      if (owner.dead) return never();
      if (owner.stale) return undefined;
      const call: HookCall<Name> = { name, owner, event, state: "running" };
      begin(run, call);
      if (world.fault("hook hangs", 0.04)) await owner.sleep(1000);
      else if (!world.probing) await owner.sleep(world.between(0, 10));
      call.state = "failed";
      if (world.fault("hook throws", 0.05)) throw new Injected(`The hook threw. ${newMark(world, "fail")}`);
      // The callers of a drive would be rejected with an error that is not the simulator's own.
      if (name !== "before_drive" && world.fault("hook answers wrongly", 0.02))
        return world.pick(WRONG_ANSWERS) as Answer<Name>;
      // Summaries are few, so their hooks answer more often.
      if (!world.calm && world.chance(/compaction|navigation/.test(name) ? 0.6 : 0.2))
        call.answer = ANSWERS[name](event, run);
      finish(run, call);
      return call.answer;
    });
  };
  for (const name of Object.keys(ANSWERS) as HookName[])
    if (world.intensity(`hook ${name}`) >= 3) addHook(name);

  events.on("fault", ({ error }) => {
    world.check("only storage faults the harness", owner.mayFault, error);
    owner.diskBroke = true;
    world.after(world.between(0, 20), () => owner.stop(), owner);
  });
  events.on("handler_error", ({ handler, error }) => {
    world.check(
      "no call fails unexpectedly",
      /^The (hook|listener) threw|^It had not returned|^Its answer (is not|has the)/.test(error),
      `${handler}: ${error}`,
    );
  });
  if (world.intensity("listener that calls back") > 1) {
    events.on("approval_requested", async ({ invocationId }) => {
      if (world.probing || owner.dead) return;
      promises.approving.add(invocationId);
      const result = await owner.harness.approve(invocationId).catch(() => undefined);
      if (result?.ok && !owner.dead) promises.decision(invocationId, result.value);
    });
  }
  if (world.intensity("listeners") < 3) return;
  events.on(
    world.pick(["entry_added", "tool_end", "run_end", "operation_update", "run_suspend"]),
    async () => {
      await owner.lag("listener");
      if (world.fault("listener throws", 0.05)) throw new Injected("The listener threw.");
    },
  );
}
