import { createHash, randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, isIP } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { errorMessage, InvalidInput } from "keelson";
import { checkOptions } from "keelson/hosting";
import { CannotListen, Forbidden, refusalResponse, toRefusal, Unauthorized } from "./errors.ts";
import { createHandler } from "./handler.ts";
import { loadInspector } from "./inspector-files.ts";
import type { HttpOptions, Served } from "./options.ts";

/** The options of `serve`. */
export type ServeOptions = Served &
  HttpOptions & {
    /** Defaults to any free port. */
    readonly port?: number;
    /** The address to listen on. Defaults to `127.0.0.1`, which only this machine can reach. */
    readonly hostname?: string;
    /** The bearer token. Defaults to a random one. */
    readonly token?: string;
    /** More names that the server may be reached by, such as a proxy's. */
    readonly allowedHosts?: readonly string[];
  };

/** A server that is listening. */
export interface RunningServer {
  /** Such as `http://127.0.0.1:4100`. */
  readonly url: string;
  readonly token: string;
  /** Stops listening and drops every connection. The host and the repo stay open, and runs go on. */
  close(): Promise<void>;
}

/** Serves the API under `/api`, to whoever has the token, and the inspector at `/`. */
export async function serve(options: ServeOptions): Promise<RunningServer> {
  checkOptions(options, "serve", [
    "host",
    "repo",
    "port",
    "hostname",
    "token",
    "allowedHosts",
    "allowedOrigins",
    "maxBodyBytes",
    "onError",
  ]);
  const { port = 0, token = randomBytes(24).toString("base64url"), onError = console.error } = options;
  // To Node, an empty name means every address.
  const hostname = options.hostname || "127.0.0.1";
  if (!/^[!-~]+$/.test(token)) {
    throw new InvalidInput("The token must be printable ASCII with no spaces. Give another, or none.");
  }
  const checkHost = hostCheck(hostname, options.allowedHosts ?? []);
  const checkToken = tokenCheck(token);
  // Whoever has the token can do everything, so they are trusted to say who they are too.
  const { port: _port, hostname: _hostname, token: _token, allowedHosts: _allowedHosts, ...served } = options;
  const api = createHandler({
    ...served,
    basePath: "/api",
    authorize: (_, { claimedBy }) => ({ by: claimedBy, mayDecide: true, mayOperate: true, prefix: "" }),
  });
  const inspector = await loadInspector();

  const respond = (request: Request) => {
    const url = new URL(request.url);
    try {
      checkHost(url.hostname);
      // The inspector's files and the health route hold no data, and a browser sends no token with a preflight.
      const file = inspector(url.pathname);
      if (file) return file;
      const isPublic = request.method === "OPTIONS" || url.pathname === "/api/health";
      if (!isPublic) checkToken(request.headers.get("authorization"));
    } catch (error) {
      return refusalResponse(toRefusal(error, onError));
    }
    // The body limit copies a request of unknown length, which it cannot do with the adapter's stand-in for one.
    const { method, headers, body, signal } = request;
    const isMeasured = !body || (headers.has("content-length") && !headers.has("transfer-encoding"));
    return api(isMeasured ? request : new Request(url, { method, headers, body, signal, duplex: "half" }));
  };
  const server = createServer(getRequestListener(respond, { overrideGlobalObjects: false }));
  await once(server.listen(port, hostname), "listening").catch((cause: NodeJS.ErrnoException) => {
    const why = cause.code === "EADDRINUSE" ? "it is in use" : errorMessage(cause);
    throw new CannotListen(`Cannot listen on port ${port} of ${hostname}: ${why}. Choose another.`, {
      cause,
    });
  });

  return {
    url: `http://${inUrl(isWildcard(hostname) ? "127.0.0.1" : hostname)}:${(server.address() as AddressInfo).port}`,
    token,
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}

const isWildcard = (hostname: string) => hostname === "0.0.0.0" || hostname === "::";
const inUrl = (hostname: string) => (isIP(hostname) === 6 ? `[${hostname}]` : hostname);

/** Any site can point its own name at this address, and its pages would then count as the server's own. */
function hostCheck(hostname: string, more: readonly string[]): (name: string) => void {
  const names = ["localhost", "127.0.0.1", "::1", hostname, ...more].map((name) => {
    const url = `http://${inUrl(name)}`;
    if (!name.includes("/") && URL.canParse(url)) return new URL(url).hostname;
    throw new InvalidInput(
      `${JSON.stringify(name)} is not a host name. Write one such as agents.example.com.`,
    );
  });
  return (name) => {
    if (names.includes(name) || (isWildcard(hostname) && isIP(name.replace(/^\[|\]$/g, "")))) return;
    throw new Forbidden(
      `This server does not answer to the name ${name}. Add it to the hosts that it allows.`,
    );
  };
}

function tokenCheck(token: string): (header: string | null) => void {
  const digest = (text: string) => createHash("sha256").update(text).digest();
  const expected = digest(token);
  return (header) => {
    if (timingSafeEqual(digest(/^bearer +(\S+)$/i.exec(header ?? "")?.[1] ?? ""), expected)) return;
    throw new Unauthorized("The token is missing or wrong. Send it as: Authorization: Bearer TOKEN");
  };
}
