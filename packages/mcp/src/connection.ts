import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Closed, errorMessage } from "keelson";
import { HttpTransport } from "./http-transport.ts";
import { redactor } from "./secrets.ts";
import type { McpTransport } from "./transport-options.ts";

/** An MCP server could not be started or reached. */
export class McpUnavailable extends Error {
  override readonly name = "McpUnavailable";
}

/** How much of what a program printed is shown, to say why it failed. */
const STDERR_CHARS = 500;
/** More is kept, because a secret that the cut went through could no longer be found. */
const KEPT_STDERR_CHARS = 65_536;

/** The client of one server. If the server goes away, the next call connects again. */
export class Connection {
  readonly #options: McpTransport;
  readonly #label: string;
  readonly #redact: (text: string) => string;
  #client: Promise<Client> | undefined;
  #stderr = "";
  #closed = false;

  constructor(options: McpTransport) {
    this.#options = options;
    this.#redact = redactor(options);
    // Arguments, paths and queries often hold keys, and errors are stored and shown to the model.
    this.#label = "url" in options ? new URL(options.url).origin : options.command;
  }

  /** @throws McpUnavailable */
  client(): Promise<Client> {
    if (this.#closed) return Promise.reject(new Closed("The MCP connection is closed. Connect again."));
    this.#client ??= this.#connect(() => {
      this.#client = undefined;
    });
    return this.#client;
  }

  /** An error's text, without the credentials that a server may have echoed. */
  describe(error: unknown): string {
    return this.#redact(errorMessage(error));
  }

  async close(): Promise<void> {
    this.#closed = true;
    const client = await this.#client?.catch(() => undefined);
    if (client?.transport instanceof HttpTransport) {
      // A courtesy to the server, which may be gone or slow.
      await Promise.race([
        client.transport.terminateSession().catch(() => {}),
        new Promise((resolve) => setTimeout(resolve, 1000).unref()),
      ]);
    }
    await client?.close();
  }

  async #connect(onLost: () => void): Promise<Client> {
    const client = new Client({ name: "keelson", version: "1" });
    try {
      await client.connect(this.#transport());
      client.onclose = onLost;
      return client;
    } catch (error) {
      await client.close();
      onLost();
      const why = `${this.describe(error)} ${this.describe(this.#stderr).slice(-STDERR_CHARS)}`
        .replace(/\s+/g, " ")
        .trim();
      throw new McpUnavailable(
        `Cannot connect to the MCP server ${this.#label} (${why}). Check that it runs.`,
      );
    }
  }

  #transport() {
    const options = this.#options;
    if ("url" in options) {
      return new HttpTransport(new URL(options.url), {
        requestInit: { headers: options.headers },
      });
    }
    const { command, args = [], env, cwd } = options;
    const transport = new StdioClientTransport({ command, args: [...args], env, cwd, stderr: "pipe" });
    this.#stderr = "";
    transport.stderr?.on("data", (chunk) => {
      this.#stderr = `${this.#stderr}${chunk}`.slice(-KEPT_STDERR_CHARS);
    });
    return transport;
  }
}
