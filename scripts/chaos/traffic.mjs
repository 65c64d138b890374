// The users of the chaos run. They send messages, decide, signal and resolve, and keep a record of each call and reply.
import { setTimeout } from "node:timers/promises";
import { unwrap } from "keelson";
import { KINDS } from "./kinds.mjs";

const POLL_MS = 50;

/** What a sender does once its message is taken. Each follows its real call with one that must change nothing. */
const FOLLOW_UPS = {
  async approved(sender) {
    await sender.decide("deny", await sender.approveWhenShown());
  },
  async denied(sender) {
    const { invocationId } = await sender.sees("told");
    for (const decision of ["deny", "approve"]) await sender.decide(decision, invocationId);
  },
  awaited: (sender) => sender.sees("wait").then(() => sender.signal()),
  timely: (sender) => sender.sees("wait").then(() => sender.signal()),
  async racing(sender) {
    const { at, ms } = await sender.sees("wait");
    await setTimeout(at + ms - Date.now() - Math.random() * 200);
    await sender.signal();
  },
  late: (sender) => sender.sees("woke").then(() => sender.signal()),
  async resolved(sender) {
    const { invocationId } = await sender.sees("told");
    for (const result of ["first", "first", "second"]) await sender.resolve(invocationId, result);
  },
  async expired(sender) {
    await sender.answered;
    // A wait that is over before its turn comes is not told.
    const told = sender.find("told");
    if (told) await sender.resolve(told.invocationId, "too late");
  },
};

/** Repeats a call while the database is down, as a webhook's sender would. */
async function insist(call) {
  for (let tries = 1; ; tries++, await setTimeout(200)) {
    try {
      return { reply: await call(), tries };
    } catch (error) {
      if (error.name !== "StoreFailed") throw error;
    }
  }
}

/** The person behind one message. `sent` is their record of it. */
class Sender {
  #front;
  #id;
  #recordsOf;

  constructor(front, id, text, recordsOf) {
    this.#front = front;
    this.#id = id;
    this.#recordsOf = recordsOf;
    this.sent = { text, calls: [] };
  }

  async send() {
    const { text } = this.sent;
    const { reply } = await insist(() => this.#front.send(this.#id, text, { id: text }));
    this.sent.takenAt = Date.now();
    this.answered = unwrap(reply)
      .answer()
      .then((answer) => Object.assign(this.sent, { answer }));
  }

  /** The first record of this type that a worker has logged for the message. */
  find(type) {
    return this.#recordsOf(this.sent.text).find((record) => record.type === type);
  }

  async sees(type) {
    while (!this.find(type)) await setTimeout(POLL_MS);
    return this.find(type);
  }

  /** Delivers the message's one signal twice. */
  async signal() {
    const { text } = this.sent;
    const deliver = () => this.#front.signal(this.#id, text, `for ${text}`, { id: text });
    await this.#call({ name: "signal" }, deliver);
    await this.#call({ name: "signal" }, deliver);
  }

  decide(name, invocationId) {
    return this.#call({ name }, () => this.#front[name](this.#id, invocationId));
  }

  resolve(invocationId, result) {
    return this.#call({ name: "resolve", result }, () => this.#front.resolve(this.#id, invocationId, result));
  }

  /** Approves whenever a watch shows the question, since a crash of the server can take back what was only shown. */
  async approveWhenShown() {
    const { reply: watch } = await insist(() => this.#front.watch(this.#id));
    const approved = new Promise((resolve) => {
      const look = async ({ snapshot }) => {
        const question = snapshot.operation?.approvals.find(({ args }) => args.message === this.sent.text);
        if (question && (await this.decide("approve", question.invocationId)).ok)
          resolve(question.invocationId);
      };
      void look(watch).then(() => watch.start(look));
    });
    return approved.finally(() => watch.unsubscribe());
  }

  async #call(fields, call) {
    const record = { ...fields, at: Date.now() };
    this.sent.calls.push(record);
    const { reply, tries } = await insist(call);
    const outcome = reply.ok ? { duplicate: reply.value.duplicate } : { refusal: reply.error.name };
    Object.assign(record, outcome, { tries, repliedAt: Date.now() });
    return reply;
  }
}

/** Sends through the node `front`, and reads in the workers' log when a message has got to its wait. */
export function startTraffic(front, readLog) {
  const byMessage = new Map();
  let indexed = 0;
  setInterval(() => {
    for (const log = readLog(); indexed < log.length; indexed++) {
      const record = log[indexed];
      if (record.message) byMessage.set(record.message, [...(byMessage.get(record.message) ?? []), record]);
    }
  }, POLL_MS);
  const recordsOf = (text) => byMessage.get(text) ?? [];

  const sessions = new Map();
  const metered = [];
  const unfinished = [];
  // Half of the messages wait for nothing.
  const kinds = Object.keys(KINDS).flatMap((kind) => (kind === "plain" ? [] : [kind, "plain"]));
  let count = 0;
  return {
    /** By id, what was `sent` to each session, in order. */
    sessions,
    /** What was sent under quotas. */
    metered,
    /** Resolves when the message is taken. Its sender goes on by themselves. */
    async send(id, label) {
      let kind = kinds[count++ % kinds.length];
      // A signal makes no session.
      if (kind === "early" && !sessions.has(id)) kind = "awaited";
      const sender = new Sender(front, id, `${id} ${label} ${kind}`, recordsOf);
      if (!sessions.has(id)) sessions.set(id, { sent: [] });
      sessions.get(id).sent.push(sender.sent);
      if (kind === "early") await sender.signal();
      await sender.send();
      unfinished.push(sender.answered, FOLLOW_UPS[kind]?.(sender));
    },
    /** Gives a tenant's session its one message, and waits for the answer. */
    async sendMetered(id) {
      const sender = new Sender(front, id, id, recordsOf);
      metered.push(sender.sent);
      await sender.send();
      await sender.answered;
    },
    finished: () => Promise.all(unfinished),
  };
}
