// A Keelson node in a process of its own. It answers each message of its parent with its counts, and ends with it.
import { counts, startNode } from "./keelson-node.mjs";

const { close } = await startNode(JSON.parse(process.argv[2]), { isWorker: true });
process.on("message", () => process.send(counts));
process.once("disconnect", () => close().then(() => process.exit()));
process.send({});
