// The inputs that stand for `signal`, and for what an entry of a tool does with its waits.
import * as core from "@keelson/core/internal";
import { write } from "@keelson/session";

const waitsOf = (draft, id) => core.findCall(draft.state, id).waits ?? [];
const keptIn = (story) => (name) => story.signals.filter((signal) => signal.name === name);
const tallyOf = ({ signals }) => ({ count: signals.length, bytes: 0, since: 0 });

export const SIGNAL_INPUTS = {
  signal(draft, { words: [name, id] }, story) {
    const signal = core.keepSignal(draft, { name, id, value: id, fingerprint: id }, tallyOf(story));
    story.signals.push({ ...signal, id });
  },
  /** The call awaits these and no others. The one named `sleep` is a sleep. */
  await(draft, { words: [call, ...names], until }, story) {
    const id = story.idOf(call);
    const begin = (name) => {
      const seq = draft.write(write.set(core.addresses.memo(id, name), {}));
      return { kind: name === "sleep" ? name : "signal", name, seq, until };
    };
    const waits = names.map((name) => waitsOf(draft, id).find((wait) => wait.name === name) ?? begin(name));
    core.setWaits(draft, id, waits);
    core.offerKeptSignals(draft, id, keptIn(story));
  },
  stop: (draft, { text, interruptible }, story) =>
    core.suspendCall(draft, story.idOf(text), { for: "waits", interruptible }),
  take(draft, { text }, story) {
    const wait = core.firstEndedWait(draft, story.idOf(text));
    if (!wait) return "no wait is over";
    core.endWait(draft, story.idOf(text), wait, tallyOf(story));
    const signal = story.signals.find(({ seq }) => seq === wait.offer?.seq);
    story.signals = story.signals.filter((other) => other !== signal);
    return `${wait.name}: ${signal?.id ?? "its time has come"}`;
  },
  decline(draft, { text }, story) {
    const wait = core.firstEndedWait(draft, story.idOf(text));
    const body = { id: "bad", value: 0 };
    core.declineSignal(draft, story.idOf(text), wait, { body, problem: "", kept: keptIn(story) });
  },
};
