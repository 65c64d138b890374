// The kind `files`: the JSON Lines backend on a file system that fails, and that loses what was not synced.
import { Random } from "../world/random.ts";
import type { World } from "../world/world.ts";
import { writeFormat1 } from "./format-1.ts";
import { Scene, type Settings } from "./scene.ts";
import { loadBackend } from "./system/backend.ts";
import type { Blow, Fate } from "./system/machine.ts";
import { goOn, startTasks, survey } from "./workload.ts";

/** Each seed that is a multiple of this is a sweep. */
const SWEEP_EVERY = 200;
const SWEEP_BLOWS = ["failure", "power loss", "kill"] as const;
/** A run has most of its faults in the files that end like one of these, so that several meet there. */
const WEAK_SPOTS = [".jsonl", ".jsonl", ".draft", ".draft", "index", ".shared", "store"] as const;

export async function playFiles(world: World) {
  if (world.seed % SWEEP_EVERY === 0) return sweep(world);
  const bulk = world.chance(0.02)
    ? world.pick(["dead records", "index"])
    : world.pick(world.chance(0.1) ? ["live records", "shared values"] : ["nothing"]);
  const rounds = world.chance(0.05) ? world.between(15, 40) : world.between(3, 10);
  const settings = { ...chooseSettings(world), rounds, bulk };
  world.story?.tell(JSON.stringify({ seed: world.seed, ...settings }));
  const weakSpot = world.pick(WEAK_SPOTS);
  await play(world, world, settings, ({ path, effect, length }) => {
    const odds = path.endsWith(weakSpot) ? 0.04 : 0.005;
    if (world.fault("a file call fails", effect === "sync" ? 2 * odds : odds / 4)) return "failure";
    if (effect === "none") return undefined;
    if (length && world.fault("a write is short", 0.03)) return "short write";
    if (world.fault("a kill in a file call", odds)) return "kill";
    if (settings.durability === "process") return undefined;
    return world.fault("power loss in a file call", odds / 2) ? "power loss" : undefined;
  });
}

function chooseSettings(dice: Random) {
  return {
    durability: dice.chance(0.05) ? "process" : "power",
    sessionCount: dice.pick([1, 1, 2, 2, 3]),
    processCount: dice.pick([1, 2, 2, 3]),
    startsInFormat1: dice.chance(0.2),
  } as const;
}

/** Plays one workload again and again, with a blow to its first call, then to its second, and so on to its last. */
async function sweep(world: World) {
  const blow: Blow = SWEEP_BLOWS[(world.seed / SWEEP_EVERY) % SWEEP_BLOWS.length] ?? "failure";
  const settings = { ...chooseSettings(world), durability: "power", rounds: 4, bulk: "nothing" } as const;
  world.story?.tell(JSON.stringify({ seed: world.seed, sweep: blow, ...settings }));
  for (let target = 1; !world.violation; target++) {
    let count = 0;
    world.story?.tell(`SWEEP: ${blow} at call ${target}`);
    world.count("sweeps", blow);
    // An end before a call that changes nothing is the same as an end before the next.
    const fate: Fate = ({ effect }) =>
      (blow === "failure" || effect !== "none") && ++count === target ? blow : undefined;
    await play(world, new Random(world.seed), settings, fate);
    if (count < target) return;
  }
}

async function play(world: World, dice: Random, settings: Settings, fate: Fate) {
  const scene = new Scene(world, dice, settings, (await loadBackend()).jsonlStore);
  const { machine } = scene;
  const rounds = [
    ...Array.from({ length: settings.rounds }, () => [work, pause]).flat(),
    // The calls that recover from this crash meet their fate too.
    crash,
    goOn,
    calm,
    goOn,
    crash,
    finish,
  ];
  try {
    if (settings.startsInFormat1) await writeFormat1(scene);
    await scene.endRound();
    machine.fate = fate;
    for (const round of rounds) if (!world.violation) await round(scene);
  } finally {
    for (const process of machine.processes) process.exit();
  }
}

async function work(scene: Scene) {
  const { machine, dice } = scene;
  machine.disk.isFull = dice.chance(0.02);
  if (machine.disk.isFull) scene.world.story?.tell("THE DISK IS FULL for a round");
  startTasks(scene);
  await scene.endRound();
}

/** What happens between two rounds of work. */
async function pause(scene: Scene) {
  const { world, dice, machine } = scene;
  world.now += dice.pick([0, 1, 1, 20, 2000]);
  // What a fault has left unsynced is soon synced by the next writer, so a crash has to come at once to show it.
  if (dice.chance(scene.metFault ? 0.3 : 0.12)) await crash(scene);
  else if (dice.chance(0.08)) await dice.pick(scene.clients)?.quit();
  else if (dice.chance(scene.settings.bulk === "shared values" ? 0.4 : 0.05)) {
    world.story?.tell("the kernel writes everything out");
    machine.disk.syncAll();
    scene.swaps.writeOut();
  }
  if (machine.blows.size > 0) await scene.endRound();
}

async function crash(scene: Scene) {
  if (scene.settings.durability === "power" && scene.dice.chance(0.8)) scene.machine.losePower();
  else scene.dice.pick(scene.clients)?.kill();
  await scene.endRound();
}

/** Faults stop. The processes that have lived through them must see what a new one would, and let go of everything. */
async function calm(scene: Scene) {
  scene.machine.fate = undefined;
  for (const client of scene.clients) {
    await survey(scene, client);
    if (scene.dice.chance(0.6)) await client.quit();
  }
}

async function finish(scene: Scene) {
  const client = scene.newClient();
  await survey(scene, client);
  for (const each of [...scene.clients, client]) await each.quit();
}
