import { randomInt } from 'node:crypto';
import { type Options, type Scope, startCli } from '../helpers/cli.ts';

/** One of sixteen million, so that tests can run side by side. */
export const unusedAddress = () => `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(1, 255)}`;

/** Starts `ping -s` or `bench --listen` on an address of its own, and waits until it listens. */
export async function startServer(scope: Scope, args: string[], options?: Options) {
  const server = startCli(scope, [...args, '--address', unusedAddress()], options);
  const [, address, port] = await server.waitForLine(/^Listening on (\S+) port (\d+)/);
  return { server, address, port };
}
