import { Duplex } from 'node:stream';
import type { Connection } from './types.js';

/** Large chunks go as several messages, so that the peer's stream can pass them on as they come. */
const MAX_CHUNK_BYTES = 256 * 1024;

export function createStream(connection: Connection): Duplex {
  const chunkBytes = Math.min(MAX_CHUNK_BYTES, connection.maxMessageBytes);
  let hasWritten = false;
  let finishing: Promise<void> | undefined;
  const sendAll = async (bytes: Buffer) => {
    hasWritten = true;
    for (let offset = 0; offset < bytes.length; offset += chunkBytes) {
      await connection.send(bytes.subarray(offset, offset + chunkBytes));
    }
  };
  const receiveBytes = async () => {
    let message = await connection.receive();
    while (message?.length === 0) message = await connection.receive();
    // Iterating a stream destroys it at its end, which must not cut short an `end` that is nearly done.
    if (!message) await finishing;
    return message ?? null;
  };

  return new Duplex({
    read() {
      receiveBytes().then(
        (bytes) => this.push(bytes),
        (error) => this.destroy(error),
      );
    },
    write(chunk: Buffer, _encoding, done) {
      sendAll(chunk).then(() => done(), done);
    },
    final(done) {
      finishing = connection.end().then(() => done(), done);
    },
    destroy(error, done) {
      // Only a stream that was ended, or just read to its end, may look complete to the peer.
      const wasOnlyRead = this.readableEnded && !hasWritten && (!error || error.name === 'AbortError');
      const closing = this.writableFinished || wasOnlyRead ? connection.close() : connection.destroy();
      closing.then(
        () => done(error),
        (failure) => done(error ?? failure),
      );
    },
  });
}
