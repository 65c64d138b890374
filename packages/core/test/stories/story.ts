import {
  classified,
  Draft,
  emptyLane,
  hydrateLanes,
  isDelegated,
  operationStatus,
  ProjectionCache,
  stateWrites,
  waitsOf,
  weigh,
} from "@keelson/core/internal";
import { BACKGROUND_CONTEXT, indexRow, memoryRepo } from "@keelson/session";
import { expect } from "vitest";
import { isWorkRow } from "../../../session/test/work-rows.ts";
import { INPUTS, MODEL } from "./inputs.ts";
import { showEntry, showEvents, showMark, showState, showWait, showWrite } from "./outputs.ts";

const SETTINGS = {
  steeringMode: "all",
  followUpMode: "all",
  toolExecution: "parallel",
  maxTurns: 500,
  maxTokens: undefined,
  maxAttempts: 3,
  compaction: true,
  outbox: false,
  canPoll: true,
  fallback: "",
  /** The models and tools that this process lacks. */
  missing: "",
  hosting: undefined,
  /** Each of these is laid over what a story has. `models` is by id. */
  limits: {},
  retry: {},
  models: {},
  projectors: {},
  random: 0,
};

/** The outputs that say where things stand, which is all that a `given` line shows. */
const STANDING = ["state", "waits", "inbox", "index"];

/**
 * One session in memory, with no runtime. Each input starts from what is stored, as after a crash, and what it stores
 * must read back as the state that it planned. The clock starts at 1000, and retries have no jitter.
 */
