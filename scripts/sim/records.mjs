import { messageText } from "keelson";

/** Each input starts with a word of its own, such as `in7`, by which it is followed wherever it goes. */
function tokenOf(body) {
  const text = body.message?.role === "user" ? messageText(body.message) : body.data;
  return (typeof text === "string" && /^in\d+/.exec(text)?.[0]) || [];
}

function tokensIn(namespace, value) {
  if (value === undefined) return [];
  if (namespace === "keelson.inbox") return [value.body].flatMap(tokenOf);
  const drained = namespace === "keelson.result" ? value.drained : value.control?.drained;
  return drained ? [...drained.steer, ...drained.followUp].flatMap(tokenOf) : [];
}

/** What the disk holds, worked out from the commits alone and with none of the runtime's code. */
export class Records {
  entries = new Map();
  usage = [];
  /** For each input, how many places hold it. */
  places = new Map();
  /** The number of the commit that first stored each input or tool's intent, or that last wrote each address. */
  commitOf = new Map();
  #namespaces = new Map();

  /** The values, or the lists, of one of Keelson's namespaces. */
  all(name) {
    if (!this.#namespaces.has(name)) this.#namespaces.set(name, new Map());
    return this.#namespaces.get(name);
  }

  /** The open tool call with this invocation id. */
  call(invocationId) {
    return [...this.all("op.call").values()].find((call) => call.invocationId === invocationId);
  }

  /** The entries from the newest compaction to a lane's tip. */
  transcript(lane) {
    const entries = [];
    for (let id = this.all("lane").get(lane).tipId; id !== null; ) {
      const entry = this.entries.get(id);
      entries.unshift(entry);
      id = entry.type === "compaction" ? null : entry.parentId;
    }
    return entries;
  }

  /** Takes in commit number `commit`. Returns the inputs that it moved, and its changes to values. */
  apply(writes, commit) {
    const moved = new Set();
    const changes = [];
    const move = (token, step) => {
      moved.add(token);
      this.places.set(token, (this.places.get(token) ?? 0) + step);
      if (!this.commitOf.has(token)) this.commitOf.set(token, commit);
    };
    for (const write of writes) {
      if (write.type === "usage") {
        this.usage.push(write.row);
      } else if (write.type === "entry") {
        this.entries.set(write.entry.id, write.entry);
        for (const token of [write.entry].flatMap(tokenOf)) move(token, 1);
      } else {
        const { namespace, key, value } = write;
        const name = namespace.slice("keelson.".length);
        const before = this.all(name).get(key);
        if (value === undefined) this.all(name).delete(key);
        else this.all(name).set(key, value);
        this.commitOf.set(`${name}/${key}`, commit);
        if (value?.status === "effect_pending" && before?.status !== "effect_pending")
          this.commitOf.set(`intent/${value.invocationId}`, commit);
        for (const token of tokensIn(namespace, before)) move(token, -1);
        for (const token of tokensIn(namespace, value)) move(token, 1);
        changes.push({ name, key, before, after: value });
      }
    }
    return { moved, changes };
  }
}
