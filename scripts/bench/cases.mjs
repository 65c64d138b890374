// What is measured, and on what.

const keelson = (store, durability) => ({ runtime: "keelson", package: "keelson", store, durability });

export const SUBJECTS = {
  "Keelson, SQLite": keelson("sqlite", "power"),
  "Keelson, JSONL": keelson("jsonl", "power"),
  "Keelson, Postgres": keelson("postgres", "power"),
  "Keelson, SQLite, process": keelson("sqlite", "process"),
  "Keelson, JSONL, process": keelson("jsonl", "process"),
  "pi harness, SQLite": { runtime: "pi-harness", store: "sqlite" },
  "pi harness, JSONL": { runtime: "pi-harness", package: "@earendil-works/pi-agent-core", store: "jsonl" },
  "pi-durable, SQLite": { runtime: "pi-durable", package: "@earendil-works/pi-durable", store: "sqlite" },
  "pi-durable, JSONL": { runtime: "pi-durable", store: "jsonl" },
  "LangGraph, SQLite": { runtime: "langgraph", package: "@langchain/langgraph", store: "sqlite" },
  Floor: { runtime: "floor", package: "@mariozechner/pi-agent-core" },
};

const named = (matches) => Object.keys(SUBJECTS).filter((name) => matches(SUBJECTS[name], name));

export const KEELSON = named(({ store, durability }) => durability === "power" && store !== "postgres");
export const UNSYNCED = named(({ durability }) => durability === "process");
export const PEERS = named(({ store, durability }) => store && !durability);
const ALL = [...KEELSON, ...PEERS, "Floor"];

const CHAT = { conversations: 60, messages: 10, warmUp: 5 };
const ONE_AT_A_TIME = { callers: 1, warmUp: 1, goesOn: true, oneTurn: true, workers: 1, pauseMs: 20 };
const chat = (plan, subjects) => ({ kind: "chat", plan: { ...CHAT, ...plan }, subjects });
const CLUSTER = ["Keelson, Postgres"];
const SERVED = [...KEELSON, ...CLUSTER];

export const CASES = {
  served: chat({}, SERVED),
  servedClosed: chat(
    { conversations: 120, callers: 60, messages: 5, warmUp: 2, goesOn: true, idleMs: 0 },
    SERVED,
  ),
  servedLong: chat({ history: 100, messages: 5 }, SERVED),
  workers1: chat({ workers: 1 }, CLUSTER),
  workers2: chat({ workers: 2 }, CLUSTER),
  workers3: chat({ workers: 3 }, CLUSTER),
  statements: chat({ ...ONE_AT_A_TIME, conversations: 1, messages: 40 }, CLUSTER),
  statementsCold: chat({ ...ONE_AT_A_TIME, conversations: 10, messages: 3, idleMs: 0 }, CLUSTER),
  statementsBusy: chat({ oneTurn: true, workers: 1, warmUp: 1, goesOn: true }, CLUSTER),
  turns: { kind: "run", plan: { turns: 1000 }, subjects: [...KEELSON, ...UNSYNCED, ...PEERS, "Floor"] },
  turnsLong: { kind: "run", plan: { turns: 10_000 }, subjects: [...KEELSON, ...UNSYNCED] },
  stream: { kind: "run", plan: { deltas: 20_000 }, subjects: ALL },
  streamLong: { kind: "run", plan: { deltas: 200_000 }, subjects: [...KEELSON, "Floor"] },
  // The pi harness takes too long to build a SQLite store of this size.
  reopen: {
    kind: "reopen",
    build: "build",
    plan: { reopens: 100_000 },
    subjects: [...KEELSON, ...PEERS.filter((name) => name !== "pi harness, SQLite")],
  },
  reopenHuge: {
    kind: "reopen",
    build: "build",
    plan: { reopens: 480_000 },
    subjects: ["Keelson, JSONL"],
    flags: ["--max-old-space-size=256"],
  },
  lanes: { kind: "run", plan: { lanes: 100, turns: 10 }, subjects: ALL },
  lanesMany: { kind: "run", plan: { lanes: 1000, turns: 10 }, subjects: KEELSON },
  batch: { kind: "run", plan: { turns: 1, width: 50 }, subjects: KEELSON },
  batchWide: { kind: "run", plan: { turns: 1, width: 500 }, subjects: KEELSON },
  import: {
    kind: "import",
    plan: {},
    subjects: named((subject, name) => subject.package && (!subject.durability || name === KEELSON[0])),
  },
  adapterTurns: { kind: "run", plan: { turns: 200 }, subjects: [...KEELSON, "Floor"], overHttp: true },
  adapterStream: { kind: "run", plan: { deltas: 20_000 }, subjects: [...KEELSON, "Floor"], overHttp: true },
  hostStart: {
    kind: "hostStart",
    build: "hostBuild",
    plan: { sessions: 100_000 },
    subjects: ["Keelson, SQLite"],
  },
  hostPark: {
    kind: "hostPark",
    plan: { sessions: 1000 },
    subjects: ["Keelson, SQLite"],
    flags: ["--expose-gc"],
  },
  commit: { kind: "commit", plan: { commits: 2000 }, subjects: [...KEELSON, ...UNSYNCED] },
};
