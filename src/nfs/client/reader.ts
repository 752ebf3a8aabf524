import type { PooledBuffer } from '../../rpc/index.js';
import type { Handle } from '../protocol/index.js';
import { badReply } from './errors.js';
import { inParallel } from './parallel.js';
import type { Procedures } from './procedures.js';

const BYTES_IN_FLIGHT = 8 * 1024 * 1024;
const MAX_CALLS_IN_FLIGHT = 32;
/** What to ask for where the file is thought to end. */
const PROBE_BYTES = 4096;

/** How many calls of this size keep the wire busy. */
export function callsInFlight(callBytes: number): number {
  return Math.min(MAX_CALLS_IN_FLIGHT, Math.ceil(BYTES_IN_FLIGHT / callBytes));
}

/** The offsets at which `length` bytes split into calls. */
export function* offsets(length: number, callBytes: number): Generator<number> {
  for (let offset = 0; offset < length; offset += callBytes) yield offset;
}

export interface Range {
  readonly start: number;
  /** Exclusive, and may be Infinity. */
  readonly end: number;
  /** The file's size as last seen. Reading goes on to its true end. */
  readonly size: number;
}

type Allocate = (bytes: number) => Promise<PooledBuffer>;

const allocateOnHeap: Allocate = async (bytes) => ({ bytes: Buffer.allocUnsafeSlow(bytes), release() {} });

/** Reads one file, with many calls in flight. */
export class FileReader {
  readonly #nfs: Procedures;
  readonly #file: Handle;
  readonly #callBytes: number;

  constructor(nfs: Procedures, file: Handle, callBytes: number) {
    this.#nfs = nfs;
    this.#file = file;
    this.#callBytes = callBytes;
  }

  /** Fills `target`, or as much of it as the file has, and gives the count. */
  async read(target: Buffer, position: number): Promise<number> {
    let end = target.length;
    await inParallel(offsets(end, this.#callBytes), callsInFlight(this.#callBytes), async (offset) => {
      if (offset >= end) return;
      const { count, eof } = await this.#fill(target.subarray(offset, offset + this.#callBytes), position + offset);
      if (eof) end = Math.min(end, offset + count);
    });
    return end;
  }

  /** The range in order, in buffers that are the caller's to keep. */
  chunks(range: Range): AsyncGenerator<Buffer> {
    return this.#readAhead(range, allocateOnHeap);
  }

  /** The range in order, with no copy. Each buffer is on loan until the next is asked for. */
  borrowedChunks(range: Range): AsyncGenerator<Buffer> {
    return this.#readAhead(range, (bytes) => this.#nfs.allocate(bytes));
  }

  async *#readAhead({ start, end, size }: Range, allocate: Allocate): AsyncGenerator<Buffer> {
    const limit = callsInFlight(this.#callBytes);
    const fetch = async (position: number, length: number) => {
      const buffer = await allocate(length);
      try {
        return { buffer, ...(await this.#fill(buffer.bytes.subarray(0, length), position)) };
      } catch (error) {
        buffer.release();
        throw error;
      }
    };
    const queue: ReturnType<typeof fetch>[] = [];
    let next = start;
    let expectedEnd = size;
    try {
      for (;;) {
        while (next < end && queue.length < limit && (next < expectedEnd || queue.length === 0)) {
          const length = Math.min(this.#callBytes, end - next, next < expectedEnd ? expectedEnd - next : PROBE_BYTES);
          const fetched = fetch(next, length);
          fetched.catch(() => {}); // It is thrown when its turn comes.
          queue.push(fetched);
          next += length;
        }
        const chunk = await queue.shift();
        if (!chunk) return;
        try {
          if (chunk.count > 0) yield chunk.buffer.bytes.subarray(0, chunk.count);
        } finally {
          chunk.buffer.release();
        }
        if (chunk.eof) return;
        expectedEnd = Math.max(expectedEnd, Number(chunk.size ?? 0));
      }
    } finally {
      for (const unwanted of queue) unwanted.then(({ buffer }) => buffer.release()).catch(() => {});
    }
  }

  /** A server may give less than was asked for, anywhere in a file. */
  async #fill(target: Buffer, position: number): Promise<{ count: number; eof: boolean; size?: bigint }> {
    for (let filled = 0; ; ) {
      const { count, eof, size } = await this.#nfs.read(this.#file, position + filled, target.subarray(filled));
      filled += count;
      if (eof || filled === target.length) return { count: filled, eof, size };
      if (count === 0) throw badReply(`gave no data at byte ${position + filled} of a file, which is not its end`);
    }
  }
}
