// RoCEv2's checksum: CRC-32 over the IP and UDP headers, with the fields that routers change set to ones, and the packet.
import { createRequire } from 'node:module';
import type * as NativeCrc from '@node-rs/crc32';
import type { Datagram } from './datagram.js';
import type { IpAddress } from './ip-address.js';
import { ICRC_BYTES, MAX_PACKET_BYTES, ROCE_PORT } from './roce.js';

// Importing this CommonJS package would first scan it for its exports, which slows every start.
const { crc32 } = createRequire(import.meta.url)('@node-rs/crc32') as typeof NativeCrc;

const POLYNOMIAL = 0xedb88320 | 0;
/** The CRC register after the eight 0xFF bytes that stand for InfiniBand's link header. */
const INITIAL_REGISTER = 0xdebb20e3 | 0;
const DONT_FRAGMENT = 0x4000;
const UDP_HEADER_BYTES = 8;
const IPV4_HEADER_BYTES = 20;
/** Below this, the call into the native library costs more than the tables do. */
const NATIVE_FROM_BYTES = 128;

const timesX = (value: number): number => (value >>> 1) ^ (value & 1 ? POLYNOMIAL : 0);

/** Four tables of 256, to advance the register by a word at a time. */
const TABLES = new Int32Array(1024).map((_, index) => {
  let value = index & 0xff;
  for (let bit = 0; bit < 8 * ((index >> 8) + 1); bit++) value = timesX(value);
  return value;
});

function feed(register: number, bigEndianWord: number): number {
  return (
    TABLES[768 + ((register ^ (bigEndianWord >>> 24)) & 0xff)]! ^
    TABLES[512 + (((register >>> 8) ^ (bigEndianWord >>> 16)) & 0xff)]! ^
    TABLES[256 + (((register >>> 16) ^ (bigEndianWord >>> 8)) & 0xff)]! ^
    TABLES[((register >>> 24) ^ bigEndianWord) & 0xff]!
  );
}

function feedAddress(register: number, address: IpAddress): number {
  return feed(feed(feed(feed(register, address.word0), address.word1), address.word2), address.word3);
}

function feedHeaders(
  source: IpAddress,
  sourcePort: number,
  destination: IpAddress,
  udpBytes: number,
  ipId: number,
): number {
  let register: number;
  if (source.isV4) {
    register = feed(INITIAL_REGISTER, 0x45ff_0000 | (IPV4_HEADER_BYTES + udpBytes));
    register = feed(feed(register, (ipId << 16) | DONT_FRAGMENT), 0xff11_ffff | 0);
    register = feed(feed(register, source.word3), destination.word3);
  } else {
    register = feed(feed(INITIAL_REGISTER, 0x6fff_ffff), (udpBytes << 16) | 0x11ff);
    register = feedAddress(feedAddress(register, source), destination);
  }
  return feed(feed(register, (sourcePort << 16) | ROCE_PORT), (udpBytes << 16) | 0xffff);
}

const SEED_SLOTS = 128;
const SEED = { source: 0, destination: 1, port: 2, shape: 3, register: 4, size: 8 } as const;
/** The register after recent IPv4 headers. A flow repeats a few, and for a small packet they are half the work. */
const seeds = new Int32Array(SEED_SLOTS * SEED.size);

function seedFor(datagram: Datagram, source: IpAddress, sourcePort: number, destination: IpAddress): number {
  const udpBytes = UDP_HEADER_BYTES + datagram.length;
  if (!source.isV4) return feedHeaders(source, sourcePort, destination, udpBytes, 0);
  const shape = (datagram.ipId << 16) | udpBytes;
  const at = ((Math.imul(shape ^ source.word3, 0x9e3779b1) >>> 16) % SEED_SLOTS) * SEED.size;
  if (
    seeds[at + SEED.shape] !== shape ||
    seeds[at + SEED.source] !== source.word3 ||
    seeds[at + SEED.destination] !== destination.word3 ||
    seeds[at + SEED.port] !== sourcePort
  ) {
    seeds[at + SEED.shape] = shape;
    seeds[at + SEED.source] = source.word3;
    seeds[at + SEED.destination] = destination.word3;
    seeds[at + SEED.port] = sourcePort;
    seeds[at + SEED.register] = feedHeaders(source, sourcePort, destination, udpBytes, datagram.ipId);
  }
  return seeds[at + SEED.register]!;
}

function computeIcrc(datagram: Datagram, source: IpAddress, sourcePort: number, destination: IpAddress): number {
  const { buffer, start } = datagram;
  let register = seedFor(datagram, source, sourcePort, destination);
  // The BTH's fifth byte holds the congestion marks, and counts as ones.
  const { view } = buffer;
  register = feed(feed(register, view.getInt32(start)), view.getInt32(start + 4) | (0xff << 24));
  const end = datagram.end - ICRC_BYTES;
  if (end - start >= NATIVE_FROM_BYTES) return crc32(buffer.range(start + 8, end), ~register >>> 0) | 0;
  for (let at = start + 8; at < end; at += 4) register = feed(register, view.getInt32(at));
  return ~register;
}

/** Stores the ICRC in the last four bytes of an outgoing datagram. */
export function sealIcrc(datagram: Datagram, local: IpAddress, sourcePort: number): void {
  const icrc = computeIcrc(datagram, local, sourcePort, datagram.peer);
  datagram.buffer.view.setInt32(datagram.end - ICRC_BYTES, icrc, true);
}

/** Entry n is x^(-32n), which runs the register n words backwards. */
const REWINDS = new Int32Array((MAX_PACKET_BYTES + IPV4_HEADER_BYTES + UDP_HEADER_BYTES) / 4);
for (let words = 0, value = 1 << 31; words < REWINDS.length; words++) {
  REWINDS[words] = value;
  for (let bit = 0; bit < 32; bit++) value = value < 0 ? ((value ^ POLYNOMIAL) << 1) | 1 : value << 1;
}

function multiply(left: number, right: number): number {
  let product = 0;
  for (let bits = left, term = right; bits !== 0; bits <<= 1, term = timesX(term)) product ^= term & (bits >> 31);
  return product;
}

/**
 * The IPv4 ID with which a received packet's ICRC is right (0 for IPv6), or -1 if there is none. A UDP socket cannot
 * see the ID, but the CRC is linear: if the guess in `datagram.ipId` is wrong, the difference gives the true one.
 */
export function solveIpId(datagram: Datagram, local: IpAddress): number {
  const stored = datagram.buffer.view.getInt32(datagram.end - ICRC_BYTES, true);
  const difference = stored ^ computeIcrc(datagram, datagram.peer, datagram.peerPort, datagram.group ?? local);
  if (!local.isV4) return difference === 0 ? 0 : -1;
  if (difference === 0) return datagram.ipId;
  const bytesFromId = IPV4_HEADER_BYTES - 4 + UDP_HEADER_BYTES + datagram.length - ICRC_BYTES;
  const swapped = multiply(difference, REWINDS[bytesFromId / 4]!);
  return swapped >>> 16 === 0 ? datagram.ipId ^ (((swapped & 0xff) << 8) | (swapped >>> 8)) : -1;
}
