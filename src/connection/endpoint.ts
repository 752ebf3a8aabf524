import type { Endpoint } from '../verbs/index.js';

/** As in `10.0.0.1:2049` or `[fd00::1]:2049`. */
export function formatEndpoint({ address, port }: Endpoint): string {
  return address.includes(':') ? `[${address}]:${port}` : `${address}:${port}`;
}
