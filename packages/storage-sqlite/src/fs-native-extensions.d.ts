declare module "fs-native-extensions" {
  /** Locks a byte range, or the whole file if `length` is 0. False if another descriptor's lock is in the way. */
  export function tryLock(
    descriptor: number,
    offset: number,
    length: number,
    options?: { readonly shared: boolean },
  ): boolean;
  export function unlock(descriptor: number, offset: number, length: number): void;
}
