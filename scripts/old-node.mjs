// The AI SDK and pi-ai's successor need a newer Node than the rest. Their tests are marked `skipIf(OLD_NODE)`.
const [major, minor] = process.versions.node.split(".").map(Number);

/** Whether this Node is older than 22.19. */
export const OLD_NODE = major < 22 || (major === 22 && minor < 19);
