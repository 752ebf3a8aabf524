import { invalidArgument } from '../../errors.js';
import type {
  MemoryRegion,
  MemoryWindow,
  ProtectionDomain,
  QueuePair,
  QueuePairOptions,
  RegionOptions,
} from '../../verbs/index.js';
import { Access } from '../rings/layout.js';
import { Ring } from '../rings/ring.js';
import { ProviderCompletionQueue } from './completion-queue.js';
import { ProviderRegion, ProviderWindow } from './memory.js';
import { ProviderQueuePair } from './queue-pair.js';
import { EngineResource, type Owner, own } from './resource.js';

/** Not 0, so that a program which forgets to add the address fails here as it would on an adapter; and no real pointer. */
const DEFAULT_ADDRESS = 0x7f00_0000_0000n;

export class ProviderDomain extends EngineResource implements ProtectionDomain {
  constructor(
    owner: Owner,
    private readonly handle: number,
    private readonly queuePairs: Map<number, ProviderQueuePair>,
  ) {
    super(owner, 'protection domain');
  }

  async register(memory: ArrayBufferView, options: RegionOptions = {}): Promise<MemoryRegion> {
    if (!ArrayBuffer.isView(memory)) {
      throw invalidArgument(
        'memory',
        'The memory to register is not a Buffer, typed array or DataView.',
        'Wrap an ArrayBuffer in a Uint8Array.',
      );
    }
    const { resizable, growable } = memory.buffer as { resizable?: boolean; growable?: boolean };
    if (resizable || growable) {
      throw invalidArgument(
        'memory',
        'The memory to register lies in a resizable buffer.',
        'Use one of a fixed size, or device.allocate().',
      );
    }
    const { address = DEFAULT_ADDRESS + BigInt(memory.byteOffset) } = options;
    if (typeof address !== 'bigint')
      throw invalidArgument('address', `address is ${address}.`, 'Give a bigint, such as 0n.');
    const access =
      (options.localWrite ? Access.LOCAL_WRITE : 0) |
      (options.remoteWrite ? Access.REMOTE_WRITE : 0) |
      (options.remoteRead ? Access.REMOTE_READ : 0) |
      (options.windowBind ? Access.WINDOW_BIND : 0);
    const bytes = Buffer.from(memory.buffer, memory.byteOffset, memory.byteLength);
    const { handle, key } = await this.owner.client.createRegion(
      { domain: this.handle, address, length: bytes.length, access },
      bytes,
    );
    return new ProviderRegion(this.owner, handle, key, bytes, address);
  }

  async createWindow(): Promise<MemoryWindow> {
    const { handle, key } = await this.owner.client.call('createWindow', this.handle);
    return new ProviderWindow(this.owner, handle, key);
  }

  async createQueuePair(options: QueuePairOptions): Promise<QueuePair> {
    const {
      sendCq,
      receiveCq = sendCq,
      maxSends = 64,
      maxReceives = 64,
      maxSegments = 1,
      maxInlineBytes = 64,
    } = options;
    const capacity = { maxSends, maxReceives, maxSegments, maxInlineBytes };
    const { number, sendRing, receiveRing } = await this.owner.client.call('createQueuePair', {
      domain: this.handle,
      sendCq: own(this.owner, 'sendCq', sendCq, ProviderCompletionQueue).handle,
      receiveCq: own(this.owner, 'receiveCq', receiveCq, ProviderCompletionQueue).handle,
      capacity: { ...capacity },
    });
    const forget = (): void => void this.queuePairs.delete(number);
    const queuePair = new ProviderQueuePair(
      this.owner,
      number,
      capacity,
      new Ring(sendRing),
      new Ring(receiveRing!),
      forget,
    );
    this.queuePairs.set(number, queuePair);
    return queuePair;
  }

  protected destroy(): Promise<void> {
    return this.owner.client.call('destroyDomain', this.handle);
  }
}
