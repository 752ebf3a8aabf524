import { assemble } from '../../connection/closing.js';
import { formatEndpoint } from '../../connection/endpoint.js';
import { checkInteger } from '../../errors.js';
import type { Device, Endpoint } from '../../verbs/index.js';
import { BufferPool } from '../buffer-pool.js';
import { openClient } from '../client.js';
import { CLIENT_POOL_BYTES, type RpcClient, type RpcClientOptions } from '../types.js';
import { Requester } from './requester.js';

/** For long calls, reply chunks, and copies of memory that is not pooled. */
const STAGING_BYTES = 16 * 1024 * 1024;

/** The device stays the caller's, to close after the client. Rejects as `device.connect` does, or with `RPC_TIMEOUT`. */
export function connectRdma(device: Device, options: RpcClientOptions & Endpoint): Promise<RpcClient> {
  return assemble(async (keep, parts) => {
    const peer = { address: options.address, port: checkInteger('port', options.port, 1, 65_535) };
    const { bytes } = keep(await device.allocate(CLIENT_POOL_BYTES + STAGING_BYTES));
    const domain = keep(await device.createProtectionDomain());
    const region = keep(
      await domain.register(bytes, { localWrite: true, windowBind: device.info.features.memoryWindows }),
    );
    const pool = new BufferPool(region.bytes.subarray(0, CLIENT_POOL_BYTES));
    const stagingPool = new BufferPool(region.bytes.subarray(CLIENT_POOL_BYTES));
    const adapter = { device, domain, region, pool, stagingPool };
    return openClient(
      {
        peer,
        name: formatEndpoint(peer),
        runtime: device.runtime,
        pool,
        connect: (events, signal) => Requester.connect(adapter, peer, events, signal),
        close: parts.close,
      },
      options,
    );
  });
}
