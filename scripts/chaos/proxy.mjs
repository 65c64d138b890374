// The network between one worker and PostgreSQL: a TCP relay on loopback that can be cut.
import { once } from "node:events";
import { connect, createServer } from "node:net";

/** A cut waits this long for a statement to fall on. */
const PATIENCE_MS = 5000;

/** One connection. While it is held, nothing crosses it in either direction, not even its end. */
class Link {
  #sockets;
  #held;

  /** @param onAnswer Is called when the server answers a statement, before the answer is passed on. */
  constructor(client, server, onAnswer) {
    this.#sockets = [client, server];
    let isAsked = false;
    client.on("data", (bytes) => {
      isAsked = true;
      this.#pass(() => server.write(bytes));
    });
    server.on("data", (bytes) => {
      if (isAsked) onAnswer();
      isAsked = false;
      this.#pass(() => client.write(bytes));
    });
    for (const event of ["end", "error"]) {
      client.on(event, () => this.#pass(() => server.end()));
      server.on(event, () => this.#pass(() => client.end()));
    }
  }

  reset() {
    for (const socket of this.#sockets) socket.resetAndDestroy();
  }

  hold() {
    this.#held ??= [];
  }

  release() {
    for (const deliver of this.#held ?? []) deliver();
    this.#held = undefined;
  }

  #pass(deliver) {
    if (this.#held) this.#held.push(deliver);
    else deliver();
  }
}

/**
 * Relays to a port on loopback. Each cut falls on the answer to a statement, so the server has done something that its
 * client does not hear of. It gives the number of connections that it hit, or 0 if there was no traffic.
 */
export async function startProxy(port) {
  const links = new Set();
  let onAnswer;
  let isParted = false;
  // Half-open, or the relay would itself confirm the end of a connection that is held.
  const proxy = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    const link = new Link(client, connect({ host: "127.0.0.1", port, noDelay: true }), () => onAnswer?.());
    if (isParted) link.hold();
    links.add(link);
    client.on("close", () => isParted || links.delete(link));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");

  const atNextAnswer = (cut) =>
    new Promise((resolve) => {
      const timer = setTimeout(resolve, PATIENCE_MS, 0);
      onAnswer = () => {
        onAnswer = undefined;
        clearTimeout(timer);
        resolve(links.size);
        cut();
      };
    });
  const forgetAll = (end) => {
    for (const link of links) end(link);
    links.clear();
  };
  return {
    port: proxy.address().port,
    /** Both ends of each connection get a TCP reset. */
    reset: () => atNextAnswer(() => forgetAll((link) => link.reset())),
    /** The connections fall silent for good, as when a firewall forgets them. New ones work. */
    blackHole: () => atNextAnswer(() => forgetAll((link) => link.hold())),
    /** All connections fall silent, new ones too, until `heal`. */
    partition: () =>
      atNextAnswer(() => {
        isParted = true;
        for (const link of links) link.hold();
      }),
    /** Delivers all that the partition held back, however stale. */
    heal() {
      isParted = false;
      for (const link of links) link.release();
    },
  };
}
