// OpenTelemetry's instruments. No attribute names a session, a lane or an actor, since each value of an attribute is a
// series that a collector keeps for good.
import { type Repo, walkIndex } from "@keelson/session";
import {
  type Attributes,
  createNoopMeter,
  diag,
  type Meter,
  type MeterProvider,
  metrics,
  type ObservableResult,
} from "@opentelemetry/api";

/** The index has a row `wait/KIND/ID` for each open wait. */
const WAIT_PREFIX = "wait/";
/** Each node counts the whole store, so a count stands for this long for each full thousand of rows that it read. */
const REST_MS_PER_THOUSAND = 1000;

const series = (first: number, factor: number, length: number) =>
  Array.from({ length }, (_, step) => first * factor ** step);
/** These two are the conventions' own. */
const TOKEN_BUCKETS = series(1, 4, 14);
const REQUEST_BUCKETS = series(0.01, 2, 14);
/** From 10 ms to about a week, since a run may wait for days. */
const LONG_BUCKETS = series(0.01, 2, 27);

function createInstruments(meter: Meter) {
  const histogram = (name: string, unit: string, explicitBucketBoundaries: number[], description: string) =>
    meter.createHistogram(name, { unit, description, advice: { explicitBucketBoundaries } });
  const counter = (name: string, unit: string, description: string) =>
    meter.createCounter(name, { unit, description });
  meter
    .createObservableGauge("keelson.wait.open", { unit: "{wait}", description: "Open waits in the store" })
    .addCallback(countOpenWaits);
  return {
    runsStarted: counter("keelson.run.started", "{run}", "Runs that began"),
    runDuration: histogram("keelson.run.duration", "s", LONG_BUCKETS, "Runs that ended, waits included"),
    waitsStarted: counter("keelson.wait.started", "{wait}", "Waits that began"),
    waitsEnded: counter("keelson.wait.ended", "{wait}", "Waits that ended"),
    queueDelay: histogram("keelson.queue.delay", "s", LONG_BUCKETS, "How long work waited for its turn"),
    commandDuration: histogram("keelson.command.duration", "s", REQUEST_BUCKETS, "Calls to a host"),
    tokens: counter("keelson.usage.tokens", "{token}", "Tokens in the ledger"),
    cost: counter("keelson.usage.cost", "{USD}", "Cost in the ledger"),
    requestTokens: histogram("gen_ai.client.token.usage", "{token}", TOKEN_BUCKETS, "Tokens of a request"),
    requestDuration: histogram(
      "gen_ai.client.operation.duration",
      "s",
      REQUEST_BUCKETS,
      "Requests to a model",
    ),
  };
}

/** All that Keelson measures. */
export type Instruments = ReturnType<typeof createInstruments>;

let current: { readonly provider: MeterProvider; readonly instruments: Instruments | undefined } | undefined;

/**
 * Calls `record` if the application has registered a meter provider. Unlike a tracer, a meter that was asked for before
 * that would stay silent, so the provider is looked up each time. A meter that throws harms no run.
 */
export function measure(record: (instruments: Instruments) => void): void {
  try {
    const provider = metrics.getMeterProvider();
    if (provider !== current?.provider) {
      const meter = provider.getMeter("keelson");
      current = { provider, instruments: meter === createNoopMeter() ? undefined : createInstruments(meter) };
    }
    if (current.instruments) record(current.instruments);
  } catch (error) {
    diag.error("Keelson could not record a metric.", error);
  }
}

/** Gives a function that records the time since now. */
export function stopwatch(histogram: "commandDuration" | "requestDuration") {
  const startedAt = performance.now();
  return (attributes: () => Attributes, errorType: string | undefined): void =>
    measure((instruments) =>
      instruments[histogram].record((performance.now() - startedAt) / 1000, {
        ...attributes(),
        ...(errorType && { "error.type": errorType }),
      }),
    );
}

/** The stores of the open hosts. To be counted must not keep alive one whose host was dropped without a close. */
const observed = new Set<WeakRef<Repo>>();
const lastCounts = new WeakMap<
  Repo,
  { readonly counts: Map<string, number>; readonly standsUntil: number }
>();
/** A kind that was once reported goes on being reported, or a collector would keep its last count. */
const knownKinds = new Set<string>();

/** Has each collection count the open waits of this store, until the function that it gives is called. */
export function observeWaits(repo: Repo): () => void {
  const entry = new WeakRef(repo);
  observed.add(entry);
  // A host that has only waits commits nothing, and so would never make the gauge.
  measure(() => {});
  return () => void observed.delete(entry);
}

async function countOpenWaits(gauge: ObservableResult): Promise<void> {
  const counts = new Map([...knownKinds].map((kind) => [kind, 0]));
  for (const repo of new Set([...observed].flatMap((entry) => entry.deref() ?? []))) {
    for (const [kind, count] of await waitsByKind(repo)) counts.set(kind, (counts.get(kind) ?? 0) + count);
  }
  for (const [kind, count] of counts) {
    knownKinds.add(kind);
    gauge.observe(count, { "keelson.wait.kind": kind });
  }
}

async function waitsByKind(repo: Repo): Promise<Map<string, number>> {
  const last = lastCounts.get(repo);
  if (last && performance.now() < last.standsUntil) return last.counts;
  const counts = new Map<string, number>();
  let rows = 0;
  for await (const { key } of walkIndex((query) => repo.scanIndex(query), { prefix: WAIT_PREFIX })) {
    const kind = key.slice(WAIT_PREFIX.length, key.indexOf("/", WAIT_PREFIX.length));
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    rows++;
  }
  const standsUntil = performance.now() + Math.floor(rows / 1000) * REST_MS_PER_THOUSAND;
  lastCounts.set(repo, { counts, standsUntil });
  return counts;
}
