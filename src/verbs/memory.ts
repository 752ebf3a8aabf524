import type { QueuePair, QueuePairOptions } from './queue-pair.js';
import type { Resource } from './resource.js';

/** Zeroed, page-aligned memory from `device.allocate()`. It never moves, and other threads' I/O may use it. */
export interface Allocation extends Resource {
  readonly bytes: Buffer;
}

/** What a peer may do. */
export interface RemoteAccess {
  remoteRead?: boolean;
  /** Also allows atomic writes. */
  remoteWrite?: boolean;
  /** Fetch-and-add, and compare-and-swap. */
  remoteAtomic?: boolean;
}

export interface RegionOptions extends RemoteAccess {
  /** The device may write here: needed for receives, for the target of a read, and with `remoteWrite`. */
  localWrite?: boolean;
  /** Memory windows may be bound to the region. */
  windowBind?: boolean;
  /** The address that names the region's first byte. By default the device chooses. */
  address?: bigint;
}

/** A place in a peer's memory. A `MemoryRegion` is one, as its peer must name it. */
export interface RemoteAddress {
  readonly address: bigint;
  readonly remoteKey: number;
}

/** Registered memory. Once it is closed, its keys reach nothing. */
export interface MemoryRegion extends RemoteAddress, Resource {
  readonly bytes: Buffer;
  readonly localKey: number;
}

/** A type 2 window: a grant on part of a region, made by a `bind` request and usable only through that QP. */
export interface MemoryWindow extends Resource {
  /** The key of the latest `bind` that was posted. Each bind gives a new one. */
  readonly remoteKey: number;
}

/** QPs reach only the regions and windows of their own domain. It closes only after they have. */
export interface ProtectionDomain extends Resource {
  /** Registers the view's own range. Its buffer must not be resizable. */
  register(memory: ArrayBufferView, options?: RegionOptions): Promise<MemoryRegion>;
  createWindow(): Promise<MemoryWindow>;
  createQueuePair(options: QueuePairOptions): Promise<QueuePair>;
}
