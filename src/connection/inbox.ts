import { Fifo } from './fifo.js';
import { type Frame, FrameKind } from './frame.js';

/** While this much waits to be received, the peer gets no credits. */
const HIGH_WATER_BYTES = 1024 * 1024;
/** So that empty messages fill the inbox too. */
const BYTES_PER_MESSAGE = 256;

/** Joins frames into messages, and holds those until they are received. */
export class Inbox {
  readonly #maxMessageBytes: number;
  readonly #messages = new Fifo<Buffer>();
  #heldBytes = 0;
  #partial: Buffer | undefined;
  #filled = 0;
  #isDiscarding = false;

  constructor(maxMessageBytes: number) {
    this.#maxMessageBytes = maxMessageBytes;
  }

  get isFull(): boolean {
    return this.#heldBytes >= HIGH_WATER_BYTES;
  }

  /** Takes a FIRST or a MORE. Returns what is wrong with it, if anything. */
  add({ kind, messageBytes, payload }: Frame): string | undefined {
    if (this.#isDiscarding) return undefined;
    if (kind === FrameKind.FIRST) {
      if (messageBytes > this.#maxMessageBytes) return `a message of ${messageBytes} bytes, which is over the limit`;
      this.#partial = Buffer.allocUnsafe(messageBytes);
      this.#filled = 0;
    }
    const message = this.#partial;
    if (!message || this.#filled + payload.length > message.length) return 'bytes that belong to no message';
    this.#filled += payload.copy(message, this.#filled);
    if (this.#filled === message.length) {
      this.#partial = undefined;
      this.#messages.push(message);
      this.#heldBytes += message.length + BYTES_PER_MESSAGE;
    }
    return undefined;
  }

  take(): Buffer | undefined {
    const message = this.#messages.shift();
    if (message) this.#heldBytes -= message.length + BYTES_PER_MESSAGE;
    return message;
  }

  /** Drops all that has come and will come. */
  discard(): void {
    this.#isDiscarding = true;
    this.#partial = undefined;
    this.#messages.drain();
    this.#heldBytes = 0;
  }
}
