// Which hosts are served, and as whom their callers act.
import ipaddr from 'ipaddr.js';
import { invalidArgument } from '../../errors.js';
import type { Credentials } from '../../rpc/index.js';
import type { User } from './file-system.js';

type Address = ipaddr.IPv4 | ipaddr.IPv6;
type Network = readonly [address: Address, bits: number];

export interface Policy {
  readonly readOnly: boolean;
  /** The networks served, loopback included, in CIDR form. */
  readonly networks: readonly string[];
  admits(address: string): boolean;
  userOf(credentials: Credentials): User;
}

export interface PolicyOptions {
  /** The address that the server listens on. */
  readonly address: string;
  readonly allow: readonly string[];
  readonly readOnly: boolean;
  readonly rootSquash: boolean;
}

const LOOPBACK: readonly Network[] = [ipaddr.parseCIDR('127.0.0.0/8'), ipaddr.parseCIDR('::1/128')];
const ANONYMOUS_ID = 65534;
/** To the kernel it means "leave as it is", which for a server's thread is root. */
const NO_ID = 0xffff_ffff;

const contains = ([base, bits]: Network, address: Address) =>
  base.kind() === address.kind() && address.match(base, bits);

export const isLoopback = (address: string): boolean =>
  LOOPBACK.some((network) => contains(network, ipaddr.process(address)));

export const isWildcard = (address: string): boolean =>
  ipaddr
    .parse(address)
    .toByteArray()
    .every((byte) => byte === 0);

function parseNetwork(text: string): Network {
  const [host = ''] = text.split('/');
  const cidr = text.includes('/') ? text : `${text}/${text.includes(':') ? 128 : 32}`;
  // The library also takes forms such as 10.1 and 010.0.0.1, which seldom mean what their writer meant.
  if ((ipaddr.IPv4.isValidFourPartDecimal(host) || ipaddr.IPv6.isValid(host)) && ipaddr.isValidCIDR(cidr)) {
    return ipaddr.parseCIDR(cidr);
  }
  throw invalidArgument(
    'allow',
    `${JSON.stringify(text)} is not a network to allow.`,
    'Give an IP address or a CIDR range, such as 10.0.0.0/24 or fd00::/64.',
  );
}

function checkReaches([base, bits]: Network, address: string): void {
  const sameFamily = base.kind() === ipaddr.process(address).kind() || (isWildcard(address) && address.includes(':'));
  const onLoopback = LOOPBACK.some((loopback) => bits >= loopback[1] && contains(loopback, base));
  if (sameFamily && (onLoopback || !isLoopback(address))) return;
  throw invalidArgument(
    'allow',
    `The hosts in ${base}/${bits} cannot reach ${address}, where the server listens.`,
    "Give --address this machine's address on their network.",
  );
}

export function createPolicy({ address, allow, readOnly, rootSquash }: PolicyOptions): Policy {
  const allowed = allow.map(parseNetwork);
  for (const network of allowed) checkReaches(network, address);
  const networks = [...LOOPBACK, ...allowed];
  const squash = (id: number) => (id === NO_ID || (id === 0 && rootSquash) ? ANONYMOUS_ID : id);
  let last = { peer: '', admitted: false };
  return {
    readOnly,
    networks: networks.map(([base, bits]) => `${base}/${bits}`),
    admits(peer) {
      if (peer !== last.peer) {
        const parsed = ipaddr.process(peer);
        last = { peer, admitted: networks.some((network) => contains(network, parsed)) };
      }
      return last.admitted;
    },
    userOf: (credentials) =>
      credentials.flavor === 'sys'
        ? { uid: squash(credentials.uid), gid: squash(credentials.gid), groups: credentials.groups.map(squash) }
        : { uid: ANONYMOUS_ID, gid: ANONYMOUS_ID, groups: [] },
  };
}
