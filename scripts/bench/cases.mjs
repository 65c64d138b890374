// What is measured, and on what.

const keelson = (store, durability, more) => ({ runtime: "keelson", store, durability, ...more });

export const SUBJECTS = {
  "Keelson, SQLite": keelson("sqlite", "power", { package: "keelson" }),
  "Keelson, JSONL": keelson("jsonl", "power"),
  "Keelson, Postgres": keelson("postgres", "power"),
  "Keelson, SQLite, process": keelson("sqlite", "process"),
  "Keelson, JSONL, process": keelson("jsonl", "process"),
  "Keelson, SQLite, equipped": keelson("sqlite", "power", { equipped: true }),
  "Keelson, JSONL, equipped": keelson("jsonl", "power", { equipped: true }),
  "pi harness, SQLite": { runtime: "pi-harness", store: "sqlite" },
  "pi harness, JSONL": { runtime: "pi-harness", package: "@earendil-works/pi-agent-core", store: "jsonl" },
  "pi-durable, SQLite": { runtime: "pi-durable", package: "@earendil-works/pi-durable", store: "sqlite" },
  "pi-durable, JSONL": { runtime: "pi-durable", store: "jsonl" },
  "LangGraph, SQLite": { runtime: "langgraph", package: "@langchain/langgraph", store: "sqlite" },
  "LangGraph, Postgres": { runtime: "langgraph", store: "postgres", poolSize: 10 },
  "DBOS, Postgres": { runtime: "dbos", store: "postgres", poolSize: 10 },
  "pi-ai, bare": { runtime: "pi-ai" },
  Floor: { runtime: "floor", package: "@mariozechner/pi-agent-core" },
};

/** These run from the workspace, so they need nothing installed. */
export const OWN_RUNTIMES = ["keelson", "pi-ai"];

export const KEELSON = ["Keelson, SQLite", "Keelson, JSONL"];
export const UNSYNCED = KEELSON.map((name) => `${name}, process`);
export const EQUIPPED = KEELSON.map((name) => `${name}, equipped`);
export const CLUSTER = "Keelson, Postgres";
const PI_PEERS = Object.keys(SUBJECTS).filter((name) => /^pi( harness|-durable)/.test(name));
export const PEERS = [...PI_PEERS, "LangGraph, SQLite"];
export const POSTGRES_PEERS = ["LangGraph, Postgres", "DBOS, Postgres"];
const ALL = [...KEELSON, ...PEERS, "Floor"];
const SERVED = [...KEELSON, CLUSTER];
const SERVED_PEERS = ["LangGraph, SQLite", ...POSTGRES_PEERS];

const chat = (plan, subjects, more) => ({
  kind: "chat",
  plan: { conversations: 60, messages: 10, warmUp: 5, ...plan },
  subjects,
  rounds: 3,
  ...more,
});
const statements = (plan) =>
  chat({ oneTurn: true, workers: 1, warmUp: 1, goesOn: true, ...plan }, [CLUSTER], { rounds: 1 });
/** The pause lets all that a message causes end before the next, so that they share no statement. */
const ONE_AT_A_TIME = { callers: 1, pauseMs: 20 };

/**
 * To keep the whole run short, a case may have at most so many `rounds`. Its subjects in `once`, which are slow and far
 * from the best, have one.
 */
export const CASES = {
  served: chat({}, [...SERVED, ...SERVED_PEERS], { rounds: undefined }),
  servedClosed: chat(
    { conversations: 120, callers: 60, messages: 5, warmUp: 2, goesOn: true, idleMs: 0 },
    SERVED,
  ),
  servedLong: chat({ history: 100, messages: 5, warmUp: 3 }, [...SERVED, ...SERVED_PEERS], {
    once: ["LangGraph, SQLite", "LangGraph, Postgres"],
  }),
  servedApi: chat({ route: "api", warmUp: 3 }, [KEELSON[0], CLUSTER]),
  servedChatRoute: chat({ route: "chat", warmUp: 3 }, [KEELSON[0], CLUSTER]),
  workers1: chat({ workers: 1 }, [CLUSTER]),
  workers2: chat({ workers: 2 }, [CLUSTER]),
  workers3: chat({ workers: 3 }, [CLUSTER]),
  statements: statements({ ...ONE_AT_A_TIME, conversations: 1, messages: 60 }),
  statementsCold: statements({ ...ONE_AT_A_TIME, conversations: 10, messages: 3, idleMs: 0 }),
  statementsBusy: statements({}),
  relay: {
    kind: "relay",
    plan: { workers: 1, history: 100, messages: 3, deltas: 300, gapMs: 3 },
    subjects: [CLUSTER],
    rounds: 3,
  },
  paced: {
    kind: "paced",
    plan: { historyKilobytes: 400, answers: 10, deltas: 300, gapMs: 3 },
    subjects: [KEELSON[0], "pi-ai, bare"],
    overHttp: true,
  },
  turns: {
    kind: "run",
    plan: { turns: 1000 },
    subjects: [...KEELSON, ...UNSYNCED, ...EQUIPPED, ...PEERS, "Floor"],
    once: PI_PEERS.filter((name) => name !== "pi harness, JSONL"),
  },
  turnsLong: { kind: "run", plan: { turns: 10_000 }, subjects: [...KEELSON, ...UNSYNCED], rounds: 1 },
  stream: { kind: "run", plan: { deltas: 20_000 }, subjects: ALL, once: PI_PEERS.slice(0, 2) },
  streamLong: { kind: "run", plan: { deltas: 200_000 }, subjects: [...KEELSON, "Floor"], rounds: 3 },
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
    rounds: 3,
  },
  lanes: { kind: "run", plan: { lanes: 100, turns: 10 }, subjects: ALL, once: PI_PEERS },
  lanesMany: { kind: "run", plan: { lanes: 1000, turns: 10 }, subjects: KEELSON, rounds: 3 },
  batch: { kind: "run", plan: { turns: 1, width: 50 }, subjects: KEELSON, rounds: 1 },
  batchWide: { kind: "run", plan: { turns: 1, width: 500 }, subjects: KEELSON, rounds: 1 },
  import: {
    kind: "import",
    plan: {},
    subjects: Object.keys(SUBJECTS).filter((name) => SUBJECTS[name].package),
  },
  adapterTurns: {
    kind: "run",
    plan: { turns: 200 },
    subjects: [...KEELSON, "Floor"],
    overHttp: true,
    rounds: 3,
  },
  adapterStream: {
    kind: "run",
    plan: { deltas: 20_000 },
    subjects: [...KEELSON, "Floor"],
    overHttp: true,
    rounds: 3,
  },
  hostStart: {
    kind: "hostStart",
    build: "hostBuild",
    plan: { sessions: 100_000 },
    rounds: 3,
    subjects: ["Keelson, SQLite"],
  },
  hostPark: {
    kind: "hostPark",
    plan: { sessions: 1000 },
    subjects: ["Keelson, SQLite"],
    flags: ["--expose-gc"],
    rounds: 1,
  },
  commit: { kind: "commit", plan: { commits: 2000 }, subjects: [...KEELSON, ...UNSYNCED] },
};
