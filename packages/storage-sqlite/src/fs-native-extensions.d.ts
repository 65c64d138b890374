declare module "fs-native-extensions" {
  /** Takes an exclusive lock on a byte range, or on the whole file if `length` is 0. False if it is held. */
  export function tryLock(descriptor: number, offset: number, length: number): boolean;
}
