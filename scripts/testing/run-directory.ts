// Gives the run a temporary directory of its own, in memory if there is room, since a sync costs nothing there. What
// a killed process has written is kept either way, and `strace` sees the same calls.
import { chmodSync, existsSync, mkdtempSync, rmSync, statfsSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const MEMORY = "/dev/shm";
/** For the tests of large sessions, side by side. A container often has only 64 MB. */
const ROOM_BYTES = 6 * 2 ** 30;

export default function setup() {
  const directory = mkdtempSync(join(hasRoomInMemory() ? MEMORY : tmpdir(), "keelson-run-"));
  // Under root, PostgreSQL runs as another user.
  chmodSync(directory, 0o711);
  process.env.TMPDIR = directory;
  process.env.POSTGRES_TEMPLATE = join(directory, "postgres-template");
  return () => rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
}

function hasRoomInMemory() {
  if (!existsSync(MEMORY)) return false;
  const { bavail, bsize } = statfsSync(MEMORY);
  return bavail * bsize >= ROOM_BYTES;
}
