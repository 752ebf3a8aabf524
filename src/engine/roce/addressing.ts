import { errorCode } from '../../errors.js';
import type { DatagramLink } from '../../link/datagram-link.js';
import { noRouteError } from '../../verbs/explanations.js';
import { PATH_MTUS, type PathMtu } from '../../verbs/queue-pair.js';
import type { IpAddress } from '../../wire/ip-address.js';

/** What rdma_cm leaves for the IP, UDP and RoCE headers. */
const HEADER_ALLOWANCE = 96;

/** The largest path MTU whose packets fit IP packets of `linkMtu` bytes. */
export function pathMtuFor(linkMtu: number, allowance = HEADER_ALLOWANCE): PathMtu {
  return PATH_MTUS.findLast((mtu) => mtu + allowance <= linkMtu) ?? PATH_MTUS[0];
}

export function routeTo(link: DatagramLink, peer: IpAddress): { peer: IpAddress; mtu: PathMtu } {
  try {
    return { peer, mtu: pathMtuFor(link.mtuTo(peer)) };
  } catch (error) {
    throw noRouteError(`${link.address}`, `${peer}`, errorCode(error));
  }
}

/** A locally administered EUI-64 that stays the same for an address. */
export function guidFor(address: IpAddress): Buffer {
  const guid = Buffer.alloc(8);
  guid.writeInt32BE(0x0256_0000 | (((address.word0 ^ address.word1 ^ address.word2) >>> 0) % 0xffff), 0);
  guid.writeInt32BE(address.word3, 4);
  return guid;
}
