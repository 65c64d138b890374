import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { cors } from "hono/cors";
import { InvalidInput } from "keelson";
import { checkOptions, storeHealth } from "keelson/hosting";
import { Gate } from "./admit.ts";
import { Backend } from "./backend.ts";
import { chatRoutes } from "./chat/routes.ts";
import { BodyTooLarge, Forbidden, NotFound, refusalResponse, toRefusal } from "./errors.ts";
import type { HandlerOptions } from "./options.ts";
import { sessionRoutes } from "./routes.ts";
import { storeRoutes } from "./store-routes.ts";
import { waitRoutes } from "./wait-routes.ts";
import { Feeds } from "./watch/feeds.ts";

/** Answers requests. Any framework that speaks `Request` and `Response` can mount it. */
export type Handler = (request: Request) => Promise<Response>;

const MAX_BODY_BYTES = 8 * 1024 * 1024;
/** Nobody reads the answer to a request whose caller has gone. This is nginx's status for one. */
const CALLER_GONE = 499;

/** The HTTP API of a host or a store, to mount in an application. */
export function createHandler(options: HandlerOptions): Handler {
  checkOptions(options, "createHandler", [
    "host",
    "repo",
    "authorize",
    "basePath",
    "allowedOrigins",
    "maxBodyBytes",
    "chatReadOnlyTools",
    "onError",
  ]);
  const { authorize, basePath = "/api", maxBodyBytes = MAX_BODY_BYTES, onError = console.error } = options;
  if (typeof authorize !== "function") {
    throw new InvalidInput("createHandler needs an authorize function, to say who may do what. Pass one.");
  }
  if (!options.host === !options.repo) throw new InvalidInput("Pass either a host or a repo to serve.");
  if (options.host && typeof options.host.execute !== "function") {
    throw new InvalidInput(
      "The host has no execute method. Await createCluster, or build a host of your own with hostOver.",
    );
  }
  if (!(maxBodyBytes > 0)) throw new InvalidInput("maxBodyBytes must be a positive number.");
  const { chatReadOnlyTools = [] } = options;
  if (!Array.isArray(chatReadOnlyTools) || chatReadOnlyTools.some((name) => typeof name !== "string"))
    throw new InvalidInput('chatReadOnlyTools must be a list of names, such as ["find_order"].');
  const origins = (options.allowedOrigins ?? []).map(toOrigin);
  const backend = new Backend(options, onError);
  const services = {
    backend,
    feeds: new Feeds(backend),
    gate: new Gate(authorize, backend),
    chatReadOnlyTools,
    report: onError,
  };

  const app = new Hono({ strict: false }).basePath(basePath);
  app.use(async (http, next) => {
    checkOrigin(http.req.raw, origins);
    await next();
    if (!http.res.headers.has("cache-control")) http.res.headers.set("cache-control", "no-store");
    http.res.headers.set("x-content-type-options", "nosniff");
  });
  if (origins.length > 0)
    app.use(cors({ origin: origins, credentials: true, allowMethods: ["GET", "POST"] }));
  const tooLarge = () => {
    throw new BodyTooLarge(`The body is over ${maxBodyBytes} bytes. Send less, or raise maxBodyBytes.`);
  };
  app.use(bodyLimit({ maxSize: maxBodyBytes, onError: tooLarge }));
  const { host } = backend;
  const checkHealth = host ? () => host.health() : storeHealth(backend.repo);
  // A load balancer has no credentials, so `authorize` is not asked.
  app.get("/health", async (http) => {
    const health = await checkHealth();
    return http.json(health, health.ok ? 200 : 503);
  });
  app.route("/", sessionRoutes(services));
  app.route("/", storeRoutes(services));
  app.route("/", waitRoutes(services));
  app.route("/chat", chatRoutes(services));
  app.notFound(({ req }) => {
    const error = new NotFound(
      `There is no route ${req.method} ${req.path}. Sessions are at ${basePath}/sessions.`,
    );
    return refusalResponse(toRefusal(error, onError));
  });

  const refuse = (error: unknown, { signal }: Request) =>
    signal.aborted ? new Response(null, { status: CALLER_GONE }) : refusalResponse(toRefusal(error, onError));
  app.onError((error, http) => refuse(error, http.req.raw));
  return async (request) => {
    try {
      request.signal.throwIfAborted();
      return await app.fetch(request);
    } catch (error) {
      // Hono passes on whatever is not an `Error`, and a signal's reason may be anything.
      return refuse(error, request);
    }
  };
}

/** A browser adds cookies to what any page asks of it, so the asking page must be one that is trusted. */
function checkOrigin({ headers, url }: Request, allowed: readonly string[]): void {
  const origin = headers.get("origin");
  // Behind a proxy the URL may not be the one that the browser used, but then the browser's own word holds.
  const own = origin === new URL(url).origin || headers.get("sec-fetch-site") === "same-origin";
  if (origin === null || own || allowed.includes(origin)) return;
  throw new Forbidden(`Pages of ${origin} may not call this server. Add that origin to those it allows.`);
}

function toOrigin(text: string): string {
  const origin = URL.canParse(text) ? new URL(text).origin : "null";
  if (origin !== "null") return origin;
  throw new InvalidInput(
    `${JSON.stringify(text)} is not an origin. Write one such as http://localhost:5173.`,
  );
}
