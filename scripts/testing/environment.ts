// Prepares the environment that the workers inherit.
import { chmodSync, existsSync, mkdtempSync, rmSync, statfsSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const MEMORY = "/dev/shm";
/** For the tests of large sessions, side by side. A container often has only 64 MB. */
const ROOM_BYTES = 6 * 2 ** 30;

export default function setup() {
  // A sync costs nothing in memory. What a killed process has written is kept there too, and `strace` sees the same calls.
  const directory = mkdtempSync(join(hasRoomInMemory() ? MEMORY : tmpdir(), "keelson-run-"));
  // Under root, PostgreSQL runs as another user.
  chmodSync(directory, 0o711);
  process.env.TMPDIR = directory;
  process.env.POSTGRES_TEMPLATE = join(directory, "postgres-template");
  // No test leaves loopback, and with this each of hundreds of child processes would first parse its certificates.
  delete process.env.NODE_EXTRA_CA_CERTS;
  return () => rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
}

function hasRoomInMemory() {
  if (!existsSync(MEMORY)) return false;
  const { bavail, bsize } = statfsSync(MEMORY);
  return bavail * bsize >= ROOM_BYTES;
}
