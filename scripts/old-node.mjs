// The AI SDK and pi-ai's successor need a newer Node than the rest. Their tests are marked `skipIf(OLD_NODE)`.
import { fileURLToPath } from "node:url";

const [major, minor] = process.versions.node.split(".").map(Number);

/** Whether this Node is older than 22.19. */
export const OLD_NODE = major < 22 || (major === 22 && minor < 19);

if (OLD_NODE && process.argv[1] === fileURLToPath(import.meta.url)) {
  console.log(
    `Node ${major} skips the tests of the AI SDK and of pi-ai's successor. On Node 22.19 or later, run them with: npm run test:new-node`,
  );
}
