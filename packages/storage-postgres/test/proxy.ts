import { once } from "node:events";
import { connect, createServer } from "node:net";
import { onTestFinished } from "vitest";

/** A TCP relay in front of the test's server, which can lose or delay an answer as a network does. */
export async function startProxy(url: string) {
  const target = new URL(url);
  const sockets = new Set<ReturnType<typeof connect>>();
  const proxy = {
    url: "",
    /** What clients have sent, one item for each write. */
    sent: [] as Buffer[],
    /** Sees each request. `drop` lets it through, and cuts its connection in place of the answer. */
    onRequest: (_request: Buffer): "drop" | "hold" | undefined => undefined,
    /** The answers that `hold` keeps back. Call one to deliver it. */
    held: [] as (() => void)[],
  };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: Number(target.port), host: "127.0.0.1", noDelay: true });
    let fate: ReturnType<typeof proxy.onRequest>;
    client.on("data", (request) => {
      proxy.sent.push(request);
      fate ??= proxy.onRequest(request);
      upstream.write(request);
    });
    upstream.on("data", (answer) => {
      if (fate === "drop") client.destroy();
      else if (fate === "hold") proxy.held.push(() => client.write(answer));
      else client.write(answer);
      fate = undefined;
    });
    for (const [socket, other] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(socket);
      socket.on("error", () => {}).on("close", () => other.destroy());
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  proxy.url = url.replace(`:${target.port}/`, `:${server.address().port}/`);
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return proxy;
}
