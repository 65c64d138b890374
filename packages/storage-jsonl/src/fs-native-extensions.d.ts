declare module "fs-native-extensions" {
  /** Takes an exclusive lock on the whole file, or returns false if someone else has one. */
  export function tryLock(fd: number): boolean;
}
