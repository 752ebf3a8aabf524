import { invalidArgument } from '../errors.js';

/** A Buffer over the same memory. */
export function viewOf(name: string, value: ArrayBufferView): Buffer {
  if (Buffer.isBuffer(value)) return value;
  if (ArrayBuffer.isView(value)) return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  throw invalidArgument(name, `${name} is not bytes.`, 'Give a Buffer, a typed array or a DataView.');
}

export function bytesOf(name: string, value: ArrayBufferView | string): Buffer {
  return typeof value === 'string' ? Buffer.from(value) : viewOf(name, value);
}

/** A buffer can be transferred to another thread, or shrunk, while an operation waits. */
export function checkIntact(bytes: Buffer, length: number): void {
  if (bytes.length >= length) return;
  throw invalidArgument('buffer', 'A buffer was detached or shrunk while in use.', 'Leave it until the call settles.');
}
