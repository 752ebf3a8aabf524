import { Readable, Writable } from 'node:stream';
import { explain } from './errors.js';
import type { OpenFile } from './open-file.js';
import { checkOffset } from './stats.js';
import type { ReadStreamOptions, WriteStreamOptions } from './types.js';

/** What gathers while one batch is on its way goes out as the next, in many calls at once. */
const WRITE_BATCH_BYTES = 8 * 1024 * 1024;

type Open = (signal: AbortSignal) => Promise<OpenFile>;
type Callback = (error?: Error | null) => void;

/** Opens the file with the stream and closes it with the stream. Destroying the stream aborts its calls. */
function lifecycle(open: Open, signal: AbortSignal | undefined) {
  const destroyed = new AbortController();
  let file: OpenFile | undefined;
  return {
    file: () => file!,
    options: {
      signal,
      construct(callback: Callback) {
        // A stream is not destroyed until it is constructed.
        const abort = () => destroyed.abort(signal?.reason);
        if (signal?.aborted) abort();
        signal?.addEventListener('abort', abort);
        open(destroyed.signal)
          .finally(() => signal?.removeEventListener('abort', abort))
          .then(
            (opened) => {
              file = opened;
              callback();
            },
            // An aborted stream has its error already.
            (error) => callback(signal?.aborted ? undefined : error),
          );
      },
      destroy(error: Error | null, callback: Callback) {
        destroyed.abort();
        // A stream that finished has synced already, and one that did not promises nothing.
        const report = () => callback(error);
        Promise.resolve(file?.close()).then(report, report);
      },
    },
  };
}

export function createReadStream(path: string, open: Open, options: ReadStreamOptions): Readable {
  const start = checkOffset('start', options.start ?? 0);
  const end = options.end === undefined || options.end === Infinity ? Infinity : checkOffset('end', options.end) + 1;
  const life = lifecycle(open, options.signal);
  let chunks: AsyncGenerator<Buffer> | undefined;
  return new Readable({
    ...life.options,
    encoding: options.encoding,
    read() {
      chunks ??= life.file().chunks(start, end);
      chunks.next().then(
        ({ value }) => this.push(value ?? null),
        (error) => this.destroyed || this.destroy(explain(error, 'read', path) as Error),
      );
    },
  });
}

export function createWriteStream(open: Open, options: WriteStreamOptions): Writable {
  let position = checkOffset('start', options.start ?? 0);
  const life = lifecycle(open, options.signal);
  return new Writable({
    ...life.options,
    highWaterMark: WRITE_BATCH_BYTES,
    writev(chunks, callback) {
      const batch = Buffer.concat(chunks.map(({ chunk }) => chunk));
      const written = life.file().keepAndWrite(batch, position);
      position += batch.length;
      written.then(() => callback(), callback);
    },
    final(callback) {
      const file = life.file();
      file.sync().then(() => callback(), callback);
    },
  });
}
