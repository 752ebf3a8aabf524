import { CommandError } from '../command-error.js';
import type { ConnectionParameters } from './abi.js';

/** What an id and its peer say to each other, from the request on: a connection, or a lookup of a UD QP. */
export interface Exchange {
  accept(parameters: ConnectionParameters): void;
  reject(privateData: Buffer, reason: number): void;
  /** The id is being destroyed. */
  close(): void;
}

/** A copy, checked against the room in its message. */
export function privateDataOf(
  { privateData, privateDataBytes }: Pick<ConnectionParameters, 'privateData' | 'privateDataBytes'>,
  maxBytes: number,
): Buffer {
  if (privateDataBytes <= maxBytes) return Buffer.from(privateData.subarray(0, privateDataBytes));
  throw new CommandError(
    'EINVAL',
    `private_data_len is ${privateDataBytes}, and this message holds ${maxBytes} bytes.`,
  );
}
