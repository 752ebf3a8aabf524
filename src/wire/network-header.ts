// The 40 bytes before a received UD message: its IPv6 header, or 20 zero bytes and its IPv4 header.
import { IpAddress } from './ip-address.js';

export const NETWORK_HEADER_BYTES = 40;
const IPV4_START = 20;
const IPV4_BYTES = 20;
const UDP_BYTES = 8;
const UDP_PROTOCOL = 17;
/** A socket does not show what was left of it. Programs copy it into their replies. */
const HOP_LIMIT = 64;

export function writeNetworkHeader(
  view: DataView,
  source: IpAddress,
  destination: IpAddress,
  udpPayloadBytes: number,
  ipId: number,
): void {
  if (!source.isV4) {
    view.setInt32(0, 0x6000_0000);
    view.setInt32(4, ((UDP_BYTES + udpPayloadBytes) << 16) | (UDP_PROTOCOL << 8) | HOP_LIMIT);
    source.write(view, 8);
    destination.write(view, 24);
    return;
  }
  for (let at = 0; at < IPV4_START; at += 4) view.setInt32(at, 0);
  view.setInt32(IPV4_START, 0x4500_0000 | (IPV4_BYTES + UDP_BYTES + udpPayloadBytes));
  view.setInt32(IPV4_START + 4, (ipId << 16) | 0x4000);
  view.setInt32(IPV4_START + 8, (HOP_LIMIT << 24) | (UDP_PROTOCOL << 16));
  view.setInt32(IPV4_START + 12, source.word3);
  view.setInt32(IPV4_START + 16, destination.word3);
  let sum = 0;
  for (let at = IPV4_START; at < NETWORK_HEADER_BYTES; at += 2) sum += view.getUint16(at);
  view.setUint16(IPV4_START + 10, (0xffff - (sum % 0xffff)) % 0xffff);
}

/** Undefined if `header` starts with no such header. */
export function sourceOfNetworkHeader(header: Uint8Array): IpAddress | undefined {
  if (header.length < NETWORK_HEADER_BYTES) return undefined;
  const view = new DataView(header.buffer, header.byteOffset, NETWORK_HEADER_BYTES);
  if (header[0]! >> 4 === 6) return new IpAddress().read(view, 8);
  return header[IPV4_START] === 0x45 ? new IpAddress().setV4(view.getInt32(IPV4_START + 12)) : undefined;
}
