import { isDeepStrictEqual } from "node:util";
import { Closed, errorMessage } from "keelson";
import { credentialsAdvice, McpUnavailable } from "./failures.ts";
import { HttpTransport } from "./http-transport.ts";
import { type Link, openLink } from "./link.ts";
import { redactor } from "./secrets.ts";
import { checkTexts, type McpTransport, type Texts } from "./transport-options.ts";

/** How much of what a program printed is shown, to say why it failed. */
const STDERR_CHARS = 500;
/** More is kept, because a secret that the cut went through could no longer be found. */
const KEPT_STDERR_CHARS = 65_536;
/** A long call may echo a token that has since been renewed. */
const KEPT_HEADERS = 100;

/** The way to one server. If the server goes away or forgets its session, the next use connects again. */
export class Connection {
  readonly #options: McpTransport;
  readonly #label: string;
  readonly #onToolsChanged: (() => void) | undefined;
  /** Each link that is open, with the number of its uses that are under way. */
  readonly #uses = new Map<Link, number>();
  /** The headers that were sent, newest first. */
  #headers: readonly Texts[] = [];
  #redact: ((text: string) => string) | undefined;
  #current: Link | undefined;
  #opening: Promise<Link> | undefined;
  #hasConnected = false;
  #closed = false;

  /** @param onToolsChanged Called when the server says so, and on connecting again, since that may have been missed. */
  constructor(options: McpTransport, onToolsChanged?: () => void) {
    this.#options = options;
    this.#onToolsChanged = onToolsChanged;
    // Arguments, paths and queries often hold keys, and errors are stored and shown to the model.
    this.#label = "url" in options ? new URL(options.url).origin : options.command;
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** @throws McpUnavailable or Closed before `work` begins, and else what it throws. */
  async use<T>(work: (link: Link) => Promise<T>): Promise<T> {
    if (!this.#closed) await this.#renewHeaders();
    if (this.#closed) throw new Closed("The MCP connection is closed. Connect again.");
    const link = this.#current ?? (await this.#connect());
    this.#count(link, 1);
    try {
      return await work(link);
    } finally {
      this.#count(link, -1);
    }
  }

  /** Gives a link no new work. It closes after what is under way, so that each of those calls gets its own answer. */
  retire(link: Link): void {
    if (this.#current === link) this.#current = undefined;
    this.#count(link, 0);
  }

  /** An error's text, without the credentials that a server may have echoed. */
  describe(error: unknown): string {
    this.#redact ??= redactor(this.#options, this.#headers);
    return this.#redact(errorMessage(error));
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#opening?.catch(() => {});
    const transport = this.#current?.client.transport;
    if (transport instanceof HttpTransport) {
      // A courtesy to the server, which may be gone or slow.
      await Promise.race([
        transport.terminateSession().catch(() => {}),
        new Promise((resolve) => setTimeout(resolve, 1000).unref()),
      ]);
    }
    await Promise.all([...this.#uses.keys()].map(({ client }) => client.close()));
  }

  async #renewHeaders(): Promise<void> {
    const given = "url" in this.#options ? this.#options.headers : undefined;
    try {
      const headers = { ...(typeof given === "function" ? checkTexts(await given(), "headers") : given) };
      if (isDeepStrictEqual(headers, this.#headers[0])) return;
      this.#headers = [headers, ...this.#headers].slice(0, KEPT_HEADERS);
      this.#redact = undefined;
    } catch (cause) {
      // Its error may hold a secret that was never sent, and so cannot be redacted.
      throw new McpUnavailable(
        `The \`headers\` function for the MCP server ${this.#label} failed. The application must make it give an object of texts.`,
        { cause },
      );
    }
  }

  #count(link: Link, change: number): void {
    const before = this.#uses.get(link);
    if (before === undefined) return;
    this.#uses.set(link, before + change);
    if (before + change === 0 && link !== this.#current) void link.client.close();
  }

  #connect(): Promise<Link> {
    this.#opening ??= this.#open().finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  async #open(): Promise<Link> {
    let stderr = "";
    const link = await openLink(this.#options, {
      headers: () => this.#headers[0],
      onToolsChanged: this.#onToolsChanged,
      onStderr(text) {
        stderr = `${stderr}${text}`.slice(-KEPT_STDERR_CHARS);
      },
    }).catch((error: unknown) => {
      const why = `${this.describe(error)} ${this.describe(stderr).slice(-STDERR_CHARS)}`
        .replace(/\s+/g, " ")
        .trim();
      const next = credentialsAdvice(error) ?? "Check that it runs.";
      throw new McpUnavailable(`Cannot connect to the MCP server ${this.#label} (${why}). ${next}`);
    });
    this.#current = link;
    this.#uses.set(link, 0);
    link.client.onclose = () => {
      this.#uses.delete(link);
      this.retire(link);
    };
    // Only a new link hears of changes again, once the stream that brought them has ended.
    if ("url" in this.#options) void link.client.autoOpenedSubscription?.closed.then(() => this.retire(link));
    if (this.#hasConnected) this.#onToolsChanged?.();
    this.#hasConnected = true;
    return link;
  }
}
