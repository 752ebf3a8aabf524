import { CommandError } from '../command-error.js';
import { Family, type SocketAddress } from './socket-address.js';

const FIRST_UNPRIVILEGED_PORT = 1024;
const FIRST_FREE_PORT = 32_768;
const FREE_PORTS = 28_232;

export interface PortHolder {
  readonly source: SocketAddress | undefined;
  readonly reusesAddress: boolean;
  /** An IPv6 wildcard then leaves IPv4 alone. */
  readonly isFamilyOnly: boolean;
}

const isOwnFamilyOnly = (holder: PortHolder, { family }: SocketAddress): boolean =>
  holder.isFamilyOnly || family === Family.INET;

/** Linux takes a loopback address for a wildcard here. */
const isWildcard = ({ ip }: SocketAddress): boolean => ip.isUnspecified || ip.isLoopback;

/** Who has bound which port of one port space, among all the programs of an engine. */
export class PortTable {
  private readonly holders = new Map<number, Set<PortHolder>>();

  /** `isListenedOn` also knows of Node programs, which listen without binding. */
  constructor(
    private readonly random: () => number,
    private readonly isListenedOn: (port: number) => boolean,
  ) {}

  /** Returns the port, which is a free one for 0. */
  reserve(holder: PortHolder, address: SocketAddress): number {
    const port = address.port || this.freePort();
    if (port < FIRST_UNPRIVILEGED_PORT && process.geteuid!() !== 0) {
      throw new CommandError('EACCES', `Port ${port} is for root. Choose one from ${FIRST_UNPRIVILEGED_PORT} up.`);
    }
    if (!this.holders.has(port) && this.isListenedOn(port)) throw inUse(port, isWildcard(address));
    this.checkSharing(holder, address, holder.reusesAddress);
    this.holders.set(port, (this.holders.get(port) ?? new Set<PortHolder>()).add(holder));
    return port;
  }

  /** Throws if another holder of that port is in the way. */
  checkSharing(holder: PortHolder, address: SocketAddress, reuses: boolean): void {
    for (const other of this.holders.get(address.port) ?? []) {
      const theirs = other.source!;
      if (other === holder || (reuses && other.reusesAddress)) continue;
      if (theirs.family !== address.family && isOwnFamilyOnly(holder, address) && isOwnFamilyOnly(other, theirs))
        continue;
      throw inUse(address.port, isWildcard(address) || isWildcard(theirs));
    }
  }

  release(holder: PortHolder, port: number): void {
    const holders = this.holders.get(port);
    if (holders?.delete(holder) && holders.size === 0) this.holders.delete(port);
  }

  private freePort(): number {
    const start = this.random();
    for (let step = 0; step < FREE_PORTS; step++) {
      const port = FIRST_FREE_PORT + ((start + step) % FREE_PORTS);
      if (!this.holders.has(port) && !this.isListenedOn(port)) return port;
    }
    throw new CommandError('EADDRNOTAVAIL', `All ${FREE_PORTS} ports from ${FIRST_FREE_PORT} up are in use.`);
  }
}

function inUse(port: number, isWildcardClash: boolean): CommandError {
  return new CommandError(
    isWildcardClash ? 'EADDRNOTAVAIL' : 'EADDRINUSE',
    `RDMA port ${port} is in use, perhaps under another \`verbline run\`.`,
  );
}
