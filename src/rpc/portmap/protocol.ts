// The portmapper (version 2) and rpcbind (versions 3 and 4), as in RFC 1833.
import type { Endpoint } from '../../verbs/index.js';
import { malformedXdr, type XdrReader, type XdrWriter } from '../xdr.js';

export const PORTMAP_PROGRAM = 100_000;
export const PORTMAP_PORT = 111;
/** `GET` is GETPORT in version 2 and GETADDR later. */
export const PortmapProcedure = { SET: 1, UNSET: 2, GET: 3, DUMP: 4, GETVERSADDR: 9 } as const;
export const IP_PROTOCOLS = { tcp: 6, udp: 17 } as const;
const MAX_TEXT_BYTES = 1024;

/** Where a program listens. */
export interface Mapping {
  readonly program: number;
  readonly version: number;
  readonly protocol: 'tcp' | 'udp';
  readonly port: number;
}

/** Version 2's record. */
export interface PortEntry extends Omit<Mapping, 'protocol'> {
  readonly ipProtocol: number;
}

/** The record of versions 3 and 4. */
export interface AddressEntry {
  readonly program: number;
  readonly version: number;
  readonly netid: string;
  readonly universalAddress: string;
  readonly owner: string;
}

export function readPortEntry(reader: XdrReader): PortEntry {
  return { program: reader.uint32(), version: reader.uint32(), ipProtocol: reader.uint32(), port: reader.uint32() };
}

export function writePortEntry(writer: XdrWriter, entry: PortEntry): void {
  writer.uint32(entry.program).uint32(entry.version).uint32(entry.ipProtocol).uint32(entry.port);
}

export function readText(reader: XdrReader): string {
  return reader.string(MAX_TEXT_BYTES);
}

export function readAddressEntry(reader: XdrReader): AddressEntry {
  return {
    program: reader.uint32(),
    version: reader.uint32(),
    netid: readText(reader),
    universalAddress: readText(reader),
    owner: readText(reader),
  };
}

export function writeAddressEntry(writer: XdrWriter, entry: AddressEntry): void {
  writer.uint32(entry.program).uint32(entry.version);
  writer.string(entry.netid).string(entry.universalAddress).string(entry.owner);
}

export function toAddressEntry({ program, version, protocol, port }: Mapping, address: string): AddressEntry {
  const netid = address.includes(':') ? `${protocol}6` : protocol;
  return { program, version, netid, universalAddress: `${address}.${port >> 8}.${port & 0xff}`, owner: 'verbline' };
}

/** An address followed by the two bytes of a port, as in `10.0.0.1.8.1`. */
export function parseUniversalAddress(text: string): Endpoint {
  const parts = text.split('.');
  const bytes = parts.splice(-2).map((part) => (/^\d{1,3}$/.test(part) ? Number(part) : 256));
  if (parts.length === 0 || bytes.some((byte) => byte > 255)) throw malformedXdr('a universal address has no port');
  return { address: parts.join('.'), port: bytes[0]! * 256 + bytes[1]! };
}
