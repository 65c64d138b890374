// A host or a cluster node of one release, in a process of its own. Its parent makes its calls, and all that its model,
// tools and handlers do goes to a ledger outside the store.
import { appendFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const { library, isOld, backend, location, ledger, isCaller } = JSON.parse(process.argv[2]);
const keelson = await import(pathToFileURL(library).href);
const { defineTool, messageText, systemClock } = keelson;

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
/** The old release lives an hour ago, so what it puts off for a few minutes is due when the new one starts. */
const clock = { ...systemClock, now: () => Date.now() - (isOld ? HOUR : 0) };

const write = (record) => appendFileSync(ledger, `${JSON.stringify(record)}\n`);
const note = (sessionId, what, key) => write({ sessionId, line: `${isOld ? "old" : "new"} ${what}`, key });

let unstick;
const stuck = new Promise((resolve) => {
  unstick = resolve;
});

function toolsOf(sessionId) {
  const tool = (name, execute, more) =>
    defineTool({ name, description: name, parameters: { type: "object" }, execute, ...more });
  const effect = (name, call) => {
    note(sessionId, name, call.invocationId);
    return `${name} done`;
  };
  /** The old release does not live to see its end. */
  const slowEffect = (name, call) => Promise.all([effect(name, call), isOld && stuck]).then(([done]) => done);
  const refund = tool("refund", (_, call) => effect("refund", call), { approval: true });
  const ship = async (_, call) =>
    `${await call.step("pack", () => effect("pack", call))}, ${await slowEffect("post", call)}`;
  const bill = async (_, call) => {
    await call.step("invoice", () => effect("invoice", call));
    // In 0.1.0 a tool waited like this. The changelog says to use `waitFor` instead.
    call.suspend?.({ reason: "retry", attempt: 1, nextAttemptAt: clock.now() + DAY });
    return `paid ${await call.waitFor("paid")}`;
  };
  return [
    refund,
    tool("rebate", (_, call) => effect("rebate", call), { approval: true, approvalTimeoutMs: 10 * MINUTE }),
    tool("charge", (_, call) => slowEffect("charge", call)),
    tool("ship", ship, { replay: "safe" }),
    tool("bill", bill, { replay: "safe" }),
    keelson.subagent({ name: "clerk", description: "clerk", tools: [refund] }),
  ];
}

const busy = (delayMs) => ({
  error: { message: "Busy", status: 429, retryable: true, retryAfter: { delayMs } },
});
/** What the provider does with these messages before the upgrade. */
const TROUBLES = {
  "busy for minutes": busy(10 * MINUTE),
  "busy for a day": busy(DAY),
  "answer later": { deferred: "job-1" },
  "answer slowly": { text: "Half an answ", hang: true },
};

/** It calls the tool that "call NAME" names, and else repeats what it was last told. It refuses a malformed request. */
function modelsOf(sessionId) {
  const respond = ({ messages }) => {
    const text = messageText(messages.at(-1));
    note(sessionId, `request: ${text}`);
    if (text.startsWith("call "))
      return { toolCalls: [{ name: text.slice(5), args: { task: "call refund" } }] };
    return (isOld && TROUBLES[text]) || `re: ${text}`;
  };
  const polls = ({ handle }) => {
    note(sessionId, `poll: ${handle.id}`);
    return "the later answer";
  };
  return keelson.scriptedModels(respond, { polls });
}

const [toolless, refusing] = [new Set(), new Set()];
const opened = new Map();
const application = {
  onOpen: (harness, sessionId) => void opened.set(sessionId, harness),
  agent: (sessionId) => ({
    models: modelsOf(sessionId),
    tools: toolless.has(sessionId) ? [] : toolsOf(sessionId),
    limits: { abortGraceMs: HOUR },
    retry: { baseDelayMs: 0 },
    clock,
  }),
  onResult({ kind, finalMessage, runId }, sessionId) {
    if (refusing.has(sessionId)) {
      write({ sessionId, refused: runId });
      throw new Error("The webhook is down.");
    }
    note(sessionId, kind === "completed" ? `result: ${messageText(finalMessage)}` : `result ${kind}`, runId);
  },
  ...(isOld ? {} : { onWait: ({ invocationId }, sessionId) => write({ sessionId, told: invocationId }) }),
  idleMs: 0,
};
const onError = ({ name, message }, sessionId) => write({ sessionId, isOld, error: `${name}: ${message}` });
const host =
  backend === "cluster"
    ? await keelson.createCluster({ url: location, onError, ...(isCaller ? {} : application) })
    : keelson.createHost({
        repo: await keelson[`${backend}Repo`](location),
        onError,
        clock,
        // `onWait` hears of an old release's waits at the scan after their sessions were first opened.
        scanMs: isOld ? undefined : 100,
        ...application,
      });

async function withSession(sessionId, options, work) {
  const session = await host.repo.open(sessionId, options);
  return work(session).finally(() => session.close());
}

/** What the parent can call, beside the host's own methods. */
const CALLS = {
  /** The open operation of the main lane, as it is stored. */
  operation: (sessionId) =>
    withSession(sessionId, { readOnly: true }, async (session) => {
      const lanes = await keelson.readSnapshots(session, { now: clock.now() });
      return lanes.find(({ lane }) => lane === "main")?.operation;
    }),
  pending: async () => (await host.repo.list({ pending: true })).map(({ id }) => id),
  due: async () =>
    (await host.repo.scanIndex({ prefix: `due/${"0".repeat(16)}/` })).map((row) => row.sessionId),
  isOpen: (sessionId) => opened.get(sessionId)?.session.closing.aborted === false,
  async answer(...send) {
    return keelson.unwrap(await host.send(...send)).answer();
  },
  setValue: (sessionId) =>
    withSession(sessionId, { create: true }, (session) => session.setValue(keelson.value("app"), 1)),
  deleteSession: (sessionId) => host.repo.delete(sessionId),
  importSession: (sessionId) => host.repo.import(sessionId, []),
  dropTools: (sessionId) => void toolless.add(sessionId),
  refuseResults: (sessionId) => void refusing.add(sessionId),
  unstick: () => unstick(),
};

process.on("message", async ({ number, method, args }) => {
  try {
    const returned = await (CALLS[method] ?? host[method].bind(host))(...args);
    process.send({ number, value: returned?.ok === undefined ? returned : keelson.unwrap(returned) });
  } catch ({ name, message }) {
    process.send({ number, error: { name, message } });
  }
});
process.on("disconnect", () => process.exit());
process.send({ number: 0 });
