import { limitError } from '../../verbs/explanations.js';
import type { IpAddress } from '../../wire/ip-address.js';
import type { PortBinding } from '../transport.js';
import { portInUseError } from './cm-errors.js';

const FIRST_FREE_PORT = 32_768;
const FREE_PORTS = 28_232;

/** The listeners of one port space. */
export class PortTable<Listener> {
  private readonly listeners = new Map<number, Listener>();

  constructor(private readonly host: { readonly address: IpAddress; random(): number }) {}

  get(port: number): Listener | undefined {
    return this.listeners.get(port);
  }

  /** Port 0 picks a free one. */
  bind(wantedPort: number, listener: Listener): PortBinding {
    const port = wantedPort || this.freePort();
    if (this.listeners.has(port)) throw portInUseError(`${this.host.address}`, port);
    this.listeners.set(port, listener);
    return { port, close: () => void this.listeners.delete(port) };
  }

  freePort(): number {
    const start = this.host.random();
    for (let step = 0; step < FREE_PORTS; step++) {
      const port = FIRST_FREE_PORT + ((start + step) % FREE_PORTS);
      if (!this.listeners.has(port)) return port;
    }
    throw limitError('listeners on free ports', FREE_PORTS);
  }
}
