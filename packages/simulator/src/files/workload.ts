import { BACKGROUND_CONTEXT } from "@keelson/session";
import type { Client } from "./client.ts";
import type { History } from "./model/history.ts";
import { list, readShared, scan, swap, view } from "./read-tasks.ts";
import type { Scene } from "./scene.ts";
import { deleteSession, discard, fork, importSession, open, prune, type Task } from "./store-tasks.ts";
import { type Step, write } from "./writer-tasks.ts";

const STEPS: readonly [Step[], ...Step[][]] = [
  ["commit"],
  ["commit", "commit"],
  ["commit", "sync"],
  ["commit", "sync", "commit"],
  ["commit", "sync", "close"],
  ["commit", "sync", "close"],
  ["commit", "sync beside a commit", "commit", "read"],
  ["commit", "commit", "close"],
  ["sync", "close"],
  ["close"],
  ["redact", "read"],
];
const BEGINNINGS: readonly [Step[], ...Step[][]] = [[], ["commit"], ["commit", "sync"], ["redact"]];
/** Each leaves a commit that is not synced. */
const ENDINGS: readonly [Step[], ...Step[][]] = [
  ["commit"],
  ["commit", "commit"],
  ["commit", "close"],
  ["sync beside a commit", "commit"],
];

function start(scene: Scene, client: Client, label: string, work: (task: Task) => Promise<unknown>) {
  scene.world.count("store calls", label.replace(/:.*/, ""));
  client.act(label, (store) => work({ scene, client, store }));
}

/** Starts the tasks of one round. */
export function startTasks(scene: Scene) {
  const { dice, histories } = scene;
  if (dice.chance(0.05)) {
    for (const history of histories) history.isClaimed = true;
    start(scene, scene.someClient(), "prune", (task) => prune(task, histories));
  }
  for (let count = dice.pick([1, 1, 1, 2, 3]); count > 0; count--) {
    const history = dice.pick(histories.filter(({ isClaimed }) => !isClaimed));
    if (history) changeSession(scene, history);
  }
  if (dice.chance(scene.settings.bulk === "shared values" ? 0.9 : 0.1))
    start(scene, scene.someClient(), "swap", swap);
  while (dice.chance(0.4)) readSomething(scene);
}

function changeSession(scene: Scene, history: History) {
  const { dice } = scene;
  history.isClaimed = true;
  const steps = dice.pick(STEPS);
  const writer = scene.writerOf(history);
  if (writer && dice.chance(0.9))
    return start(scene, writer, `write: ${history.id}, ${steps}`, () => write(scene, writer, history, steps));

  const client = scene.someClient();
  const openAndWrite = (mode: "write" | "create" | "createNew") => async (task: Task) => {
    await open(task, history, mode);
    await write(scene, client, history, dice.chance(0.15) ? [] : steps);
  };
  const source = dice.pick(scene.histories.filter(({ state }) => state.lastSeq > 0));
  const tasks = {
    open: openAndWrite("write"),
    "open or create": openAndWrite("create"),
    create: openAndWrite("createNew"),
    import: (task: Task) => importSession(task, history),
    fork: (task: Task) => fork(task, history, source ?? history),
    delete: (task: Task) => deleteSession(task, history),
    discard: (task: Task) => discard(task, history),
  };
  const likely = history.state.exists
    ? (["open", "open", "open", "open or create", "delete"] as const)
    : ([
        "create",
        "open or create",
        "import",
        "delete",
        source ? "fork" : "create",
        source ? "fork" : "create",
      ] as const);
  const name = dice.pick(dice.chance(0.9) ? likely : (["open", "create", "import", "discard"] as const));
  start(scene, client, `${name}: ${history.id}, ${steps}`, tasks[name]);
}

function readSomething(scene: Scene) {
  const { dice } = scene;
  const tasks = {
    view: (task: Task) => view(task, dice.pick(scene.histories) as History),
    list,
    "scan for due work": (task: Task) => poll(task, "due/"),
    "scan all rows": (task: Task) => poll(task, ""),
    "read shared values": readShared,
    migrate,
  };
  const [name, task] = dice.pick(Object.entries(tasks)) ?? ["list", list];
  start(scene, scene.someClient(), name, task);
}

/** A scan that met a failure must not spoil the next. */
async function poll(task: Task, prefix: "" | "due/") {
  await scan(task, prefix);
  await scan(task, prefix);
}

async function migrate({ scene, client, store }: Task) {
  await client.hear(store.migrate?.(BACKGROUND_CONTEXT) ?? Promise.resolve());
  scene.staysMigrated = true;
}

/** Has a process look at everything, as a host does when it starts. */
export async function survey(scene: Scene, client: Client) {
  start(scene, client, "survey", async (task) => {
    await list(task);
    await migrate(task);
    await scan(task, "due/");
    await scan(task, "");
    await readShared(task);
  });
  await scene.endRound();
}

/** Has each session take further commits, of which the last is not synced. */
export async function goOn(scene: Scene) {
  for (const history of scene.histories.filter(({ state }) => state.exists)) {
    const writer = scene.writerOf(history);
    const client = writer ?? scene.someClient();
    history.isClaimed = true;
    start(scene, client, `go on: ${history.id}`, async (task) => {
      if (!writer) await open(task, history, "write");
      await write(scene, client, history, [...scene.dice.pick(BEGINNINGS), ...scene.dice.pick(ENDINGS)]);
    });
  }
  await scene.endRound();
  if (scene.dice.chance(0.5)) readSomething(scene);
  await scene.endRound();
}
