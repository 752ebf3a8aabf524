import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { errorCode, invalidArgument, VerblineError } from '../errors.js';

/** The IP address of `host`. IPv4 is preferred, since servers listen on 127.0.0.1 by default. */
export async function resolveHost(host: string): Promise<string> {
  if (typeof host !== 'string' || host === '') {
    throw invalidArgument('host', 'No host was given.', 'Give a host name or an IP address.');
  }
  const bare = host.replace(/^\[(.*)\]$/, '$1');
  if (isIP(bare)) return bare;
  try {
    const found = await lookup(bare, { all: true });
    return (found.find(({ family }) => family === 4) ?? found[0]!).address;
  } catch (cause) {
    throw new VerblineError('UNKNOWN_HOST', {
      problem: `The name ${JSON.stringify(host)} has no address (${errorCode(cause)}).`,
      nextStep: 'Check its spelling, or give an IP address.',
      facts: { host },
      cause,
    });
  }
}
