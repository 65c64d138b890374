import { CASES, CLUSTER, EQUIPPED, KEELSON, PEERS, POSTGRES_PEERS, SUBJECTS, UNSYNCED } from "../cases.mjs";
import { DELTA } from "../script.mjs";
import { aMessage, figureOf } from "./figures.mjs";

/** Each target as `[what, measured, "≥" or "≤", bound]`. What a partial run did not measure is NaN. */
export function targets(results) {
  const figure = (name, subject, key) => results[name]?.[subject]?.[key] ?? Number.NaN;
  const best = (name, key, peers = PEERS) => {
    const entered = peers.filter((peer) => CASES[name].subjects.includes(peer));
    return Math.min(...entered.map((peer) => figure(name, peer, key)));
  };
  const alike = (subject) => PEERS.filter((peer) => SUBJECTS[peer].store === SUBJECTS[subject].store);
  const lead = (name, subject, key, peers) => best(name, key, peers) / figure(name, subject, key);
  const growth = (large, small, subject, key) =>
    figure(large, subject, key) / figure(small, subject, key) / 10;
  const each = (subjects, row) =>
    subjects.map((subject) =>
      row(subject).with(0, `${row(subject)[0]} (${subject.replace("Keelson, ", "")})`),
    );
  const [sqlite, jsonl] = KEELSON;

  return [
    [
      "Served chat: times the best peer's messages a second (Postgres)",
      lead("served", CLUSTER, "wallMs", POSTGRES_PEERS),
      "≥",
      2,
    ],
    [
      "Served chat: times LangGraph's messages a second (SQLite)",
      lead("served", sqlite, "wallMs", ["LangGraph, SQLite"]),
      "≥",
      8,
    ],
    [
      "Statements for a one-turn message from another node, 60 conversations at once",
      figureOf(results, "statementsBusy", CLUSTER, aMessage("statements")),
      "≤",
      8,
    ],
    [
      "Statements for a one-turn message from another node, one at a time",
      figureOf(results, "statements", CLUSTER, aMessage("statements")),
      "≤",
      8,
    ],
    [
      "Paced stream: CPU over that of pi-ai called bare",
      figure("paced", sqlite, "cpuMs") / figure("paced", "pi-ai, bare", "cpuMs"),
      "≤",
      1.15,
    ],
    [
      "A watcher on another node: a delta's delay at the 95th percentile, ms",
      figure("relay", CLUSTER, "slowMs"),
      "≤",
      50,
    ],
    [
      "A watcher on another node: % of deltas that came as events",
      figure("relay", CLUSTER, "eventsPercent"),
      "≥",
      100,
    ],
    ...each(KEELSON, (it) => [
      "Turns: CPU of the equipped agent over the bare one's",
      figure("turns", EQUIPPED[KEELSON.indexOf(it)], "cpuMs") / figure("turns", it, "cpuMs"),
      "≤",
      1.25,
    ]),
    ...each(UNSYNCED, (it) => [
      "Turns: times less CPU than the best peer on that store",
      lead("turns", it, "cpuMs", alike(it)),
      "≥",
      SUBJECTS[it].store === "sqlite" ? 7 : 5,
    ]),
    ...each(KEELSON, (it) => [
      "Turns: times faster than the best peer, all at their defaults",
      lead("turns", it, "wallMs"),
      "≥",
      4,
    ]),
    ...each(KEELSON, (it) => [
      "CPU a turn at 10,000 turns over that at 1,000",
      growth("turnsLong", "turns", it, "cpuMs"),
      "≤",
      1.3,
    ]),
    ...each(KEELSON, (it) => [
      "KB stored a turn at 10,000 turns",
      figure("turnsLong", it, "storedBytes") / 1e7,
      "≤",
      3,
    ]),
    ...["stream", "streamLong"].flatMap((name) => {
      const { deltas } = CASES[name].plan;
      const label = `Stream of ${deltas.toLocaleString("en")}`;
      return [
        ...each(KEELSON, (it) => [
          `${label}: CPU over the floor's`,
          figure(name, it, "cpuMs") / figure(name, "Floor", "cpuMs"),
          "≤",
          2,
        ]),
        [
          `${label}: deltas not delivered`,
          deltas - Math.min(...KEELSON.map((it) => figure(name, it, "heard"))),
          "≤",
          0,
        ],
        [
          `${label}: bytes written over the text's (JSONL)`,
          figure(name, jsonl, "writtenBytes") / (deltas * DELTA.length),
          "≤",
          5,
        ],
      ];
    }),
    ...each(KEELSON, (it) => [
      "CPU a delta at 200,000 over that at 20,000",
      growth("streamLong", "stream", it, "cpuMs"),
      "≤",
      1.3,
    ]),
    [
      "Reopen: times faster than pi-durable (SQLite)",
      lead("reopen", sqlite, "wallMs", ["pi-durable, SQLite"]),
      "≥",
      1,
    ],
    [
      "Reopen: times faster than the best peer (JSONL)",
      lead("reopen", jsonl, "wallMs", alike(jsonl)),
      "≥",
      3,
    ],
    [
      "Reopen: times less memory than the best peer (JSONL)",
      lead("reopen", jsonl, "peakRssBytes", alike(jsonl)),
      "≥",
      4,
    ],
    ["MB of JSONL opened with a 256 MB heap", figure("reopenHuge", jsonl, "storedBytes") / 1e6, "≥", 600],
    ...each(KEELSON, (it) => [
      "Lanes: times the best peer's turns a second",
      lead("lanes", it, "wallMs"),
      "≥",
      5,
    ]),
    ...each(KEELSON, (it) => [
      "Bytes written a call in a batch of 500 over those in one of 50",
      growth("batchWide", "batch", it, "writtenBytes"),
      "≤",
      1.3,
    ]),
    ["Host: ms to start on 100,000 waiting sessions", figure("hostStart", sqlite, "wallMs"), "≤", 1000],
    ["Host: waiting sessions opened", figure("hostStart", sqlite, "opens"), "≤", 0],
    ["Host: % of a core while they wait", figure("hostStart", sqlite, "idleCpuPercent"), "≤", 1],
    ["Host: longest stall of the event loop, ms", figure("hostStart", sqlite, "stallMs"), "≤", 50],
    [
      "Host: MiB of heap and buffers kept for 1,000 waiting sessions of 1 MiB",
      figure("hostPark", sqlite, "liveGrowthBytes") / 2 ** 20,
      "≤",
      20,
    ],
    [
      "Host: MiB of resident memory for those",
      figure("hostPark", sqlite, "residentGrowthBytes") / 2 ** 20,
      "≤",
      250,
    ],
    ["Import: times faster than the fastest peer", lead("import", sqlite, "wallMs"), "≥", 1],
  ];
}
