// Classic pcap records of Ethernet frames, with the IP and UDP headers that a socket never shows rebuilt.
import type { IpAddress } from './ip-address.js';

const RECORD_HEADER_BYTES = 16;
const ETHERNET_BYTES = 14;
const UDP_BYTES = 8;
const UDP_PROTOCOL = 17;
const HOP_LIMIT = 64;

export interface UdpFrame {
  timeMs: number;
  source: IpAddress;
  sourcePort: number;
  destination: IpAddress;
  destinationPort: number;
  ipId: number;
  payload: Uint8Array;
}

export function encodeFileHeader(): Buffer {
  const header = Buffer.alloc(24);
  header.writeUInt32LE(0xa1b2c3d4, 0);
  header.writeUInt16LE(2, 4);
  header.writeUInt16LE(4, 6);
  header.writeUInt32LE(0x4_0000, 16);
  header.writeUInt32LE(1, 20);
  return header;
}

function internetChecksum(bytes: Uint8Array, initial: number): number {
  let sum = initial;
  for (let at = 0; at < bytes.length; at += 2) sum += (bytes[at]! << 8) | (bytes[at + 1] ?? 0);
  return 0xffff - (sum % 0xffff);
}

export function encodeRecord({
  timeMs,
  source,
  sourcePort,
  destination,
  destinationPort,
  ipId,
  payload,
}: UdpFrame): Buffer {
  const ethernet = RECORD_HEADER_BYTES;
  const ip = ethernet + ETHERNET_BYTES;
  const udp = ip + (source.isV4 ? 20 : 40);
  const udpBytes = UDP_BYTES + payload.length;
  const record = Buffer.allocUnsafe(udp + udpBytes).fill(0, 0, udp + UDP_BYTES);
  const view = new DataView(record.buffer, record.byteOffset, record.length);

  view.setUint32(0, timeMs / 1000, true);
  view.setUint32(4, (timeMs % 1000) * 1000, true);
  view.setUint32(8, record.length - ethernet, true);
  view.setUint32(12, record.length - ethernet, true);

  // Locally administered MAC addresses that end in the IP address.
  view.setUint8(ethernet, 2);
  view.setInt32(ethernet + 2, destination.word3);
  view.setUint8(ethernet + 6, 2);
  view.setInt32(ethernet + 8, source.word3);
  view.setUint16(ethernet + 12, source.isV4 ? 0x0800 : 0x86dd);

  view.setUint16(udp, sourcePort);
  view.setUint16(udp + 2, destinationPort);
  view.setUint16(udp + 4, udpBytes);
  record.set(payload, udp + UDP_BYTES);

  if (source.isV4) {
    view.setUint32(ip, 0x4500_0000 + record.length - ip);
    view.setUint16(ip + 4, ipId);
    view.setUint32(ip + 6, 0x4000_0000 | (HOP_LIMIT << 8) | UDP_PROTOCOL);
    view.setInt32(ip + 12, source.word3);
    view.setInt32(ip + 16, destination.word3);
    view.setUint16(ip + 10, internetChecksum(record.subarray(ip, udp), 0));
  } else {
    view.setUint8(ip, 0x60);
    view.setUint16(ip + 4, udpBytes);
    view.setUint16(ip + 6, (UDP_PROTOCOL << 8) | HOP_LIMIT);
    source.write(view, ip + 8);
    destination.write(view, ip + 24);
    // IPv6 requires the UDP checksum. Its pseudo-header is the addresses, the protocol and the length.
    view.setUint16(udp + 6, internetChecksum(record.subarray(ip + 8), UDP_PROTOCOL + udpBytes));
  }
  return record;
}
