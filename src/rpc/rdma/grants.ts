// Lends a client's memory to the server, one chunk of one call at a time.
import type { Queues } from '../../connection/queues.js';
import type { MemoryRegion, MemoryWindow, ProtectionDomain, RemoteAccess } from '../../verbs/index.js';
import { offsetWithin } from '../buffer-pool.js';
import type { ChunkSegment } from './header.js';

export interface Grant {
  readonly segment: ChunkSegment;
  /** Resolves once the server can no longer reach the memory. `invalidatedKey` is what its reply invalidated. */
  revoke(invalidatedKey: number | undefined): Promise<void>;
}

export interface Grantor {
  /** In force for every request that is posted after it. */
  grant(bytes: Buffer, access: RemoteAccess): Promise<Grant>;
  /** Revokes all, once the QP is gone and no `grant` is running. */
  close(): Promise<void>;
}

/** `region` holds all memory that is granted, and allows windows. */
export function grantByWindow(domain: ProtectionDomain, region: MemoryRegion, queues: Queues): Grantor {
  const all: MemoryWindow[] = [];
  const unbound: MemoryWindow[] = [];
  const create = async () => {
    const window = await domain.createWindow();
    all.push(window);
    return window;
  };
  return {
    async grant(bytes, access) {
      const window = unbound.shift() ?? (await create());
      const offset = offsetWithin(region.bytes, bytes)!;
      const { length } = bytes;
      // The key is known only once the bind is posted, which is at once: the QP has room for every call's requests.
      void queues.submit({ opcode: 'bind', window, region, offset, length, ...access });
      const key = window.remoteKey;
      return {
        segment: { remoteKey: key, length, address: region.address + BigInt(offset) },
        async revoke(invalidatedKey) {
          // If this fails the QP is in ERR, and a window is of no use without its QP.
          if (invalidatedKey === key || (await queues.submit({ opcode: 'invalidate', key }))) unbound.push(window);
        },
      };
    },
    async close() {
      await Promise.all(all.map((window) => window.close()));
    },
  };
}

export function grantByRegistration(domain: ProtectionDomain): Grantor {
  const open = new Set<MemoryRegion>();
  return {
    async grant(bytes, access) {
      const region = await domain.register(bytes, { ...access, localWrite: access.remoteWrite ?? false });
      open.add(region);
      return {
        segment: { remoteKey: region.remoteKey, length: bytes.length, address: region.address },
        async revoke() {
          await region.close();
          open.delete(region);
        },
      };
    },
    async close() {
      await Promise.all([...open].map((region) => region.close()));
    },
  };
}