export class Story {
  now = 1000;
  settings = { ...SETTINGS };
  /** What the outputs call each id: a call has its tool's name, and a second one is `pay2`. */
  names = new Map();
  /** The kept signals, as the runtime would have read them. */
  signals = [];
  #ids = 0;
  #operations = 0;
  #shown = new Map([
    ["index", "empty"],
    ["state main", "main idle"],
  ]);

  static async begin() {
    const session = await memoryRepo().create();
    await session.commit(stateWrites(undefined, emptyLane("main")));
    return Object.assign(new Story(), { session });
  }

  /** Applies a line's inputs in one commit, and gives the lines that say what came of them. */
  async play(line) {
    const isSetting = line.startsWith("given ");
    const plan = await this.plan();
    const { around } = plan;
    const answers = this.apply(plan, line.replace(/^given /, ""));
    await this.commit(plan);

    const stored = await this.#surroundings();
    for (const { state, lane } of plan.drafts)
      if (state !== lane.state) expect(stored.lanes.get(state.name).state, line).toEqual(state);
    // Each question has one of these beside its wait, so they would say nothing new.
    const rows = (await this.session.scanValues(indexRow(""))).filter(
      (row) => isWorkRow(row) && !row.key.startsWith("untold/"),
    );
    const outputs = [
      ...answers.flatMap((answer) => (typeof answer === "string" ? [["answer", answer]] : [])),
      ...plan.drafts.flatMap(({ placed }) => placed.map((entry) => ["entry", showEntry(entry)])),
      ["events", showEvents(plan.events.map(({ build }) => build()))],
      ["writes", plan.writes.flatMap(showWrite).join(", ")],
      ...plan.writes.flatMap(({ namespace, value }) =>
        namespace === "keelson.mark" ? [["mark", showMark(value)]] : [],
      ),
      ...plan.drafts.flatMap(({ state, lane }) =>
        state.lastResult === lane.state.lastResult ? [] : [["error", state.lastResult.error?.message]],
      ),
      ...[...stored.lanes.values()].flatMap((lane) =>
        this.#laneOutputs(lane, around.lanes.get(lane.state.name), stored),
      ),
      [
        "index",
        this.#ifChanged(
          "index",
          rows.map(({ key }) => key.replace(/\/0+(?=\d+\/)/, "/")).join(", ") || "empty",
        ),
      ],
    ].filter(([label, text]) => text && (!isSetting || STANDING.includes(label)));
    const named = (text) => text.replace(/[0-9a-f]{8}-[0-9a-f-]{27}/g, (id) => this.names.get(id) ?? "…");
    return outputs.length > 0 || isSetting
      ? outputs.map(([label, text]) => label.padEnd(8) + named(text))
      : ["nothing changes"];
  }

  /** An empty commit, which starts from what is stored. */
  async plan() {
    return { around: await this.#surroundings(), now: this.now, writes: [], events: [], drafts: [] };
  }

  /** Adds some inputs to a commit, and gives their answers. */
  apply(plan, inputs) {
    return inputs.split("; ").map((input) => {
      const [, lane = "main", name, rest] = /^(?:(\w+): )?(\S+) ?(.*)/.exec(input);
      const answer = INPUTS[name](this.draftOf(plan, lane), parse(rest), this);
      for (const { state } of plan.drafts) this.#nameCalls(state);
      return answer;
    });
  }

  /** A lane's draft within a commit. The lane need not exist yet. */
  draftOf(plan, name) {
    const { lanes } = plan.around;
    if (!lanes.has(name)) lanes.set(name, this.#lane({ state: emptyLane(name) }, true));
    return plan.drafts.find(({ state }) => state.name === name) ?? new Draft(lanes.get(name), plan);
  }

  async commit(plan) {
    for (const draft of plan.drafts) draft.seal();
    await this.session.commit(plan.writes);
  }

  /** The id of a call, by the name that the outputs give it. */
  idOf(name) {
    return (
      [...this.names].findLast(([, known]) => known === name)?.[0] ??
      expect.unreachable(`No call is named ${name}`)
    );
  }

  #nameCalls({ operation }) {
    for (const { invocationId, toolName } of operation?.state.batch?.calls ?? []) {
      if (this.names.has(invocationId)) continue;
      const earlier = [...this.names.values()].filter((name) => name.replace(/\d+$/, "") === toolName).length;
      this.names.set(invocationId, earlier > 0 ? `${toolName}${earlier + 1}` : toolName);
    }
  }

  #laneOutputs(lane, before, around) {
    const { name, inbox } = lane.state;
    const operation = classified(lane, around.delegated);
    const status = operation && operationStatus(operation, around, this.now);
    const waits = operation ? waitsOf(operation).map(showWait).join(", ") : "";
    const queued = inbox.map(({ kind, body }) => `${kind} ${showEntry(body)}`).join(", ");
    const onlyGrew = before.transcript.every(({ id }, index) => lane.transcript[index]?.id === id);
    return [
      ["branch", !onlyGrew && lane.transcript.map(showEntry).join(", ")],
      ["state", this.#ifChanged(`state ${name}`, `${name} ${showState(lane.state, status)}`)],
      ["waits", this.#ifChanged(`waits ${name}`, `${name}: ${waits || "none"}`, `${name}: none`)],
      ["inbox", this.#ifChanged(`inbox ${name}`, `${name}: ${queued || "empty"}`, `${name}: empty`)],
    ];
  }

  #ifChanged(key, text, initial) {
    const before = this.#shown.get(key) ?? initial;
    this.#shown.set(key, text);
    return text === before ? "" : text;
  }

  async #surroundings() {
    const lanes = new Map();
    for await (const view of hydrateLanes(this.session, undefined, BACKGROUND_CONTEXT))
      lanes.set(view.state.name, this.#lane(view));
    const has = (name) => !this.settings.missing.split(",").includes(name);
    return {
      lanes,
      delegated: [...lanes.values()].filter(({ state }) => isDelegated(state)),
      lastSeq: this.session.lastSeq,
      hasTool: has,
      hasModel: ({ modelId }) => has(modelId),
      findModel: ({ modelId }) =>
        has(modelId) ? { ...MODEL, id: modelId, ...this.settings.models[modelId] } : undefined,
      newOperationId: () => `op${++this.#operations}`,
      newEntryId: (time) => {
        const [clock, serial] = [time, ++this.#ids].map((number) => number.toString(16).padStart(12, "0"));
        return `${clock.slice(0, 8)}-${clock.slice(8)}-7000-8000-${serial}`;
      },
      random: () => this.settings.random,
    };
  }

  #lane({ state, transcript = [], frames = [] }, isUnstored = false) {
    const { steeringMode, followUpMode, toolExecution, maxTurns, maxTokens, maxAttempts } = this.settings;
    const configuration = {
      model: { provider: MODEL.provider, modelId: MODEL.id },
      thinkingLevel: "off",
      activeToolNames: ["pay", "look", "helper", "deeper", "serial"],
      ...state.pins,
    };
    const limits = {
      maxTurns,
      maxTokens,
      streamIdleMs: 1,
      abortGraceMs: 1,
      maxParallelTools: 16,
      ...this.settings.limits,
    };
    const compaction = { enabled: this.settings.compaction, reserveTokens: 250, keepRecentTokens: 1 };
    const settings = {
      operation: { steeringMode, followUpMode, toolExecution, limits, compaction },
      capture: {
        ...configuration,
        streamOptions: {},
        retry: { maxAttempts, baseDelayMs: 100, maxDelayMs: 60_000, ...this.settings.retry },
      },
      fallback: this.settings.fallback
        .split(",")
        .flatMap((modelId) => (modelId ? { provider: "p", modelId } : [])),
      projectors: this.settings.projectors,
      hosting: this.settings.hosting,
      outbox: this.settings.outbox,
      canPoll: this.settings.canPoll,
      preambleTokens: 0,
      sequentialTools: new Set(["serial"]),
    };
    return {
      state,
      transcript,
      weight: weigh(transcript, settings.projectors),
      frames,
      configuration,
      settings,
      projection: new ProjectionCache(),
      isUnstored,
    };
  }
}

/** An input's `words`, also joined as `text`, and each of its `name=value` options. */
function parse(rest) {
  const [options, words] = [{}, []];
  for (const word of rest.split(" ").filter(Boolean)) {
    const [name, value] = word.split("=");
    if (value === undefined) words.push(word);
    else options[name] = /^(?:\d+|true|false)$/.test(value) ? JSON.parse(value) : value;
  }
  return { ...options, words, text: words.join(" ") };
}
