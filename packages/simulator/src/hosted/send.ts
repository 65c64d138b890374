import { newInput } from "../application/marks.ts";
import { someSender } from "../harness/act.ts";
import type { Records } from "../session/records.ts";
import { type Act, awaitEnd } from "./client.ts";
import { checkApplied, type Order } from "./order.ts";

const OUTPUT = { type: "object", required: ["done"] };

export const someEntry = ({ world, records }: Act) => world.pick([null, ...records.entries.keys()]);

/** A message with any of the options of `send`. Most senders wait for its answer. */
export function send(act: Act): Order<"send"> {
  const { world, site, lane, head } = act;
  const { token, text: message } = newInput(world);
  const sometimes = <T>(name: string, value: () => T) =>
    world.chance(0.08 * world.intensity(name)) ? value() : undefined;
  const delays = [0, 20, 150, 2000, site.deployment.hasLongWaits ? 90_000 : 5000] as const;
  const options = {
    id: token,
    whenBusy: world.pick(["steer", "followUp", undefined]),
    notBefore: world.chance(0.2 * world.intensity("delayed messages"))
      ? world.now + world.pick(delays)
      : undefined,
    at: sometimes("runs of their own", () => someEntry(act)),
    output: sometimes("runs of their own", () => OUTPUT),
    limits: sometimes("runs of their own", () => ({ maxTurns: 1 })),
    ifTip: sometimes("conditions", () => head?.tipId ?? null),
    clientData: sometimes("conditions", () => ({ token })),
    ...someSender(world),
  };
  let firstEntryId: string | undefined;
  const command = { kind: "send", lane, message, ...options } as const;
  return {
    command,
    isInvalid: options.ifTip !== undefined && options.notBefore !== undefined,
    note: ({ run }) => run.promises.sending(token, options),
    heard({ entryId, answer }, by) {
      const { run, disk } = by.life;
      world.check("a repeat changes nothing", (firstEntryId ?? entryId) === entryId, token);
      checkApplied(by, disk.records.all("send").get(token)?.lane === lane, command);
      firstEntryId = entryId;
      run.promises.input(token);
      run.queued.push({ token, name: lane, entryId });
      if (world.chance(0.7))
        awaitEnd(by, `answer(${token})`, answer, () => takerOf(disk.records, lane, token, entryId));
    },
  };
}

/** The first run of its lane to end with a message in its history or among what it drained, or null if the message was taken back. */
function takerOf(records: Records, lane: string, token: string, entryId: string) {
  if (records.places.get(token) === 0) return null;
  const results = [...records.all("result").values()].filter((result) => result.lane === lane);
  for (const { runId, tipId, drained } of results) {
    if (drained && [...drained.steer, ...drained.followUp].some((item) => item.entryId === entryId))
      return runId;
    for (let id = tipId; id; id = records.entries.get(id)?.parentId ?? null) if (id === entryId) return runId;
  }
  return undefined;
}
