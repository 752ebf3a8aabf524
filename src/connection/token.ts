import { invalidArgument, VerblineError } from '../errors.js';
import type { MemoryRegion, RemoteAddress } from '../verbs/index.js';
import type { Access, Token } from './types.js';

export const ACCESSES: readonly Access[] = ['read', 'write', 'read-write'];
/** The format's version, the owner's tag, the key and the address. */
const ID_FORMAT = /^1-([0-9a-f]{1,8})-([0-9a-f]{1,8})-([0-9a-f]{1,16})$/;

export function createToken(region: MemoryRegion, access: Access, tag: number): Token {
  const fields = [tag, region.remoteKey, region.address].map((field) => field.toString(16));
  return Object.freeze({ length: region.bytes.length, access, id: ['1', ...fields].join('-') });
}

/** Refuses here what the peer would refuse, since a refusal by the peer ends the connection. */
export function openToken(token: Token, use: 'read' | 'write', peerTag: number): RemoteAddress {
  const fields = typeof token?.id === 'string' ? ID_FORMAT.exec(token.id) : null;
  if (!fields || !Number.isSafeInteger(token.length) || token.length < 0 || !ACCESSES.includes(token.access)) {
    throw invalidArgument('token', 'That is not a token.', "Give the `token` of what the peer's expose() returned.");
  }
  if (Number.parseInt(fields[1]!, 16) !== peerTag) {
    const nextStep = 'Use a token on the connection that it was exposed on, from the other end.';
    throw invalidArgument('token', "The token was not made by this connection's peer.", nextStep);
  }
  if (!token.access.includes(use)) {
    throw new VerblineError('CONNECTION_ACCESS_DENIED', {
      problem: `The token does not allow a ${use}.`,
      nextStep: "Have the peer expose the buffer with access: 'read-write'.",
      facts: { access: token.access },
    });
  }
  return { remoteKey: Number.parseInt(fields[2]!, 16), address: BigInt(`0x${fields[3]}`) };
}

export function checkRange(token: Token, offset: number, length: number): void {
  if (offset + length <= token.length) return;
  throw new VerblineError('CONNECTION_OUT_OF_RANGE', {
    problem: `${length} bytes at offset ${offset} do not fit in the peer's buffer of ${token.length}.`,
    nextStep: 'Move fewer bytes, or have the peer expose a larger buffer.',
    facts: { offset, length, exposedBytes: token.length },
  });
}
