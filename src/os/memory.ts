import { lazy, native, systemError, whyNoNativeCalls } from './native.js';

/** Zeroed memory that never moves and cannot be detached, so other threads and the kernel may use it by address. */
export interface StableMemory {
  readonly bytes: Buffer;
  /** Gives the pages back. Views of them stay safe to touch. */
  release(): void;
}

const PROT_READ_WRITE = 0x3;
const MAP_PRIVATE_ANONYMOUS = 0x22;
const MAP_FIXED = 0x10;
const MAP_NORESERVE = 0x4000;
const MAP_FAILED = -1;

const calls = lazy(() => {
  const { libc } = native();
  return {
    mmap: libc.func('intptr_t mmap(intptr_t, size_t, int, int, int, long)'),
    munmap: libc.func('int munmap(intptr_t, size_t)'),
  };
});

const unmapper = new FinalizationRegistry<[address: number, length: number]>((range) => calls().munmap(...range));

function mapAnonymous(address: number, length: number, flags: number): number {
  const mapped = calls().mmap(address, length, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
  if (mapped === MAP_FAILED) throw systemError('mmap');
  return mapped as number;
}

export function allocateMemory(length: number): StableMemory {
  if (whyNoNativeCalls()) return { bytes: Buffer.from(new SharedArrayBuffer(length)), release() {} };
  const address = mapAnonymous(0, length, 0);
  const buffer = native().koffi.view(BigInt(address), length);
  // A view must never outlive its mapping, so only the collector unmaps.
  unmapper.register(buffer, [address, length]);
  const bytes = Buffer.from(buffer);
  return { bytes, release: () => void mapAnonymous(address, bytes.length, MAP_FIXED) };
}
