// Any role that can connect to the database can LISTEN and NOTIFY on any channel, so each notification is sealed.
//
// Every key is derived from a secret in the store's schema, so a role without rights there can neither read nor forge.
// What one node tells another is sealed with their X25519 keys as well. Those are made for one connection and never
// leave memory, so what stays in PostgreSQL's queue or logs is no copy of a conversation, even for who has the secret.
import {
  createCipheriv,
  createDecipheriv,
  createPublicKey,
  diffieHellman,
  generateKeyPairSync,
  hkdfSync,
} from "node:crypto";

const CIPHER = "aes-256-gcm";
const TAG_BYTES = 16;

/** In place of an address: every worker. */
export const WORKERS = "workers";

/** A node's keys, for as long as one connection lasts. */
export class Identity {
  /** Its public key. */
  readonly address: string;
  readonly #pair = generateKeyPairSync("x25519");
  readonly #secret: string;

  constructor(secret: string) {
    this.#secret = secret;
    this.address = this.#pair.publicKey.export({ type: "spki", format: "der" }).toString("base64url");
  }

  /** The channel that reaches an address. Its name is short enough for any schema, and says nothing. */
  channelOf(address: string): string {
    return `keelson.relay.${this.#derive(Buffer.alloc(0), `channel ${address}`).toString("hex", 0, 16)}`;
  }

  /** The key of one direction, of which this node is one end. @throws If the other end is no address. */
  keyOf(from: string, to: string): Buffer {
    const shared = to === WORKERS ? Buffer.alloc(0) : this.#agreeWith(from === this.address ? to : from);
    return this.#derive(shared, `key ${from} ${to}`);
  }

  #agreeWith(address: string): Buffer {
    const publicKey = createPublicKey({
      key: Buffer.from(address, "base64url"),
      type: "spki",
      format: "der",
    });
    return diffieHellman({ privateKey: this.#pair.privateKey, publicKey });
  }

  #derive(shared: Buffer, purpose: string): Buffer {
    return Buffer.from(hkdfSync("sha256", this.#secret, shared, purpose, 32));
  }
}

/** @param number Is used once for each key. */
export function seal(key: Buffer, number: number, plain: Buffer): string {
  const cipher = createCipheriv(CIPHER, key, nonceOf(number));
  return Buffer.concat([cipher.update(plain), cipher.final(), cipher.getAuthTag()]).toString("base64");
}

/** @throws Unless it was sealed with this key and this number. */
export function unseal(key: Buffer, number: number, sealed: string): Buffer {
  const bytes = Buffer.from(sealed, "base64");
  const decipher = createDecipheriv(CIPHER, key, nonceOf(number), { authTagLength: TAG_BYTES });
  decipher.setAuthTag(bytes.subarray(-TAG_BYTES));
  const plain = decipher.update(bytes.subarray(0, -TAG_BYTES));
  decipher.final();
  return plain;
}

function nonceOf(number: number): Buffer {
  const nonce = Buffer.alloc(12);
  nonce.writeUIntBE(number, 6, 6);
  return nonce;
}
