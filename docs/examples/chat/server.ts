// Serves the chat to customers, and the inspector to staff. Start it with `npm run chat`. Kill it whenever you like.
import { fileURLToPath } from "node:url";
import { serve as listen } from "@hono/node-server";
import { createHandler, serve } from "@keelson/server";
import { build } from "esbuild";
import { Hono } from "hono";
import { createHost, sqliteRepo } from "keelson";
import { agent } from "./agent.ts";

const { STORE = ".keelson/chat.db", PORT = "4200" } = process.env;
const host = createHost({ repo: await sqliteRepo(STORE), agent: () => agent });

// A real shop would look up who is signed in, and give each customer a prefix of their own.
// Without `mayDecide`, a customer cannot approve their own refund.
const api = createHandler({ host, authorize: () => ({ actor: "customer", prefix: "chat-" }) });

const { outputFiles } = await build({
  absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
  entryPoints: ["index.html", "page.tsx", "style.css"],
  loader: { ".html": "copy" },
  jsx: "automatic",
  bundle: true,
  outdir: "out",
  write: false,
});
const file = (name: string, type: string) => () =>
  new Response(outputFiles.find(({ path }) => path.endsWith(name))?.text, {
    headers: { "content-type": `${type}; charset=utf-8` },
  });
const app = new Hono()
  .all("/api/*", (http) => api(http.req.raw))
  .get("/", file("index.html", "text/html"))
  .get("/page.js", file("page.js", "text/javascript"))
  .get("/style.css", file("style.css", "text/css"));

const inspector = await serve({ host });
listen({ fetch: app.fetch, hostname: "127.0.0.1", port: Number(PORT) }, ({ port }) => {
  console.log(`Chat:      http://127.0.0.1:${port}/`);
  console.log(`Inspector: ${inspector.url}/#token=${inspector.token}`);
});
