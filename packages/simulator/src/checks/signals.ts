import type { Change } from "../session/records.ts";
import type { Run } from "../session/run.ts";

const ENDED = /^(.*?)\/keelson\.wait\/ended\//;

/** Follows each signal from the commit that keeps it to the one in which a wait takes it. No run lasts until one expires. */
export function checkSignals(run: Run, changes: readonly Change[]) {
  const { world } = run;
  const { records } = run.disk;
  const left: unknown[] = [];
  const taken: unknown[] = [];
  for (const { name, key, before, after } of changes) {
    if (name === "signal")
      world.check("a signal is kept or taken once", after && !before, `${key} came again`);
    if (name === "signal.body" && !after) left.push(before?.value);
    if (name === "op.memo" && after && ENDED.test(key)) {
      world.check("a wait gives each entry the same", !before, `${key} ended again`);
      if (after.value !== undefined) taken.push(after.value);
    }
    if (name === "op.call" && after?.status === "effect_pending" && after.interrupted)
      world.count("endings", "an interruption");
  }
  const kept = [...records.all("signal.kept").values()];
  const counted = records.all("signal.tally").get("")?.count ?? 0;
  const adds = String(left.sort()) === String(taken.sort()) && kept.length === counted;
  const detail = `[${left}] left and [${taken}] were taken; ${kept.length} are kept and ${counted} counted`;
  world.check("a signal is kept or taken once", adds, detail);
  if (kept.length > 0 || records.all("signal").size > 0) checkOffers(run);
}

/** A signal is held for one wait at most, and only if it came in time. None lies unused beside a wait that could take it. */
function checkOffers({ world, disk: { records } }: Run) {
  const waits = [...records.all("op.state")].flatMap(([runId, { control }]) =>
    records
      .callsOf(runId)
      .flatMap(
        (call) => (call.status === "effect_pending" && call.waits?.map((wait) => ({ ...wait, call }))) || [],
      )
      .map((wait) => ({ ...wait, isAborted: control.status !== "running" })),
  );
  const free = new Map([...records.all("signal.kept").values()].map((signal) => [signal.seq, signal]));
  for (const { offer, until = Number.POSITIVE_INFINITY, seq, call } of waits) {
    if (!offer) continue;
    world.check(
      "a signal is kept or taken once",
      free.delete(offer.seq),
      `${offer.seq} is offered twice, or is gone`,
    );
    world.check("a late signal ends no wait", offer.at < until || offer.seq < seq, call.invocationId);
  }
  for (const {
    kind,
    name,
    offer,
    until = Number.POSITIVE_INFINITY,
    declined = 0,
    call,
    isAborted,
  } of waits) {
    if (kind !== "signal" || offer || isAborted || !call.suspended) continue;
    const unused = [...free.values()].find(
      (signal) => signal.name === name && signal.at < until && signal.seq > declined,
    );
    world.check("no wake-up is lost", !unused, `${call.invocationId} waits beside signal ${unused?.seq}`);
  }
}
