import { setImmediate } from "node:timers/promises";
import { applyEvent } from "@keelson/core";
import { gate } from "../support.ts";

/** Lets everything that waits for no I/O run. */
export const settle = () => setImmediate();

/** A context that is distinct from every other. */
export const distinctContext = () => Object.freeze({ abortSignal: undefined, telemetryContext: undefined });

/** Every event from now on, as a direct listener hears it. */
export function record(harness) {
  const events = [];
  harness.events.on("*", (event) => void events.push(event));
  return events;
}

export const types = (events) => events.map(({ type }) => type);

/** Starts a watch, and keeps its events and the snapshot that they fold into. */
export function follow(watch) {
  const view = { snapshot: watch.snapshot, events: [], contexts: [] };
  watch.start((event, context) => {
    view.events.push(event);
    view.contexts.push(context);
    view.snapshot = applyEvent(view.snapshot, event);
  });
  return view;
}

export async function snapshotOf(lane) {
  const watch = await lane.watch();
  watch.unsubscribe();
  return watch.snapshot;
}

/** Holds the next commit until `release`, or fails it with `fail`. */
export function holdCommit(w) {
  const reached = gate();
  const held = gate();
  w.before.commit = () => {
    w.before.commit = undefined;
    reached.resolve();
    return held;
  };
  return { reached, release: held.resolve, fail: held.reject };
}

/** Whether a promise has settled, once all that can run has. */
export function hasSettled(promise) {
  const settled = promise.then(
    () => true,
    () => true,
  );
  return Promise.race([
    settled,
    settle()
      .then(settle)
      .then(() => false),
  ]);
}

/** A commit in brief: each write's type and namespace. */
export const brief = (writes) => writes.map(({ type, namespace }) => [type, namespace].join(" ").trim());

export const HOOKS = [
  "before_drive",
  "before_run",
  "transform_context",
  "before_request",
  "before_payload",
  "after_response",
  "before_tool",
  "after_tool",
  "before_compaction",
  "before_navigation",
  "before_run_end",
];

/** The name of every hook that runs from now on. */
export function recordHooks(harness) {
  const ran = [];
  for (const name of HOOKS) harness.hooks.on(name, () => void ran.push(name));
  return ran;
}

/** A port that offers a wire payload to `before_payload`, as a real one does, and keeps what it would send. */
export function withPayload(models) {
  const sent = [];
  const stream = async (request, ...rest) => {
    const payload = { wire: true };
    sent.push((await request.onPayload?.(payload)) ?? payload);
    return models.stream(request, ...rest);
  };
  return { ...models, sent, stream };
}
