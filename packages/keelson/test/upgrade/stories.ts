// All that a release can leave unfinished, one session for each. `park` runs on the old release, which is then killed.
// `post` runs on an old cluster node when no worker is left, and `finish` on this checkout. `ledger` is all that may
// happen outside the store, from first to last.
import { expect, vi } from "vitest";

export const until = (check) => vi.waitFor(check, { timeout: 30_000, interval: 25 });

/** What a story does with its session. `node` is set to the process of each stage in turn. */
export class Teller {
  node;
  /** The arguments of each `send`, and its receipt if it has one. */
  sent = [];
  /** The operation that was left open. */
  parked;

  constructor(site, id) {
    Object.assign(this, { site, id });
  }

  call(method, ...args) {
    return this.node.call(method, this.id, ...args);
  }

  async send(text, options = {}) {
    const sent = { args: [text, { id: `id of ${text}`, ...options }], receipt: undefined };
    this.sent.push(sent);
    sent.receipt = await this.call("send", ...sent.args);
  }

  /** Sends a message, and waits until its run is stored like this. */
  async leave(text, operation) {
    await this.send(text);
    await until(async () => {
      this.parked = await this.call("operation");
      expect(this.parked).toMatchObject(operation);
    });
  }

  async leaveIn(text, effect) {
    await this.leave(text, { runningTools: [{}] });
    await this.sees({ line: `old ${effect}` });
  }

  isClosed() {
    return until(async () => expect(await this.call("isOpen")).toBe(false));
  }

  sees(record) {
    return until(() => expect(this.site.records(this.id)).toContainEqual(expect.objectContaining(record)));
  }

  /** The id under which the old release asked for approval. */
  get question() {
    return this.parked.approvals[0].invocationId;
  }

  async approveWhenTold() {
    await this.sees({ told: this.question });
    await this.call("approve", this.question);
  }
}

const ASKING = { status: "waiting", approvals: [{}] };
const askRefund = (teller) => teller.leave("call refund", ASKING);
const answered = (text) => [`new request: ${text}`, `new result: re: ${text}`];
const REFUNDED = ["old request: call refund", "new refund", ...answered("refund done")];
/** The model is told of something that it may not take for a tool's own result. */
const toldThat = (pattern) => [expect.stringMatching(pattern), expect.stringMatching(/^new result: re: /)];
export const OUTCOME_UNKNOWN = toldThat(/^new request: .*unknown/s);

export const STORIES = {
  "a delivered result": {
    async park(teller) {
      await teller.send("hello");
      await until(async () => expect(await teller.node.call("pending")).not.toContain(teller.id));
    },
    ledger: ["old request: hello", "old result: re: hello"],
  },
  "an undelivered result": {
    async park(teller) {
      await teller.call("refuseResults");
      await teller.send("hello");
      await teller.sees({ refused: expect.any(String) });
    },
    ledger: ["old request: hello", "new result: re: hello"],
  },
  "an approval": { park: askRefund, finish: (teller) => teller.approveWhenTold(), ledger: REFUNDED },
  "an approval that lapses": {
    park: (teller) => teller.leave("call rebate", ASKING),
    ledger: ["old request: call rebate", ...toldThat(/^new request: .*did not run/s)],
  },
  "a subagent's approval": {
    park: (teller) => teller.leave("call clerk", ASKING),
    finish: (teller) => teller.approveWhenTold(),
    ledger: [
      "old request: call clerk",
      "old request: call refund",
      "new refund",
      "new request: refund done",
      ...answered("re: refund done"),
    ],
  },
  "an approved call whose tool is missing": {
    async park(teller) {
      await askRefund(teller);
      await teller.call("dropTools");
      await teller.isClosed();
      await teller.call("approve", teller.question);
      await teller.sees({ error: expect.stringMatching(/^MissingIdentities/) });
      await teller.isClosed();
    },
    ledger: REFUNDED,
  },
  "queued messages": {
    async park(teller) {
      await askRefund(teller);
      await teller.send("afterwards");
      await teller.send("at once", { whenBusy: "steer" });
    },
    finish: (teller) => teller.approveWhenTold(),
    ledger: ["old request: call refund", "new refund", "new request: at once", ...answered("afterwards")],
  },
  "a retry that falls due": {
    park: (teller) => teller.leave("busy for minutes", { retry: {} }),
    ledger: ["old request: busy for minutes", ...answered("busy for minutes")],
  },
  "a retry that is still far off": {
    park: (teller) => teller.leave("busy for a day", { retry: {} }),
    async finish(teller) {
      await until(async () => expect(await teller.node.call("due")).not.toContain(teller.id));
      const { retry } = await teller.call("operation");
      expect(retry.nextAttemptAt).toBe(teller.parked.retry.nextAttemptAt);
      await teller.call("abort");
    },
    ledger: ["old request: busy for a day", "new result aborted"],
  },
  "a deferred response": {
    park: (teller) => teller.leave("answer later", { deferred: {} }),
    ledger: ["old request: answer later", "new poll: job-1", "new result: the later answer"],
  },
  "a suspended tool": {
    async park(teller) {
      await teller.send("call bill");
      await teller.sees({ line: "old invoice" });
      await teller.isClosed();
    },
    async finish(teller) {
      const waiting = { waits: [{ kind: "signal", name: "paid" }] };
      await until(async () => expect(await teller.call("operation")).toMatchObject(waiting));
      await teller.call("signal", "paid", 7);
    },
    ledger: ["old request: call bill", "old invoice", ...answered("paid 7")],
  },
  "a safe tool in mid-call": {
    park: (teller) => teller.leaveIn("call ship", "post"),
    ledger: [
      "old request: call ship",
      "old pack",
      "old post",
      "new post",
      ...answered("pack done, post done"),
    ],
  },
  "a never tool in mid-call": {
    park: (teller) => teller.leaveIn("call charge", "charge"),
    ledger: ["old request: call charge", "old charge", ...OUTCOME_UNKNOWN],
  },
  "an abort that waits for its tool": {
    async park(teller) {
      await teller.leaveIn("call ship", "post");
      await teller.call("abort");
    },
    ledger: ["old request: call ship", "old pack", "old post", "new result aborted"],
  },
  "half a response": {
    park: (teller) =>
      teller.leave("answer slowly", { streamingMessage: { content: [{ text: "Half an answ" }] } }),
    ledger: ["old request: answer slowly", ...answered("answer slowly")],
  },
};

/** `post` gives its calls, which get no reply. */
export const MAILBOX_STORIES = {
  "a first message in the mailbox, twice": {
    post: (teller) => [teller.send("hello"), teller.send("hello")],
    ledger: answered("hello"),
  },
  "a message and an approval in the mailbox": {
    park: askRefund,
    post: (teller) => [teller.send("afterwards"), teller.call("approve", teller.question, { by: "desk" })],
    ledger: ["old request: call refund", "new refund", "new request: refund done", ...answered("afterwards")],
  },
  "a denial in the mailbox": {
    park: askRefund,
    post: (teller) => [teller.call("deny", teller.question, { reason: "Not today." })],
    ledger: ["old request: call refund", ...toldThat(/^new request: .*Not today/s)],
  },
  "an abort in the mailbox": {
    park: (teller) => teller.leaveIn("call ship", "post"),
    post: (teller) => [teller.call("abort")],
    ledger: ["old request: call ship", "old pack", "old post", "new result aborted"],
  },
};
