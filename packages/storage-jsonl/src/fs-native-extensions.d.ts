declare module "fs-native-extensions" {
  /** Locks the whole file, or returns false if another descriptor's lock is in the way. */
  export function tryLock(fd: number, options?: { readonly shared: boolean }): boolean;
}
