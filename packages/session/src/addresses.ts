/** Names one replaceable value of type `T`. */
export interface ValueAddress<T> {
  readonly kind: "value";
  readonly namespace: string;
  readonly key: string;
  /** Never present: it only carries `T`. */
  readonly type?: T;
}

/** Names one append-only list of `T`. */
export interface ListAddress<T> {
  readonly kind: "list";
  readonly namespace: string;
  readonly key: string;
  /** Never present: it only carries `T`. */
  readonly type?: T;
}

/** The address of a value. Namespaces that start with `keelson.` are Keelson's own. */
export function value<T>(namespace: string, key = ""): ValueAddress<T> {
  return { kind: "value", namespace, key };
}

/** The address of a list. Namespaces that start with `keelson.` are Keelson's own. */
export function list<T>(namespace: string, key = ""): ListAddress<T> {
  return { kind: "list", namespace, key };
}

/** Orders keys and session ids by code point, which is also the order of their UTF-8 bytes. */
export function compareKeys(a: string, b: string): number {
  for (let index = 0; index < a.length && index < b.length; index++) {
    const difference = (a.codePointAt(index) ?? 0) - (b.codePointAt(index) ?? 0);
    if (difference !== 0) return difference;
  }
  return a.length - b.length;
}
