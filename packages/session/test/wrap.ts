import { memoryStore } from "@keelson/session";

/** `target`, with some of its members replaced. */
export function override(target, members) {
  return new Proxy(target, {
    get(_, name) {
      const member = name in members ? members[name] : target[name];
      return typeof member === "function" ? member.bind(target) : member;
    },
  });
}

/** A store whose open sessions have the members that `change(storage, mode)` gives. */
export function withStorage(change, store = memoryStore()) {
  return override(store, {
    async open(id, mode) {
      const storage = await store.open(id, mode);
      return override(storage, change(storage, mode));
    },
  });
}

/** A promise, and the means to settle it. */
export function gate() {
  const settle = {};
  const promise = new Promise((resolve, reject) => Object.assign(settle, { resolve, reject }));
  return { promise, ...settle };
}
