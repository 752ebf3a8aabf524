import type { StableMemory } from '../../os/memory.js';
import type { Allocation, MemoryRegion, MemoryWindow } from '../../verbs/index.js';
import { EngineResource, type Owner } from './resource.js';

export class ProviderAllocation extends EngineResource implements Allocation {
  readonly bytes: Buffer;

  constructor(
    owner: Owner,
    memory: StableMemory,
    private readonly release: () => void,
  ) {
    super(owner, 'allocation');
    this.bytes = memory.bytes;
  }

  protected async destroy(): Promise<void> {
    this.release();
  }
}

export class ProviderRegion extends EngineResource implements MemoryRegion {
  readonly localKey: number;
  readonly remoteKey: number;
  /** The address in two words, so that posting needs no bigint. */
  readonly addressHigh: number;
  readonly addressLow: number;

  constructor(
    owner: Owner,
    private readonly handle: number,
    readonly key: number,
    readonly bytes: Buffer,
    readonly address: bigint,
  ) {
    super(owner, 'region');
    this.localKey = key >>> 0;
    this.remoteKey = key >>> 0;
    this.addressHigh = Number(BigInt.asIntN(32, address >> 32n));
    this.addressLow = Number(BigInt.asIntN(32, address));
  }

  protected destroy(): Promise<void> {
    return this.owner.client.call('destroyGrant', this.handle);
  }
}

export class ProviderWindow extends EngineResource implements MemoryWindow {
  remoteKey: number;

  constructor(
    owner: Owner,
    private readonly handle: number,
    key: number,
    readonly type: 1 | 2,
  ) {
    super(owner, 'window');
    this.remoteKey = key >>> 0;
  }

  /** Steps the key's tag, for a new bind. */
  nextKey(): number {
    this.remoteKey = ((this.remoteKey & ~0xff) | ((this.remoteKey + 1) & 0xff)) >>> 0;
    return this.remoteKey;
  }

  protected destroy(): Promise<void> {
    return this.owner.client.call('destroyGrant', this.handle);
  }
}
